"""What WordPiece and Unigram do to a text before they look for tokens."""

import base64
from collections.abc import Mapping
from typing import Any

import attrs

from framework.text.recognising import steps

_MOST_REMEMBERED = 1 << 16  # characters
# A character map can be compiled from these, when one is needed.
_BY_CHARACTER = {"NFKC", "NFD", "NFKD", "Lowercase", "StripAccents", "Nmt"}


@attrs.frozen(kw_only=True)
class Normalizer:
    # For WordPiece.
    lowercase: bool = False
    strip_accents: bool = False
    splits_chinese: bool = True  # each character is a word
    # For Unigram.
    nfc: bool = False  # for byte-level BPE too
    character_map: bytes = attrs.field(default=b"", repr=False)  # SentencePiece's `precompiled_charsmap`
    merges_spaces: bool = False  # and drops those at the ends


def bert_normalizer(lowercase: Any, strip_accents: Any, splits_chinese: Any) -> Normalizer:
    strips = lowercase if strip_accents is None else strip_accents
    return Normalizer(
        lowercase=bool(lowercase), strip_accents=bool(strips), splits_chinese=bool(splits_chinese)
    )


def of_word_piece(definition: Mapping[str, Any]) -> Normalizer | None:
    """That of a tokenizer.json, if it prepares text as BERT does."""
    match steps(definition.get("normalizer")), steps(definition.get("pre_tokenizer")):
        case [{"type": "BertNormalizer", "clean_text": True} as step], [{"type": "BertPreTokenizer"}]:
            return bert_normalizer(step["lowercase"], step.get("strip_accents"), step["handle_chinese_chars"])
    return None


def of_unigram(definition: Mapping[str, Any]) -> Normalizer | None:
    """That of a tokenizer.json, if it prepares text as SentencePiece can."""
    found = Normalizer()
    stages = [*steps(definition.get("normalizer")), *steps(definition.get("pre_tokenizer"))]
    kinds = {step["type"] for step in stages}
    if "Precompiled" in kinds and kinds & _BY_CHARACTER:
        return None
    for step in stages:
        match step:
            case {"type": "NFC" | "NFKC"} if not found.character_map:
                found = attrs.evolve(found, nfc=True)
            case {"type": "Precompiled", "precompiled_charsmap": compiled} if not found.character_map:
                found = attrs.evolve(found, character_map=base64.b64decode(compiled or ""))
            case {"type": "WhitespaceSplit"} | {
                "type": "Replace",
                "pattern": {"Regex": " {2,}"},
                "content": " " | "\u2581",
            }:
                found = attrs.evolve(found, merges_spaces=True)
            case {"type": "Strip"} | {"type": "Metaspace", "replacement": "\u2581"}:
                pass
            case {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}:
                pass
            case {"type": kind} if kind in _BY_CHARACTER:
                pass
            case _:
                return None
    return found


class BertWords(dict[int, str]):
    """For `str.translate`: each character as BERT reads it, with a space wherever a word ends.

    Asking `tokenizers` once for each character gives its Unicode tables without its cost for each text.
    """

    def __init__(self, normalizer: Normalizer) -> None:
        from tokenizers import normalizers, pre_tokenizers

        self._normalize = normalizers.BertNormalizer(
            handle_chinese_chars=normalizer.splits_chinese,
            strip_accents=normalizer.strip_accents,
            lowercase=normalizer.lowercase,
        ).normalize_str
        self._split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str

    def __missing__(self, code: int) -> str:
        # The digits show whether it joins its neighbours.
        words = self._split(self._normalize(f"0{chr(code)}0"))
        spelt = " ".join(word for word, _ in words)[1:-1]
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        self[code] = spelt
        return spelt
