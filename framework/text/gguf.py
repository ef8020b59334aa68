"""Reads a `Vocabulary` from GGUF's `tokenizer.*` keys."""

import logging
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from framework.errors import FormatError, UnsupportedError
from framework.formats.metadata import Metadata
from framework.formats.strings import Strings
from framework.text import roles, spelling
from framework.text.framing import Framing
from framework.text.legacy import from_raw_bytes
from framework.text.normalising import Normalizer
from framework.text.patterns import LINE_NAMES, PRE_TOKENIZERS
from framework.text.vocabulary import TokenType, Vocabulary

TURN_KEYS = ("eot_token_id", "eom_token_id")
_STOP_KEYS = (*TURN_KEYS, "fim_pad_token_id", "fim_rep_token_id", "fim_sep_token_id")

_USUAL_IDS = {"llama": (1, 2, 0), "t5": (None, 1, 2)}  # BOS, EOS and unknown, for a file that does not say
SEPARATOR_KEY = "seperator_token_id"  # as GGUF spells it
# Their tokenizer.json has NFC, which llama.cpp drops. An index must not depend on how its accents were spelt.
_COMPOSING = ("qwen2", "modern-bert")

logger = logging.getLogger(__name__)


def read_keys(metadata: Metadata, default_pre: str) -> Vocabulary:
    keys = metadata.under("tokenizer.ggml")
    model = keys.text("model")
    if model in ("none", "no_vocab"):
        raise UnsupportedError("the file has no vocabulary; give it a tokenizer")
    is_sentencepiece = model == "llama"
    tokens = _strings(keys, "tokens")
    pre, merges = None, Strings.of(())
    if model in ("gpt2", "gemma4"):
        pre = keys.text("pre", "default") if model == "gpt2" else model
        pre = default_pre if pre in ("default", "") else pre
        model = "gemma4" if pre in LINE_NAMES else model
        if (scheme := keys.text("metaspace.prepend_scheme", "never")) != "never":
            raise UnsupportedError(
                f"{keys.prefix}metaspace.prepend_scheme is {scheme!r}, which is not implemented"
            )
        merges = _strings(keys, "merges")

    def token_id(key: str, default: int | None = None) -> int | None:
        if key in keys:
            value = keys.integer(key, least=-1, most=2**32 - 1)
            if value in (-1, 2**32 - 1):  # some converters wrote -1 for "none"
                return None
            if value < len(tokens):
                return value
            # Converters copied ids from configurations that were written for another vocabulary.
            logger.warning("ignoring %s%s: there is no token %d", keys.prefix, key, value)
        return default

    usual_bos, usual_eos, usual_unknown = _USUAL_IDS.get(model, (None, None, None))
    stop_ids = [stop_id for key in _STOP_KEYS if (stop_id := token_id(key)) is not None]
    wants_bos = is_sentencepiece or (pre in PRE_TOKENIZERS and PRE_TOKENIZERS[pre].add_bos)
    vocabulary = Vocabulary(
        model=model,
        tokens=tokens,
        types=_types(keys, tokens),
        scores=_numbers(keys, "scores") if model in ("llama", "t5") else (),
        merges=merges,
        pre=pre,
        bos_id=token_id("bos_token_id", usual_bos),
        eos_id=token_id("eos_token_id", usual_eos),
        unknown_id=token_id("unknown_token_id", usual_unknown),
        stop_ids=tuple(dict.fromkeys([*stop_ids, *_ids(keys, "eos_token_ids", len(tokens))])),
        suppressed_ids=_ids(keys, "suppress_tokens", len(tokens)),
        add_bos=keys.flag("add_bos_token", wants_bos),
        states_add_bos="add_bos_token" in keys,
        add_space_prefix=model in ("llama", "t5") and keys.flag("add_space_prefix", is_sentencepiece),
        chat_template=metadata.text("tokenizer.chat_template", "") or None,
        tool_use_template=metadata.text("tokenizer.chat_template.tool_use", "") or None,
        chat_opening=metadata.text("tokenizer.chat_opening", "") or None,
    )
    # Until October 2023 the converters stored byte-level tokens already decoded.
    if model == "gpt2" and spelling.to_byte_level(b" ") not in tokens and b" " in tokens:
        respelt = from_raw_bytes(tokens, pre or default_pre)
        vocabulary = attrs.evolve(vocabulary, tokens=respelt.tokens, types=respelt.types)
    if model == "gpt2" and keys.flag("normalizer.nfc", pre in _COMPOSING and _is_for_retrieval(metadata)):
        vocabulary = attrs.evolve(vocabulary, normalizer=Normalizer(nfc=True))
    if model == "bert":
        vocabulary = _as_word_pieces(vocabulary, keys, token_id("cls_token_id"))
    if model == "t5":
        vocabulary = attrs.evolve(vocabulary, normalizer=_unigram_normalizer(keys))
    return _with_roles(_with_framing(vocabulary, metadata, token_id(SEPARATOR_KEY)))


def _is_encoder(metadata: Metadata) -> bool:
    return not metadata.flag(f"{metadata.get('general.architecture')}.attention.causal", True)


def _is_for_retrieval(metadata: Metadata) -> bool:
    return _is_encoder(metadata) or bool(metadata.get(f"{metadata.get('general.architecture')}.pooling_type"))


def _as_word_pieces(vocabulary: Vocabulary, keys: Metadata, cls_id: int | None) -> Vocabulary:
    the = spelling.SPACE_MARK + b"The"
    ids = vocabulary.tokens.find({b"[CLS]", b"[SEP]", b"[UNK]", the})
    # Files did not always say, but only a cased vocabulary has words with capitals.
    lowercase = keys.flag("normalizer.lowercase", the not in ids)
    # The converter writes an added token as the beginning of a word.
    added = vocabulary.of_type(TokenType.USER_DEFINED)
    words = [index for index, token in added.items() if token.startswith(spelling.SPACE_MARK)]
    return attrs.evolve(
        vocabulary.with_type(TokenType.NORMAL, words),
        normalizer=Normalizer(
            lowercase=lowercase, strip_accents=keys.flag("normalizer.strip_accents", lowercase)
        ),
        bos_id=_first(cls_id, vocabulary.bos_id, ids.get(b"[CLS]")),
        eos_id=_first(vocabulary.eos_id, ids.get(b"[SEP]")),
        unknown_id=_first(vocabulary.unknown_id, ids.get(b"[UNK]")),
        add_bos=keys.flag("add_bos_token", True),
        add_space_prefix=True,
    )


def _first(*ids: int | None) -> int | None:
    return next((index for index in ids if index is not None), None)


def _unigram_normalizer(keys: Metadata) -> Normalizer:
    return Normalizer(
        nfc=keys.flag("normalizer.nfc", False),
        character_map=_numbers(keys, "precompiled_charsmap").astype(np.uint8).tobytes(),
        merges_spaces=keys.flag("remove_extra_whitespaces", False),
    )


def _with_framing(vocabulary: Vocabulary, metadata: Metadata, separator: int | None) -> Vocabulary:
    """The keys say which tokens close and separate texts. Where they are absent, the kind of model does."""
    keys, model = metadata.under("tokenizer.ggml"), vocabulary.model
    is_encoder = _is_encoder(metadata)
    separator = _first(separator, vocabulary.eos_id)
    if separator is not None and (
        model == "bert"
        or keys.flag("add_sep_token", False)
        or (is_encoder and model != "llama" and vocabulary.tokens[separator] in (b"[SEP]", b"</s>"))
    ):
        add_bos = keys.flag("add_bos_token", vocabulary.add_bos or is_encoder)
        framing = _separated(vocabulary, keys, separator, closes=is_encoder or model in ("bert", "t5"))
        return attrs.evolve(vocabulary, add_bos=add_bos, framing=framing, closes_texts=is_encoder)
    # A pair is two whole texts.
    closing = _present(vocabulary.eos_id, keys.flag("add_eos_token", model == "t5"))
    framing = Framing.around(closing + _present(vocabulary.bos_id, vocabulary.add_bos), closing, 1)
    return attrs.evolve(vocabulary, framing=framing, closes_texts=is_encoder)


def _separated(vocabulary: Vocabulary, keys: Metadata, separator: int, closes: bool) -> Framing:
    is_bert, spelt = vocabulary.model == "bert", vocabulary.tokens[separator]
    closes = keys.flag("add_eos_token", closes)
    separates = keys.flag("add_sep_token", spelt == b"</s>" or not closes)
    closing = _present(separator if is_bert else _first(vocabulary.eos_id, separator), closes)
    # Converters set both keys for RoBERTa's `</s></s>`, but some do for a single `[SEP]` too.
    between = closing + _present(separator, separates and not (closes and spelt == b"[SEP]"))
    has_segments = len(between) < 2 and keys.integer("token_type_count", 2 if is_bert else 1, least=0) > 1
    return Framing.around(between, closing or _present(separator, is_bert and separates), int(has_segments))


def _present(index: int | None, is_wanted: bool) -> list[int]:
    return [index] if is_wanted and index is not None else []


def _with_roles(vocabulary: Vocabulary) -> Vocabulary:
    marks = vocabulary.tokens.find(roles.ENDS | roles.FILL_IN_MARKS)
    vocabulary = vocabulary.with_control_tokens(marks)
    if b"</s>" in marks.keys() & roles.false_ends(marks):
        return vocabulary.with_type(TokenType.NORMAL, [marks[b"</s>"]])
    return vocabulary


def _ids(keys: Metadata, key: str, size: int) -> tuple[int, ...]:
    return tuple(int(index) for index in _numbers(keys, key).tolist() if 0 <= index < size)


def _strings(keys: Metadata, key: str) -> Strings:
    values = keys.stored(key)
    if isinstance(values, Strings) or values is None:
        return values or Strings.of(())
    if not isinstance(values, list | tuple) or not set(map(type, values)) <= {bytes}:
        raise FormatError(f"{keys.prefix}{key} is not an array of strings")
    return Strings.of(values)


def _numbers(keys: Metadata, key: str) -> "np.ndarray[Any, Any]":
    values = keys.stored(key)
    if values is None:
        return np.empty(0)
    is_numeric = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf"
    if not is_numeric or np.isnan(values).any():
        raise FormatError(f"{keys.prefix}{key} is not an array of numbers")
    return np.asarray(values)


def _types(keys: Metadata, tokens: Strings) -> Iterable[int]:
    if "token_type" not in keys:
        return tuple(
            TokenType.BYTE if token in spelling.BYTE_TOKENS else TokenType.NORMAL for token in tokens
        )
    types = _numbers(keys, "token_type")
    if not ((types >= 0) & (types <= max(TokenType))).all():
        raise FormatError(f"{keys.prefix}token_type has a number that is not a token type")
    return bytes(np.maximum(types.astype(np.uint8), 1))  # 0 is "undefined"
