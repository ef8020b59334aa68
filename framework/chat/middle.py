"""Prompts for filling in the middle of a text."""

import functools
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from framework.chat.middle_sampler import MiddleSampler
from framework.errors import OptionError, UnsupportedError
from framework.generation.options import GenerationOptions
from framework.generation.runner import Runner
from framework.generation.scoring import continuation_ids
from framework.text.tokenizer import Tokenizer
from framework.text.vocabulary import TokenType
from framework.validation import is_integer

Files = Sequence[tuple[str, str]]  # names and texts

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
# The tokens before a repository's name, and before each of its files.
_OPTIONAL = {
    "fim_rep": ("<|repo_name|>", "<repo_name>", "<|fim_repo|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>", "<file_sep>", "<|file_separator|>", "<|plamo:file_separator|>"),
}
_ENDS = re.compile(r"<\|?(?:fim[_-]pad|file_sep|file_separator|repo_name)\|?>|[ \u2581]<EOT>")


def _marks(tokenizer: Tokenizer, metadata: Mapping[str, Any]) -> list[int]:
    stated = [[metadata.get(f"tokenizer.ggml.{key}_token_id") for key in keys] for keys in _KEYS]
    for ids in (*stated, *([*map(tokenizer.token_id, texts)] for texts in _SPELLINGS)):
        if len(known := [int(each) for each in ids if each is not None and is_integer(each)]) == 3:
            return known
    raise UnsupportedError(
        "this model cannot fill in a middle: its vocabulary has no tokens such as <fim_prefix>"
    )


def _optional_mark(tokenizer: Tokenizer, metadata: Mapping[str, Any], key: str) -> list[int]:
    found = metadata.get(f"tokenizer.ggml.{key}_token_id"), *map(tokenizer.token_id, _OPTIONAL[key])
    return [int(each) for each in found if each is not None and is_integer(each)][:1]


def _is_file(given: Any) -> bool:
    return isinstance(given, list | tuple) and len(given) == 2 and all(type(each) is str for each in given)


def middle_prompt(
    runner: Runner, metadata: Mapping[str, Any], prefix: str, suffix: str, files: Files = ()
) -> tuple[list[int], set[int]]:
    """The prompt, and the tokens that end the middle."""
    for name, text in ("prefix", prefix), ("suffix", suffix):
        if not isinstance(text, str):
            raise OptionError(f"the {name} must be text, not {type(text).__name__}")
    if not isinstance(files, list | tuple) or not all(map(_is_file, files)):
        raise OptionError(f"files must be a list of pairs of a name and a text, not {reprlib.repr(files)}")
    tokenizer = runner.tokenizer
    encode = functools.partial(tokenizer.encode, add_bos=False)
    before, between, after = marks = _marks(tokenizer, metadata)
    repository, separator = (_optional_mark(tokenizer, metadata, key) for key in _OPTIONAL)
    ids = [*tokenizer.encode("")]
    if files and separator:  # the form of their training, with llama.cpp's names for what is not known
        ids += repository and [*repository, *encode("myproject\n")]
        for name, text in *files, ("filename", ""):
            ids += [*separator, *encode(f"{name}\n"), *encode(text)]
    else:
        prefix = "".join(f"--- {name} ---\n{text}\n\n" for name, text in files) + prefix
    ids += [before, *encode(prefix), between, *continuation_ids(runner, [], suffix), after]
    added = tokenizer.vocabulary.of_type(TokenType.CONTROL, TokenType.USER_DEFINED)
    ends = (index for index, token in added.items() if _ENDS.fullmatch(token.decode(errors="replace")))
    return ids, {*marks, *ends, *repository, *separator}


def with_middle_sampler(runner: Runner, options: GenerationOptions, ends: set[int]) -> list[Any]:
    """The samplers, with the one that is named "infill" made for these ends."""
    ends = set() if options.ignore_eos else ends | runner.stop_ids
    must_go_on = options.constraints or options.min_tokens or options.min_length
    last_resort = None if must_go_on else min(ends & runner.stop_ids or ends, default=None)
    sampler = MiddleSampler(runner.tokenizer, ends, last_resort)
    return [sampler if each == "infill" else each for each in options.samplers]
