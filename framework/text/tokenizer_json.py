"""Reads a tokenizer.json, or the tekken.json that may stand in its place."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from framework.errors import FormatError, UnsupportedError
from framework.formats.json_files import parse_json
from framework.text import normalising, ranked, recognising, spelling
from framework.text.checkpoint_files import by_id, read_text, with_added_tokens
from framework.text.framing import read_post_processor
from framework.text.patterns import PRE_TOKENIZERS
from framework.text.vocabulary import TokenType, Vocabulary


def from_json(path: Path) -> Vocabulary:
    text = read_text(path)
    definition = parse_json(text, str(path))
    if "config" in definition and "vocab" in definition:
        return ranked.from_tekken(definition)
    if "model" not in definition:
        raise FormatError(f"{path} is not a tokenizer.json; give that file, or its folder")
    is_word_piece = "max_input_chars_per_word" in definition["model"]  # early files state no type
    vocabulary = _word_pieces(definition) if is_word_piece else _pieces(definition, path)
    vocabulary = with_added_tokens(
        vocabulary, {entry["id"]: entry for entry in definition.get("added_tokens", ())}
    )
    bos_id, framing = read_post_processor(recognising.steps(definition.get("post_processor")))
    is_plain_bert = (
        is_word_piece
        and vocabulary.normalizer
        and definition["model"]["max_input_chars_per_word"] == 100
        and TokenType.USER_DEFINED not in vocabulary.types
    )
    return attrs.evolve(
        vocabulary,
        bos_id=bos_id,
        add_bos=bos_id is not None,
        framing=framing,
        definition=None if is_plain_bert else text.encode(),  # ours gives the same ids, and sooner
    )


def _word_pieces(definition: dict[str, Any]) -> Vocabulary:
    model = definition["model"]
    continuation = model["continuing_subword_prefix"].encode()
    return Vocabulary(
        model="bert",
        tokens=[spelling.from_word_piece(token, continuation) for token in by_id(model["vocab"])],
        normalizer=normalising.of_word_piece(definition) if continuation else None,
        unknown_id=model["vocab"].get(model["unk_token"]),
        add_space_prefix=True,
    )


def _pieces(definition: dict[str, Any], path: Path) -> Vocabulary:
    """BPE or Unigram, spelt in bytes or as SentencePiece spells."""
    model = definition["model"]
    stages = [definition.get(stage) for stage in ("normalizer", "pre_tokenizer", "decoder")]
    steps = [step for stage in stages for step in recognising.steps(stage)]
    kinds = {step["type"] for step in steps}
    is_byte_level = "ByteLevel" in kinds
    if not is_byte_level and not kinds & {"Metaspace", "ByteFallback", "Replace"}:
        raise UnsupportedError(
            f"{path} is a {model.get('type')} tokenizer, and not byte-level, SentencePiece or WordPiece"
        )
    entries = model["vocab"]
    is_scored = isinstance(entries, list)
    tokens = [token.encode() for token, _ in entries] if is_scored else by_id(entries)
    byte_tokens = spelling.BYTE_TOKENS if model.get("byte_fallback") else ()
    vocabulary = Vocabulary(
        model="gpt2" if is_byte_level else "llama",
        tokens=tokens,
        merges=(
            (each if isinstance(each, str) else " ".join(each)).encode() for each in model.get("merges", ())
        ),
        unknown_id=model.get("unk_id") if is_scored else entries.get(model.get("unk_token")),
        add_space_prefix=not is_byte_level and any(map(_prepends_space, steps)),
    )
    vocabulary = vocabulary.with_type(TokenType.BYTE, vocabulary.tokens.find(byte_tokens).values())
    if is_byte_level:
        return _with_pre(vocabulary, definition)
    if is_scored and not byte_tokens and vocabulary.unknown_id is not None:
        scores = [score for _, score in entries]
        return attrs.evolve(
            vocabulary, model="t5", scores=scores, normalizer=normalising.of_unigram(definition)
        )
    return vocabulary


def _with_pre(vocabulary: Vocabulary, definition: dict[str, Any]) -> Vocabulary:
    own = recognising.described(definition)
    names = recognising.recognise(own, PRE_TOKENIZERS) if own else []
    if own and not own.whole_words:
        names.sort(key=lambda name: PRE_TOKENIZERS[name].whole_words)
    return attrs.evolve(vocabulary, pre=next(iter(names), None), pre_tokenizer=own)


def _prepends_space(step: Mapping[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        return step.get("prepend_scheme") != "never" and bool(step.get("add_prefix_space", True))
    return bool(step["type"] == "Prepend")
