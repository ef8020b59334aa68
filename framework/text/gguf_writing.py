"""Writes a `Vocabulary` as GGUF's `tokenizer.*` keys, so that llama.cpp gives its ids too."""

import json
from typing import Any

import attrs
import numpy as np

from framework.errors import OptionError, UnsupportedError
from framework.text import roles, spelling
from framework.text.algorithms import BytePairTokenizer
from framework.text.character_maps import compile_map
from framework.text.gguf import SEPARATOR_KEY, TURN_KEYS
from framework.text.patterns import PRE_TOKENIZERS
from framework.text.pipeline import Preparation
from framework.text.recognising import steps
from framework.text.vocabulary import TokenType, Vocabulary

_NEVER = -10_000.0  # the score of a Unigram token that no text is to give


def write_keys(vocabulary: Vocabulary, size: int, for_retrieval: bool = False) -> dict[str, object]:
    """A model that neither embeds nor reranks keeps the ids that llama.cpp gives for the same file."""
    if size < len(vocabulary):
        raise OptionError(f"the tokenizer has {len(vocabulary)} tokens, but the model has only {size}")
    definition = json.loads(vocabulary.definition or "{}")
    _check_expressible(vocabulary, definition)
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
    eos_id = next(iter(vocabulary.framing.closing), vocabulary.eos_id)  # only EOS can close a text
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
        **dict(zip(TURN_KEYS, others, strict=False)),
        "eos_token_ids": np.array(others, np.int32) if len(others) > len(TURN_KEYS) else None,
        "suppress_tokens": np.array(vocabulary.suppressed_ids, np.int32)
        if vocabulary.suppressed_ids
        else None,
        "add_bos_token": vocabulary.add_bos,
        **_framing_keys(vocabulary),
        **_normalizer_keys(vocabulary, definition, padding),
    }
    if for_retrieval and vocabulary.model == "gpt2" and definition and not vocabulary.normalizer:
        keys["normalizer.nfc"] = any(step["type"] == "NFC" for step in steps(definition.get("normalizer")))
    if vocabulary.model == "llama":
        keys["scores"] = np.array([*_scores(vocabulary), *[-1e9] * padding], np.float32)
        keys["add_space_prefix"] = vocabulary.add_space_prefix
    if vocabulary.model in ("gpt2", "gemma4"):
        keys["merges"] = list(vocabulary.merges) or _derive_merges(tokens, types)
    named = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    named["tokenizer.chat_template"] = vocabulary.chat_template
    named["tokenizer.chat_opening"] = vocabulary.chat_opening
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
        SEPARATOR_KEY: between[-1] if between else None,
    }


def _normalizer_keys(vocabulary: Vocabulary, definition: dict[str, Any], padding: int) -> dict[str, object]:
    if (normalizer := vocabulary.normalizer) is None:
        return {}
    if vocabulary.model == "gpt2":
        return {"normalizer.nfc": normalizer.nfc}
    if vocabulary.model == "bert":
        return {
            "normalizer.lowercase": normalizer.lowercase,
            "normalizer.strip_accents": normalizer.strip_accents,
        }
    compiled, scores = normalizer.character_map, list(vocabulary.scores)
    if definition:
        stages = Preparation(definition)
        compiled = compiled or compile_map(lambda text: _normalized(stages, text))
        if len(stages.words("a b")) > 1:  # GGUF's readers do not cut a text into words first
            spans_words = (spelling.SPACE_MARK in token[1:] for token in vocabulary.tokens)
            scores = [_NEVER if spans else score for spans, score in zip(spans_words, scores, strict=True)]
    return {
        "normalizer.nfc": normalizer.nfc,
        "precompiled_charsmap": np.frombuffer(compiled, np.uint8) if compiled else None,
        "remove_extra_whitespaces": normalizer.merges_spaces,
        "scores": np.array([*scores, *[_NEVER] * padding], np.float32),
        "add_space_prefix": vocabulary.add_space_prefix,
    }


def _normalized(stages: Preparation, text: str) -> str:
    words = stages.words(f"0{text}0")  # so that nothing is stripped from the ends
    return "".join(words).replace("\u2581", " ").removeprefix(" ")[1:-1]


def written_name(name: str, vocabulary: Vocabulary | None) -> str:
    """`general.name`, with any tag that readers of this vocabulary look for."""
    tag = vocabulary.name_tag if vocabulary else None
    return f"{name} ({tag})" if tag and tag not in name.lower().replace("-", "") else name


def _check_expressible(vocabulary: Vocabulary, definition: dict[str, Any]) -> None:
    if len(vocabulary.framing.closing) > 1:
        raise UnsupportedError("the tokenizer closes a text with several tokens, which GGUF cannot express")
    if vocabulary.model in ("bert", "t5"):
        if vocabulary.normalizer is None or not vocabulary.normalizer.splits_chinese:
            raise UnsupportedError(
                "the tokenizer normalises or splits text in a way that GGUF cannot express"
            )
    elif definition and isinstance(definition["model"]["vocab"], list):
        raise UnsupportedError("a Unigram tokenizer with byte tokens cannot be written to GGUF")
    is_own = definition or vocabulary.pre_tokenizer
    if vocabulary.model == "gpt2" and is_own and vocabulary.pre is None:
        raise UnsupportedError("tokenizer.json splits text in a way that no known tokenizer.ggml.pre names")


def _pre_name(vocabulary: Vocabulary) -> str:
    """The usual name, unless that treats whole words otherwise and this vocabulary would show it."""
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
