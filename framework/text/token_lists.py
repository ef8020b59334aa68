"""Reads the files from before tokenizer.json: vocab.json with merges.txt, and vocab.txt."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from framework.errors import FormatError, UnsupportedError
from framework.text import normalising, spelling
from framework.text.checkpoint_files import by_id, generates, named_token, optional_json, read_text
from framework.text.framing import Framing
from framework.text.vocabulary import TokenType, Vocabulary

_PRE_BY_CLASS = {"Qwen2Tokenizer": "qwen2", "Qwen3_5Tokenizer": "qwen35"}


def from_merges(path: Path, tokenizer_class: str, settings: Mapping[str, Any]) -> Vocabulary:
    lines = read_text(path.with_name("merges.txt")).split("\n")
    vocabulary = Vocabulary(
        model="gpt2",
        tokens=by_id(optional_json(path)),
        merges=[line.encode() for line in lines if line and not line.startswith("#version")],
        pre=_PRE_BY_CLASS.get(tokenizer_class, "gpt-2"),
    )
    if vocabulary.tokens[:4] != (b"<s>", b"<pad>", b"</s>", b"<unk>") or generates(path.parent):
        return vocabulary
    return _with_separator(vocabulary, settings, "<s> </s> <unk> <pad> <mask>")


def from_word_list(path: Path, tokenizer_class: str, settings: Mapping[str, Any]) -> Vocabulary:
    if (
        settings.get("never_split")
        or not settings.get("do_basic_tokenize", True)
        or "word_tokenizer_type" in settings
    ):
        raise UnsupportedError(
            f"{tokenizer_class} is set to find words otherwise than BERT; supply a tokenizer.json"
        )
    tokens = read_text(path).encode().removesuffix(b"\n").split(b"\n")
    ids = {token: index for index, token in enumerate(tokens)}  # of repeats, transformers takes the last
    vocabulary = Vocabulary(
        model="bert",
        tokens=[token if ids[token] == index else b"" for index, token in enumerate(tokens)],
        normalizer=normalising.bert_normalizer(
            settings.get("do_lower_case", True),
            settings.get("strip_accents"),
            settings.get("tokenize_chinese_chars", True),
        ),
        add_space_prefix=True,
    )
    usual = "<s> </s> [UNK] <pad> <mask>" if tokens[0] == b"<s>" else "[CLS] [SEP] [UNK] [PAD] [MASK]"
    vocabulary = _with_separator(vocabulary, settings, usual)
    kinds = zip(vocabulary.tokens, vocabulary.types, strict=True)
    return attrs.evolve(
        vocabulary,
        tokens=[
            spelling.from_word_piece(token) if kind == TokenType.NORMAL else token for token, kind in kinds
        ],
    )


def _with_separator(vocabulary: Vocabulary, settings: Mapping[str, Any], usual: str) -> Vocabulary:
    """An encoder's special tokens, for the files from before tokenizer.json."""
    named = zip(("cls", "sep", "unk", "pad", "mask"), usual.split(), strict=True)
    opening, separator, unknown, *_ = names = [
        named_token(settings, role, default) for role, default in named
    ]
    ids = vocabulary.tokens.find(names)
    for name in (name for name in (opening, separator, unknown) if name not in ids):
        raise FormatError(f"the vocabulary lacks the token {name.decode()}")
    return attrs.evolve(
        vocabulary.with_type(TokenType.CONTROL, ids.values()),
        bos_id=ids[opening],
        eos_id=ids[separator],
        unknown_id=ids[unknown],
        add_bos=True,
        framing=Framing.by_separator(ids[separator], is_doubled=separator == b"</s>"),
    )
