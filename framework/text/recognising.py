"""Finds GGUF's name for the way in which a tokenizer.json cuts text."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

from framework.errors import UnsupportedError
from framework.text import patterns as known
from framework.text.splitting import PreTokenizer, splitter

_SAMPLE = (
    "It's I'LL we'Ve they'd I'M don't you're a'b ÉCOLE camelCase éÉé приветМир 1234567 ٣٣٣٣½ a1 1a\r\n"
    "你好，世界。 こんにちは 안녕 नमस्ते a\u200db 🦙🦙 x/\n/y .\n\n ..a (a) $5 +=<>^`~|_\\ \0\0 "  # noqa: RUF001
    + "".join(f"a{' ' * count}b{' ' * count}\n" for count in (2, 3, 5, 9, 40))
)
_KINDS = "asAéÉ你の\u0301" "1½" " \t\xa0\n\r" "'./$`。🦙\0"  # fmt: skip


def steps(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """One stage of a tokenizer.json, with its sequences flattened."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    parts = [part for value in stage.values() if isinstance(value, list) for part in value]
    return [step for part in parts for step in steps(part)]


def described(definition: dict[str, Any]) -> PreTokenizer | None:
    """The pre-tokenizer of a byte-level tokenizer.json, if patterns can express it."""
    if any(step["type"] != "NFC" for step in steps(definition.get("normalizer"))):
        return None
    patterns: list[str] = []
    for step in steps(definition.get("pre_tokenizer")):
        match step:
            case {"type": "ByteLevel", "add_prefix_space": False}:
                patterns += [known.GPT2] if step.get("use_regex", True) else []
            case {"type": "Digits", "individual_digits": individual}:
                patterns.append(known.DIGIT if individual else known.NUMBER)
            case {"type": "Punctuation", "behavior": "Contiguous"}:
                patterns.append(known.PUNCTUATION)
            case {"type": "Split", "pattern": {"Regex": str(pattern)}} if _keeps_matches(step):
                patterns.append(pattern.replace("\r", r"\r").replace("\n", r"\n"))
            case _:
                return None
    return PreTokenizer(patterns, bool(definition["model"].get("ignore_merges")))


def _keeps_matches(split: dict[str, Any]) -> bool:
    return (split.get("behavior"), split.get("invert")) in (("Isolated", False), ("Removed", True))


def recognise(found: PreTokenizer, among: Mapping[str, PreTokenizer]) -> list[str]:
    """The names of those that cut text as `found` does, whatever they do about whole words."""
    forms = {name: {each.patterns, each.as_trained().patterns} for name, each in among.items()}
    if spelt_alike := [name for name in among if found.patterns in forms[name]]:
        return spelt_alike
    # One pattern has many spellings, so the rest are told by what they do.
    alike = {form for form in set().union(*forms.values()) if _cut_alike(form, found.patterns)}
    return [name for name in among if forms[name] & alike]


@functools.lru_cache(256)
def _cut_alike(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    try:
        one, other = splitter(first).pre_tokenize_str, splitter(second).pre_tokenize_str
    except UnsupportedError:
        return False
    if one(_SAMPLE) != other(_SAMPLE):
        return False
    every_triple = "".join(map("".join, itertools.product(_KINDS, repeat=3)))
    return bool(one(every_triple) == other(every_triple))
