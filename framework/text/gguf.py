"""Between a `Vocabulary` and GGUF's `tokenizer.*` keys."""

import itertools
import json
import logging
import operator
import re
from typing import Any

import attrs
import numpy as np

from framework.errors import FormatError, OptionError, UnsupportedError
from framework.formats.metadata import Metadata
from framework.text import roles, spelling
from framework.text.framing import Framing
from framework.text.normalising import Normalizer
from framework.text.patterns import GEMMA4_NAMES, LINE_NAMES, PRE_TOKENIZERS
from framework.text.vocabulary import TokenType, Vocabulary

_TURN_KEYS = ("eot_token_id", "eom_token_id")
_STOP_KEYS = (*_TURN_KEYS, "fim_pad_token_id", "fim_rep_token_id", "fim_sep_token_id")

_USUAL_IDS = {"llama": (1, 2, 0), "t5": (None, 1, 2)}  # BOS, EOS and unknown, for a file that does not say
_SEPARATOR_KEY = "seperator_token_id"  # as GGUF spells it

# GGUF has no key for tokens that swallow white space, so llama.cpp goes by the model's name.
_PHI3_NAME = re.compile("phi-?3", re.IGNORECASE)
_PHI3_KEEPS_SPACE = frozenset({b"<unk>", b"<s>", b"<|endoftext|>"})

logger = logging.getLogger(__name__)


def read_keys(metadata: Metadata, default_pre: str) -> Vocabulary:
    keys = metadata.under("tokenizer.ggml")
    model = keys.text("model")
    if model in ("none", "no_vocab"):
        raise UnsupportedError("the file has no vocabulary; give it a tokenizer")
    is_sentencepiece = model == "llama"
    tokens = _strings(keys, "tokens")
    pre, merges = None, []
    if model in ("gpt2", "gemma4"):
        pre = keys.text("pre", "default") if model == "gpt2" else model
        pre = default_pre if pre in ("default", "") else pre
        model = "gemma4" if pre in LINE_NAMES else model
        if (scheme := keys.text("metaspace.prepend_scheme", "never")) != "never":
            raise UnsupportedError(
                f"{keys.prefix}metaspace.prepend_scheme is {scheme!r}, which is not implemented"
            )
        merges = _strings(keys, "merges")
        if not all(map(operator.contains, merges, itertools.repeat(ord(" ")))):
            raise FormatError(f"{keys.prefix}merges has an entry that is not two tokens and a space")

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
        # Gemma 4's first files said no, and the model writes nonsense without one.
        add_bos=keys.flag("add_bos_token", wants_bos) or pre in GEMMA4_NAMES,
        states_add_bos="add_bos_token" in keys,
        add_space_prefix=model in ("llama", "t5") and keys.flag("add_space_prefix", is_sentencepiece),
        chat_template=metadata.text("tokenizer.chat_template", "") or None,
        tool_use_template=metadata.text("tokenizer.chat_template.tool_use", "") or None,
    )
    # Until October 2023 the converters stored byte-level tokens already decoded.
    if model == "gpt2" and spelling.to_byte_level(b" ") not in tokens and b" " in tokens:
        from framework.text.legacy import from_raw_bytes

        respelt = from_raw_bytes(tokens, pre or default_pre)
        vocabulary = attrs.evolve(vocabulary, tokens=respelt.tokens, types=respelt.types)
    separator = token_id(_SEPARATOR_KEY)
    if model == "bert":
        vocabulary = _as_word_pieces(vocabulary, keys, token_id("cls_token_id"))
        separator = vocabulary.eos_id if separator is None else separator
    if model == "t5":
        vocabulary = attrs.evolve(vocabulary, normalizer=_unigram_normalizer(keys))
    vocabulary = _with_roles(_with_framing(vocabulary, metadata, separator))
    name = metadata.get("general.name")
    if isinstance(name, str | bytes) and _PHI3_NAME.search(str(name)):
        added = vocabulary.of_type(TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
        stripping = frozenset(index for index, token in added.items() if token not in _PHI3_KEEPS_SPACE)
        vocabulary = attrs.evolve(vocabulary, stripping_ids=stripping)
    return vocabulary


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
    keys, model, eos_id = metadata.under("tokenizer.ggml"), vocabulary.model, vocabulary.eos_id
    is_encoder = not metadata.flag(f"{metadata.get('general.architecture')}.attention.causal", True)
    if separator is None or not (is_encoder or model in ("bert", "t5") or keys.flag("add_sep_token", False)):
        closing = [eos_id] if eos_id is not None and keys.flag("add_eos_token", model == "t5") else []
        reopening = [vocabulary.bos_id] if vocabulary.add_bos and vocabulary.bos_id is not None else []
        return attrs.evolve(
            vocabulary, framing=Framing.around(closing + reopening, closing, 1), closes_texts=is_encoder
        )
    closer = separator if model == "bert" or eos_id is None else eos_id
    closes = keys.flag("add_eos_token", is_encoder or model in ("bert", "t5"))
    # With both keys set, converters mean two separators for `</s>`, but may mean one for `[SEP]`.
    is_fairseq = vocabulary.tokens[separator] == b"</s>"
    separates = keys.flag("add_sep_token", is_fairseq or not closes)
    between = [closer] * closes + [separator] * (
        separates and not (closes and vocabulary.tokens[separator] == b"[SEP]")
    )
    has_segments = len(between) < 2 and keys.integer("token_type_count", 1 + (model == "bert"), least=0) > 1
    return attrs.evolve(
        vocabulary,
        add_bos=vocabulary.add_bos or (is_encoder and keys.flag("add_bos_token", True)),
        framing=Framing.around(
            between, [closer] * (closes or (model == "bert" and separates)), int(has_segments)
        ),
        closes_texts=is_encoder,
    )


def _with_roles(vocabulary: Vocabulary) -> Vocabulary:
    marks = vocabulary.tokens.find(roles.ENDS | roles.FILL_IN_MARKS)
    vocabulary = vocabulary.with_control_tokens(marks)
    if b"</s>" in marks.keys() & roles.false_ends(marks):
        return vocabulary.with_type(TokenType.NORMAL, [marks[b"</s>"]])
    return vocabulary


def _ids(keys: Metadata, key: str, size: int) -> tuple[int, ...]:
    return tuple(int(index) for index in _numbers(keys, key).tolist() if 0 <= index < size)


def _strings(keys: Metadata, key: str) -> list[bytes]:
    values = keys.get(key)
    if values is None:
        return []
    if not isinstance(values, list) or not set(map(type, values)) <= {bytes}:
        raise FormatError(f"{keys.prefix}{key} is not an array of strings")
    return values


def _numbers(keys: Metadata, key: str) -> "np.ndarray[Any, Any]":
    values = keys.stored(key)
    if values is None:
        return np.empty(0)
    is_numeric = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf"
    if not is_numeric or np.isnan(values).any():
        raise FormatError(f"{keys.prefix}{key} is not an array of numbers")
    return np.asarray(values)


def _types(keys: Metadata, tokens: list[bytes]) -> tuple[int, ...]:
    if "token_type" not in keys:
        return tuple(
            TokenType.BYTE if token in spelling.BYTE_TOKENS else TokenType.NORMAL for token in tokens
        )
    types = _numbers(keys, "token_type")
    if not ((types >= 0) & (types <= max(TokenType))).all():
        raise FormatError(f"{keys.prefix}token_type has a number that is not a token type")
    return tuple(np.maximum(types.astype(np.int32), TokenType.NORMAL).tolist())  # 0 is "undefined"


def write_keys(vocabulary: Vocabulary, size: int) -> dict[str, object]:
    if size < len(vocabulary):
        raise OptionError(f"the tokenizer has {len(vocabulary)} tokens, but the model has only {size}")
    _check_expressible(vocabulary)
    padding = size - len(vocabulary)
    tokens = [*vocabulary.tokens, *[b""] * padding]
    types = [*vocabulary.types, *[TokenType.UNUSED] * padding]
    # llama.cpp asserts that tokens are distinct. Of repeats, the lowest id is the one in use.
    seen = {b""}
    for index, token in enumerate(tokens):
        if token in seen:
            tokens[index], types[index] = b"[PAD%d]" % index, TokenType.UNUSED
        seen.add(tokens[index])

    # llama.cpp finds most ends by their spelling, and has keys for two more.
    eos_id = _first(*vocabulary.framing.closing, vocabulary.eos_id)  # only EOS can close a text
    ends = [index for index in dict.fromkeys([vocabulary.eos_id, *vocabulary.stop_ids]) if index != eos_id]
    others = [index for index in ends if index is not None and tokens[index] not in roles.ENDS_IN_LLAMA_CPP]
    is_renamed = vocabulary.model == "gemma4" and vocabulary.pre not in ("gemma4", None)
    keys: dict[str, object] = {
        "model": "gpt2" if is_renamed else vocabulary.model,
        "pre": _pre_name(vocabulary),
        "tokens": tokens,
        "token_type": np.array(types, np.int32),
        "bos_token_id": vocabulary.bos_id,
        "eos_token_id": eos_id,
        "unknown_token_id": vocabulary.unknown_id,
        **dict(zip(_TURN_KEYS, others, strict=False)),
        "eos_token_ids": np.array(others, np.int32) if len(others) > len(_TURN_KEYS) else None,
        "suppress_tokens": np.array(vocabulary.suppressed_ids, np.int32)
        if vocabulary.suppressed_ids
        else None,
        "add_bos_token": vocabulary.add_bos,
        **_framing_keys(vocabulary),
        **_normalizer_keys(vocabulary),
    }
    if vocabulary.model in ("llama", "t5"):
        keys["scores"] = np.array([*_scores(vocabulary), *[-1e9] * padding], np.float32)
        keys["add_space_prefix"] = vocabulary.add_space_prefix
    if vocabulary.model in ("gpt2", "gemma4"):
        keys["merges"] = list(vocabulary.merges) or _derive_merges(tokens, types)
    named = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    named["tokenizer.chat_template"] = vocabulary.chat_template
    if vocabulary.tool_use_template:
        named["tokenizer.chat_template.tool_use"] = vocabulary.tool_use_template
        named["tokenizer.chat_templates"] = [b"tool_use"]
    return {key: value for key, value in named.items() if value is not None}


def _framing_keys(vocabulary: Vocabulary) -> dict[str, object]:
    closing = vocabulary.framing.closing
    between = [] if vocabulary.bos_id in vocabulary.framing.between else vocabulary.framing.between
    return {
        "add_eos_token": bool(closing),
        "add_sep_token": len(between) > len(closing),
        _SEPARATOR_KEY: between[-1] if between else None,
    }


def _normalizer_keys(vocabulary: Vocabulary) -> dict[str, object]:
    if (normalizer := vocabulary.normalizer) is None:
        return {}
    if vocabulary.model == "bert":
        return {
            "normalizer.lowercase": normalizer.lowercase,
            "normalizer.strip_accents": normalizer.strip_accents,
        }
    return {
        "normalizer.nfc": normalizer.nfc,
        "precompiled_charsmap": np.frombuffer(normalizer.character_map, np.uint8)
        if normalizer.character_map
        else None,
        "remove_extra_whitespaces": normalizer.merges_spaces,
    }


def written_name(name: str, vocabulary: Vocabulary | None) -> str:
    """`general.name`, which also tells readers whether added tokens swallow white space."""
    if vocabulary is None or not vocabulary.stripping_ids or _PHI3_NAME.search(name):
        return name
    needed = _PHI3_KEEPS_SPACE | {b"</s>"}
    return f"{name} (phi3)" if vocabulary.tokens.find(needed).keys() == needed else name


def _check_expressible(vocabulary: Vocabulary) -> None:
    if len(vocabulary.framing.closing) > 1:
        raise UnsupportedError("the tokenizer closes a text with several tokens, which GGUF cannot express")
    if vocabulary.model in ("bert", "t5"):
        if vocabulary.normalizer is None or not vocabulary.normalizer.splits_chinese:
            raise UnsupportedError(
                "the tokenizer normalises or splits text in a way that GGUF cannot express"
            )
    elif vocabulary.definition and isinstance(json.loads(vocabulary.definition)["model"]["vocab"], list):
        raise UnsupportedError("a Unigram tokenizer with byte tokens cannot be written to GGUF")
    is_own = vocabulary.definition or vocabulary.pre_tokenizer
    if vocabulary.model == "gpt2" and is_own and vocabulary.pre is None:
        raise UnsupportedError("tokenizer.json splits text in a way that no known tokenizer.ggml.pre names")


def _pre_name(vocabulary: Vocabulary) -> str:
    """The usual name, unless that treats whole words otherwise and this vocabulary would show it."""
    from framework.text.algorithms import BytePairTokenizer

    name, own = vocabulary.pre or "default", vocabulary.pre_tokenizer
    usual = PRE_TOKENIZERS.get(name)
    if own is None or usual is None or own.whole_words == usual.whole_words:
        return name
    merging = attrs.evolve(vocabulary, pre_tokenizer=attrs.evolve(own, whole_words=False))
    if BytePairTokenizer(merging).merges_make_every_word():
        return name
    for other, known in PRE_TOKENIZERS.items():
        if (known.patterns, known.whole_words) == (usual.patterns, own.whole_words):
            return other
    raise UnsupportedError(
        f"no tokenizer.ggml.pre splits text like {name} with ignore_merges set to {own.whole_words}"
    )


def _scores(vocabulary: Vocabulary) -> list[float]:
    """SentencePiece's scores. A tokenizer.json has none, but lists its merges in their order."""
    if vocabulary.scores:
        return list(vocabulary.scores)
    if not vocabulary.merges:
        return [-index for index in range(len(vocabulary))]
    ranks: dict[bytes, int] = {}
    for merge in vocabulary.merges:
        ranks.setdefault(merge.replace(b" ", b""), len(ranks))
    return [-ranks.get(token, 1e9) for token in vocabulary.tokens]


def _derive_merges(tokens: list[bytes], types: list[int]) -> list[bytes]:
    """Every way to join two tokens into a third, by the third's id."""
    ordinary = [token for token, kind in zip(tokens, types, strict=True) if kind == TokenType.NORMAL]
    known = set(ordinary)
    lengths = set(map(len, ordinary))
    return [
        token[:cut] + b" " + token[cut:]
        for token in ordinary
        for cut in range(1, len(token))
        if cut in lengths and token[:cut] in known and token[cut:] in known
    ]
