"""The pre-tokenizers of byte-level BPE, by their `tokenizer.ggml.pre` names."""

import re
from typing import Any

from framework.errors import UnsupportedError
from framework.text.splitting import PreTokenizer
from framework.validation import suggestion

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_QWEN2 = _CONTRACTION + "|" + _LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_QWEN35 = _QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_LLAMA3 = _QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_SEED_CODER = _QWEN2.replace(r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*", r"|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+")
_UPPER, _LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
PUNCTUATION = r"[\p{P}$+<=>^~|`]+"
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
DIGIT, NUMBER, _THREE_DIGITS = r"\p{N}", r"\p{N}+", "[0-9][0-9][0-9]"
# Threes, counted from the right. Only a number's first group looks ahead, which keeps the time linear.
_THOUSANDS = r"(?<=\p{N})\p{N}{3}|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
_DEEPSEEK_LLM = (
    r"[\r\n]",
    # Its tokenizer.json lists the letters that have a case, but for these.
    r"\s?[\p{Lu}\p{Ll}\p{Lt}&&[^"
    "\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua790-\ua7fa\uab30-\uab68"
    "\U00010570-\U000105bc\U00010d50-\U00010d85\U00016e40-\U0001dfff]]+",
    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
    r"\s+$",
    _CJK,
)
_DEEPSEEK_CODER = (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, DIGIT)
_DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)
_HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ebef\U0002f800-\U0002fa1f"
)
_KIMI = f"[{_HAN}]+|" + _LLAMA3.replace(
    rf"{_CONTRACTION}|{_LEAD}\p{{L}}+", rf"{_LEAD}[\p{{L}}&&[^{_HAN}]]+{_CONTRACTION}?"
)

# Nearly every pre-tokenizer ends a word here, whatever comes before and after.
WORD_END = re.compile(r'[^\W_](?=[\s.,;:!?/+"\u3001\u3002\uff0c])')
_LATIN_OR_HAN_END = re.compile(r"[A-Za-z\u4e00-\u9fa5](?=[\s.,\u3002\uff0c])")


def _by_case(upper: str, lower: str, ending: str, number: str, breaks: str = r"\r\n/") -> str:
    """A pattern that also starts a word where the case rises."""
    words = [f"{_LEAD}[{upper}]{first}[{lower}]{rest}{ending}" for first, rest in ("*+", "+*")]
    return "|".join([*words, number, rf" ?[^\s\p{{L}}\p{{N}}]+[{breaks}]*|\s*[\r\n]+|\s+(?!\S)|\s+"])


def _no_wide_spaces(patterns: tuple[str, ...]) -> list[str]:
    """llama.cpp leaves white space such as U+3000 out of a range that spans it."""
    return [re.sub(r"(?<=[\u3002\ud7ff])\]", r"&&\\S]", pattern) for pattern in patterns]


def _family(*patterns: str, word_end: re.Pattern[str] = WORD_END, **traits: Any) -> PreTokenizer:
    return PreTokenizer(patterns, word_end=word_end, **traits)


def _cased_family(ending: str, number: str, **traits: Any) -> PreTokenizer:
    """llama.cpp knows the case of ASCII letters only, and takes every other letter to have both."""
    approximation = _by_case(r"\p{L}\p{M}&&[^a-z]", r"\p{L}\p{M}&&[^A-Z]", ending, number)
    return _family(approximation, original=_by_case(_UPPER, _LOWER, ending, number), **traits)


_GPT4O = f"{_CONTRACTION}?", r"\p{N}{1,3}"
_ORIGINAL_KIMI = r"[\p{Han}]+|" + _by_case(
    rf"{_UPPER}&&[^\p{{Han}}]", rf"{_LOWER}&&[^\p{{Han}}]", *_GPT4O, breaks=r"\r\n"
)

# Of several names, the first is the one that is written to files.
_FAMILIES = {
    "gpt-2 mpt olmo phi-2 jais mellum a.x-4.0 trillion granite-docling gigachat exaone4 modern-bert "
    "roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code": _family(GPT2),
    "starcoder refact command-r smollm codeshell exaone minerva-7b mellum2": _family(DIGIT, GPT2),
    "falcon": _family(PUNCTUATION, GPT2, _THREE_DIGITS, original=(PUNCTUATION, GPT2, NUMBER, _THREE_DIGITS)),
    "deepseek-coder": _family(*_no_wide_spaces(_DEEPSEEK_CODER), original=_DEEPSEEK_CODER),
    "deepseek-llm": _family(
        *_no_wide_spaces(_DEEPSEEK_LLM), NUMBER, original=(*_DEEPSEEK_LLM, DIGIT), word_end=_LATIN_OR_HAN_END
    ),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": _family(*_DEEPSEEK3),
    "kimi-k2": _family(_KIMI, original=_ORIGINAL_KIMI),
    "qwen2 deepseek-r1-qwen stablelm2 megrez kormo f2llmv2 domyn-edge hunyuan solar-open grok-2 "
    "bailingmoe bailingmoe2 llada-moe": _family(_QWEN2),
    "qwen35": _family(_QWEN35),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano": _family(
        _LLAMA3, whole_words=True, add_bos=True
    ),
    "dbrx smaug-bpe chatglm-bpe": _family(_LLAMA3),
    "glm4 glm5": _family(_LLAMA3, whole_words=True),
    "tekken pixtral nemotron-3.5-embed": _cased_family("", DIGIT, whole_words=True, add_bos=True),
    "tekken-num3": _cased_family("", _THOUSANDS, whole_words=True, add_bos=True),
    "gpt-4o llama4 kanana2 talkie minimax-m2": _cased_family(*_GPT4O),
    "granite-embed-multi-97m inkling2": _cased_family(*_GPT4O, whole_words=True),
    "seed-coder": _family(_SEED_CODER),
    "superbpe": _family(NUMBER, r"(?=([0-9]{3})+(?![0-9]))", word_end=re.compile(r"[0-9](?=[\s.,])")),
    "default": _family(r"[\p{P}$+<=>^~|]+", GPT2, NUMBER, _THREE_DIGITS),
}
PRE_TOKENIZERS = {name: family for names, family in _FAMILIES.items() for name in names.split()}

# These cut text into lines, and spell it as SentencePiece does. In some, a run of line breaks that is a token
# skips the merging.
WHOLE_BREAK_NAMES = ("gemma4", "granite-embed-multi-311m")
LINE_NAMES = (*WHOLE_BREAK_NAMES, "sarvam-moe", "domyn-small")


def pre_tokenizer(name: str | None) -> PreTokenizer:
    if name not in PRE_TOKENIZERS:
        raise UnsupportedError(
            f"the pre-tokenizer {name!r} is not implemented{suggestion(str(name), PRE_TOKENIZERS)}; "
            "a plugin can add it with the pre_tokenizers hook"
        )
    return PRE_TOKENIZERS[name]
