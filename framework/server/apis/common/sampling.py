"""The fields that every generating route reads, under OpenAI's, llama.cpp's or KoboldAI's names.

Every sampling option that is a number is a field, under all its names. Of the others, only what is named
here gets through, so a request cannot reach an option that loads or runs anything.
"""

import math
from typing import TYPE_CHECKING, Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator

from framework import GenerationOptions
from framework.chat import ChatOptions
from framework.server.apis.common.admission import ModelFields
from framework.server.generation.request import Options
from framework.server.served import Served
from framework.server.wire.fields import (
    Integer,
    Many,
    Number,
    Strings,
    expecting,
    integer,
    is_number,
    named,
    unimplemented,
)
from framework.server.wire.parsing import read_json

_OPTIONS = GenerationOptions.describe()
_NUMBERS = [
    each
    for each in _OPTIONS.values()
    if each.topic == "Sampling" and each.kind in (int, float) and not each.is_list and each.name != "seed"
] + [_OPTIONS["min_tokens"]]
# Clients turn these off with whatever is out of range.
_LEAST = dict.fromkeys(("top_k", "top_n_sigma", "smoothing_factor", "dynatemp_range", "dynatemp_exponent"), 0)
_LEAST["dry_allowed_length"] = 1
# What the ids in `sampler_order` stand for.
_ORDERED = ("top_k", "top_a", "top_p min_p", "tfs", "typical", "temperature", "penalties")
_LARGEST_BIAS = 100


def _option(name: str, default: Any = None) -> Any:
    return named(name, *_OPTIONS[name].aliases, default=default)


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _ids(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _pairs(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return [[int(key) if _is_id(key) else None, bias] for key, bias in given.items()]


def _is_bias(pair: Any) -> bool:
    """llama.cpp's clients may name a text for all its tokens, and false for a ban."""
    is_pair = isinstance(pair, list) and len(pair) == 2
    return is_pair and type(pair[0]) in (str, int) and (pair[1] is False or is_number(pair[1]))


def _bounded(bias: float) -> float:
    """The lowest is a ban, as clients mean it."""
    return -math.inf if bias is False or bias <= -_LARGEST_BIAS else min(bias, _LARGEST_BIAS)


def _from_text(given: Any) -> Any:
    try:
        return read_json(given or "[]") if isinstance(given, str) else given
    except ValueError:
        raise ValueError("must be a list of strings") from None


def _effort(given: str) -> str | None:
    try:
        return ChatOptions(reasoning_effort=given or None).reasoning_effort
    except ValueError as error:
        raise ValueError(str(error).removeprefix("reasoning_effort ")) from None


Limit = Annotated[int, integer(-1)]  # of tokens; -1 is none
Seed = Annotated[int, integer(-(2**63), 2**64 - 1)]  # -1 is a random one
Effort = Annotated[str, AfterValidator(_effort)]
_Biases = Annotated[
    list[tuple[int | str, float]],
    expecting(
        'token ids with numbers, such as {"15": -5}',
        lambda given: isinstance(pairs := _pairs(given), list) and all(map(_is_bias, pairs)),
        _pairs,
    ),
]
_Bans = Annotated[
    list[str],
    expecting(
        "token ids with commas between them",
        lambda given: isinstance(given, str) and all(map(_is_id, _ids(given))),
        _ids,
    ),
]
_Order = Annotated[
    Many[Annotated[int, integer(0, len(_ORDERED) - 1)]], pydantic.Field(max_length=len(_ORDERED))
]

if TYPE_CHECKING:
    _Numbers = ModelFields
else:
    _Numbers = pydantic.create_model(
        "Numbers",
        __base__=ModelFields,
        **{
            name: ((Integer if option.kind is int else Number) | None, None)
            for option in _NUMBERS
            for name in (option.name, *option.aliases)
        },
    )


class Sampling(_Numbers):
    max_tokens: Limit | None = None
    seed: Seed | None = None
    stop: Strings | None = _option("stop")
    ignore_eos: bool = _option("ignore_eos", False)
    bypass_eos: bool = False
    ignore_defaults: Strings = []
    sampler_order: _Order = []
    dry_breakers: Annotated[Strings, BeforeValidator(_from_text)] | None = _option("dry_breakers")
    logit_bias: _Biases = []
    custom_token_bans: _Bans = []
    # KoboldAI's `banned_tokens` are texts, where the library's are ids.
    banned_strings: Strings = named("banned_strings", "banned_tokens", default=[])
    json_schema: Any = None
    grammar: str = ""
    grammar_lazy: Annotated[None, unimplemented("send tools to a route for chat")] = None
    regex: str = ""

    def generation_options(self, served: Served) -> Options:
        """For the library's `generate`. What the request does not set is left to the model's defaults."""
        options = self._numbers() | self._constraint()
        if not options.get("dry_multiplier"):  # clients send the other settings anyway, some as zeros
            unused = {name for name in options if name.startswith("dry_")} - {"dry_multiplier"}
            options = {name: value for name, value in options.items() if name not in unused}
        elif self.dry_breakers is not None:
            options["dry_breakers"] = self.dry_breakers
        if self.max_tokens is not None:
            options["max_tokens"] = None if self.max_tokens < 0 else self.max_tokens
        if self.seed is not None:
            options["seed"] = self.seed
        if self.stop is not None:
            options["stop"] = self.stop
        if self.sampler_order:
            options["samplers"] = " ".join(_ORDERED[at] for at in dict.fromkeys(self.sampler_order)).split()
        biases = {
            token: _bounded(bias)
            for target, bias in self.logit_bias
            for token in (served.model.tokenize(target, False) if isinstance(target, str) else [target])
        }
        return options | {
            "ignore_eos": self.ignore_eos or self.bypass_eos,
            "ignore_defaults": self.ignore_defaults,
            "logit_bias": biases | dict.fromkeys(map(int, self.custom_token_bans), -math.inf),
            "banned_strings": self.banned_strings,
        }

    def _numbers(self) -> Options:
        options: Options = {}
        for option in _NUMBERS:
            given = (getattr(self, name) for name in (option.name, *option.aliases))
            if values := [each for each in given if each is not None]:
                value = max(values) if option.name == "repetition_penalty" else values[0]
                options[option.name] = max(value, _LEAST.get(option.name, value))
        if not 0 < options.get("repetition_slope", 1) <= 1:
            del options["repetition_slope"]
        if options.get("dry_window") == 0:
            options["dry_window"] = -1
        return options

    def _constraint(self) -> Options:
        grammar = self.grammar.lstrip("\ufeff \t\r\n")
        found = {"json_schema" if grammar.startswith("{") else "grammar": grammar, "regex": self.regex}
        return ({} if self.json_schema is None else {"json_schema": self.json_schema}) | {
            name: text for name, text in found.items() if text
        }
