"""Vocabularies in tiktoken's manner: tokens in base 64, which merge in the order of their ranks."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

from framework.errors import FormatError, UnsupportedError
from framework.text import spelling
from framework.text.patterns import PRE_TOKENIZERS
from framework.text.recognising import recognise
from framework.text.splitting import PreTokenizer
from framework.text.vocabulary import TokenType, Vocabulary

# For the files from before they were listed.
_TEKKEN_CONTROLS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
    "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "
    "[/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_MOST_CONTROLS = 1 << 16


def _tokens(entries: Iterable[tuple[str, int]]) -> list[bytes]:
    tokens: list[bytes] = []
    for text, rank in entries:
        if rank != len(tokens):
            raise FormatError(f"the tokenizer has the rank {rank} where {len(tokens)} is due")
        tokens.append(spelling.to_byte_level(base64.b64decode(text, validate=True)))
    return tokens


def from_tiktoken(text: str, tokenizer_class: object) -> Vocabulary:
    """The pattern is in the checkpoint's Python, which is never run, so the class has to be known."""
    if tokenizer_class != "TikTokenTokenizer":
        raise UnsupportedError(
            f"tiktoken.model does not say how {tokenizer_class} cuts text; supply a tokenizer.json"
        )
    lines = (line.split() for line in text.splitlines() if line)
    kimi = PRE_TOKENIZERS["kimi-k2"]
    return Vocabulary(
        model="gpt2",
        tokens=_tokens((token, int(rank)) for token, rank in lines),
        pre="kimi-k2",
        pre_tokenizer=PreTokenizer(kimi.original, whole_words=True, word_end=kimi.word_end),
    )


def from_tekken(content: Mapping[str, Any]) -> Vocabulary:
    config = content["config"]
    count = config["default_num_special_tokens"]
    if not 3 <= count <= _MOST_CONTROLS:
        raise FormatError(f"tekken.json has {count} special tokens, expected 3 to {_MOST_CONTROLS}")
    names = {entry["rank"]: entry["token_str"] for entry in content.get("special_tokens") or ()}
    names = names or dict(enumerate(_TEKKEN_CONTROLS.split()))
    entries = content["vocab"][: config["default_vocab_size"] - count]
    tokens = _tokens((entry["token_bytes"], entry["rank"]) for entry in entries)
    pre = next(iter(recognise(PreTokenizer(config["pattern"]), PRE_TOKENIZERS)), None)
    word_end = PRE_TOKENIZERS[pre].word_end if pre else None
    return Vocabulary(
        model="gpt2",
        tokens=[*(names.get(index, f"<SPECIAL_{index}>").encode() for index in range(count)), *tokens],
        types=(TokenType.CONTROL,) * count + (TokenType.NORMAL,) * len(tokens),
        pre=pre,
        pre_tokenizer=PreTokenizer(config["pattern"], whole_words=True, word_end=word_end),
        unknown_id=0,
        bos_id=1,
        eos_id=2,
        add_bos=True,
    )
