"""The pre-tokenizers of byte-level BPE, by their `tokenizer.ggml.pre` names."""

import re
from collections.abc import Iterator
from typing import Any

import attrs

from framework.errors import UnsupportedError

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3 = _QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_SEED_CODER = _QWEN2.replace(r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*", r"|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+")
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_PUNCTUATION = r"[\p{P}$+<=>^~|]+"
_FALCON_PUNCTUATION = r"[\p{P}$+<=>^~|`]+"
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_DIGIT, _NUMBER, _THREE_DIGITS = r"\p{N}", r"\p{N}+", "[0-9][0-9][0-9]"
_DEEPSEEK_LLM = (
    r"[\r\n]",
    # Its tokenizer.json lists the letters that have a case, but for these.
    r"\s?[\p{Lu}\p{Ll}\p{Lt}&&[^"
    "\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua790-\ua7fa\uab30-\uab68"
    "\U00010570-\U000105bc\U00010d50-\U00010d85\U00016e40-\U0001dfff]]+",
    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
    r"\s+$",
    _CJK,
    _NUMBER,
)

# Nearly every pre-tokenizer ends a word here, whatever comes before and after.
WORD_END = re.compile(r'[^\W_](?=[\s.,;:!?/+"\u3001\u3002\uff0c])')
_LATIN_OR_HAN_END = re.compile(r"[A-Za-z\u4e00-\u9fa5](?=[\s.,\u3002\uff0c])")


def _by_case(ending: str, number: str) -> str:
    """A pattern that also starts a word where the case rises."""
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}{first}{_LOWER}{rest}{ending}" for first, rest in ("*+", "+*")]
    return "|".join([*words, number, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"])


_TEKKEN = _by_case("", _DIGIT)
_GPT4O = _by_case("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")


@attrs.frozen
class PreTokenizer:
    """Each pattern in turn cuts every word so far into its matches and the stretches between them."""

    patterns: tuple[str, ...]
    whole_words: bool = False  # a word that is itself a token skips the merging
    add_bos: bool = attrs.field(default=False, eq=False)  # for a file that does not say
    word_end: re.Pattern[str] = attrs.field(default=WORD_END, eq=False)


# Of several names, the first is the one that is written to files.
_FAMILIES = {
    "gpt-2 mpt olmo phi-2 jais mellum a.x-4.0 trillion granite-docling": PreTokenizer((_GPT2,)),
    "starcoder refact command-r smollm codeshell exaone minerva-7b": PreTokenizer((_DIGIT, _GPT2)),
    "falcon": PreTokenizer((_FALCON_PUNCTUATION, _GPT2, _THREE_DIGITS)),
    "deepseek-coder": PreTokenizer((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, _DIGIT)),
    "deepseek-llm": PreTokenizer(_DEEPSEEK_LLM, word_end=_LATIN_OR_HAN_END),
    "qwen2 deepseek-r1-qwen stablelm2 megrez kormo": PreTokenizer((_QWEN2,)),
    "llama-bpe llama3 llama-v3 falcon3 midm-2.0": PreTokenizer((_LLAMA3,), whole_words=True, add_bos=True),
    "dbrx smaug-bpe": PreTokenizer((_LLAMA3,)),
    "tekken pixtral": PreTokenizer((_TEKKEN,), whole_words=True, add_bos=True),
    "gpt-4o llama4": PreTokenizer((_GPT4O,)),
    "seed-coder": PreTokenizer((_SEED_CODER,)),
    "default": PreTokenizer((_PUNCTUATION, _GPT2, _NUMBER, _THREE_DIGITS)),
}
PRE_TOKENIZERS = {name: family for names, family in _FAMILIES.items() for name in names.split()}

_CHUNK = 1 << 13
_LONGEST_CHUNK = 1 << 20


def pre_tokenizer(name: str | None) -> PreTokenizer:
    if name not in PRE_TOKENIZERS:
        known = ", ".join(sorted(PRE_TOKENIZERS))
        raise UnsupportedError(f"the pre-tokenizer {name!r} is not implemented; these are: {known}")
    return PRE_TOKENIZERS[name]


def recognise(definition: dict[str, Any]) -> str | None:
    """The name of the pre-tokenizer that cuts text as this tokenizer.json does."""
    if definition.get("normalizer") not in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []}):
        return None
    patterns: list[str] = []
    for step in steps(definition.get("pre_tokenizer")):
        match step:
            case {"type": "ByteLevel", "add_prefix_space": False}:
                patterns += [_GPT2] if step.get("use_regex", True) else []
            case {"type": "Digits", "individual_digits": individual}:
                patterns.append(_DIGIT if individual else _NUMBER)
            case {"type": "Punctuation", "behavior": "Contiguous"}:
                patterns.append(_FALCON_PUNCTUATION)
            case {"type": "Split", "pattern": {"Regex": str(pattern)}} if _keeps_matches(step):
                patterns.append(pattern.replace("\r", r"\r").replace("\n", r"\n"))
            case _:
                return None
    if patterns == [_FALCON_PUNCTUATION, _GPT2, _NUMBER, _THREE_DIGITS]:
        return "falcon"
    found = PreTokenizer(tuple(patterns), bool(definition["model"].get("ignore_merges")))
    return next((name for name, known in PRE_TOKENIZERS.items() if known == found), None)


def _keeps_matches(split: dict[str, Any]) -> bool:
    return (split.get("behavior"), split.get("invert")) in (("Isolated", False), ("Removed", True))


def steps(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """One stage of a tokenizer.json, with its sequences flattened."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    parts = [part for value in stage.values() if isinstance(value, list) for part in value]
    return [step for part in parts for step in steps(part)]


def chunks(text: str, boundary: re.Pattern[str]) -> Iterator[str]:
    """Cuts a text at boundaries, because `tokenizers` takes hundreds of bytes for each character it holds.

    A million characters with no boundary are cut regardless, which may change the tokens at that place.
    """
    start = 0
    while start < len(text):
        found = boundary.search(text, start + _CHUNK, start + _LONGEST_CHUNK)
        end = found.end() if found else start + _LONGEST_CHUNK
        yield text[start:end]
        start = end
