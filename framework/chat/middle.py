"""Prompts for filling in the middle of a text."""

import re
from collections.abc import Mapping
from typing import Any

from framework.errors import OptionError, UnsupportedError
from framework.generation.runner import Runner
from framework.generation.scoring import continuation_ids
from framework.text.tokenizer import Tokenizer
from framework.text.vocabulary import TokenType
from framework.validation import is_integer

# The tokens before the prefix, before the suffix and before the middle.
_KEYS = (("fim_pre", "fim_suf", "fim_mid"), ("prefix", "suffix", "middle"))
_SPELLINGS = (
    *(
        tuple(form.format(part) for part in ("prefix", "suffix", "middle"))
        for form in ("<fim_{}>", "<fim-{}>", "<|fim_{}|>", "<|code_{}|>")
    ),
    *(tuple(f"{space}<{part}>" for part in ("PRE", "SUF", "MID")) for space in ("\u2581", " ", "")),
    tuple(f"<\uff5cfim\u2581{part}\uff5c>" for part in ("begin", "hole", "end")),
)
_ENDS = re.compile(r"<\|?(?:fim[_-]pad|file_sep|file_separator|repo_name)\|?>|[ \u2581]<EOT>")


def _marks(tokenizer: Tokenizer, metadata: Mapping[str, Any]) -> list[int]:
    stated = [[metadata.get(f"tokenizer.ggml.{key}_token_id") for key in keys] for keys in _KEYS]
    for ids in (*stated, *([*map(tokenizer.token_id, texts)] for texts in _SPELLINGS)):
        if len(known := [int(each) for each in ids if each is not None and is_integer(each)]) == 3:
            return known
    raise UnsupportedError(
        "this model cannot fill in a middle: its vocabulary has no tokens such as <fim_prefix>"
    )


def middle_prompt(
    runner: Runner, metadata: Mapping[str, Any], prefix: str, suffix: str
) -> tuple[list[int], set[int]]:
    """The prompt, and the tokens that end the middle."""
    for name, text in ("prefix", prefix), ("suffix", suffix):
        if not isinstance(text, str):
            raise OptionError(f"the {name} must be text, not {type(text).__name__}")
    tokenizer = runner.tokenizer
    before, between, after = marks = _marks(tokenizer, metadata)
    ids = [*tokenizer.encode(""), before, *tokenizer.encode(prefix, add_bos=False)]
    ids += [between, *continuation_ids(runner, [], suffix), after]
    added = tokenizer.vocabulary.of_type(TokenType.CONTROL, TokenType.USER_DEFINED)
    ends = (index for index, token in added.items() if _ENDS.fullmatch(token.decode(errors="replace")))
    return ids, {*marks, *ends}
