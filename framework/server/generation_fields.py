"""A request's sampler settings, under OpenAI's, llama.cpp's or KoboldAI's names, as the library's options.

Only what is named here gets through, so a request cannot reach an option that loads or runs anything.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from framework.generation.options import GenerationOptions
from framework.generation.runner import Runner
from framework.generation.sampler import FILTERS, PENALTIES
from framework.plugin.hooks import SamplerFunction
from framework.server import samplers
from framework.server.fields import Fields
from framework.validation import is_number

Options = dict[str, Any]

# The library checks these itself. Each option comes with its other names.
_PASSED_ON = {
    "temperature": (),
    "top_p": (),
    "min_p": (),
    "top_a": (),
    "typical_p": ("typical",),
    "tfs_z": ("tfs",),
    "xtc_probability": (),
    "xtc_threshold": (),
    "mirostat": ("mirostat_mode",),
    "mirostat_tau": (),
    "mirostat_eta": (),
    "repetition_window": ("rep_pen_range", "repeat_last_n"),
    "presence_penalty": (),
    "frequency_penalty": (),
    "dry_multiplier": (),
    "json_schema": (),
}
_PENALTIES = ("repetition_penalty", "rep_pen", "repeat_penalty")
# What the ids in `sampler_order` stand for.
_ORDERED = (
    ("top_k",),
    ("top_a",),
    ("top_p", "min_p"),
    ("tfs",),
    ("typical",),
    ("temperature",),
    ("penalties",),
)
_LARGEST_BIAS = 100


def sampling_options(fields: Fields, runner: Runner) -> Options:
    """Only those that the request sets."""
    given = {name: fields.given.get(fields.first(name, *others)) for name, others in _PASSED_ON.items()}
    options = {name: value for name, value in given.items() if value is not None}
    if (top_k := fields.integer("top_k", None)) is not None:
        options["top_k"] = max(top_k, 0)
    if penalties := [fields.number(name, 1) for name in _PENALTIES if fields.given.get(name) is not None]:
        options["repetition_penalty"] = max(penalties)
    never_ends = fields.first("ignore_eos", "ban_eos_token", "use_default_badwordsids")
    return {
        **options,
        **_dry(fields),
        **_constraint(fields),
        "stop": fields.strings(fields.first("stop", "stop_sequence")),
        "ignore_eos": fields.get(never_ends, bool) or fields.get("bypass_eos", bool),
        "logit_bias": _biases(fields),
        "samplers": _chain(fields, runner, options),
    }


def _constraint(fields: Fields) -> Options:
    grammar, regex = fields.get("grammar", str).lstrip("\ufeff \t\r\n"), fields.get("regex", str)
    found = {"json_schema" if grammar.startswith("{") else "grammar": grammar, "regex": regex}
    return {name: text for name, text in found.items() if text}


def _dry(fields: Fields) -> Options:
    if not fields.number("dry_multiplier", 0):
        return {}  # clients send the other settings anyway, some as zeros
    options: Options = {
        "dry_base": fields.number("dry_base", 1.75),
        "dry_allowed_length": max(fields.integer("dry_allowed_length", 2), 1),
        "dry_window": fields.integer("dry_penalty_last_n", -1) or -1,
    }
    name = "dry_sequence_breakers"
    if (breakers := fields.given.get(name)) is not None:
        try:
            listed = json.loads(breakers or "[]") if isinstance(breakers, str) else breakers
        except (ValueError, RecursionError):
            raise fields.wrong(name, "a list of strings") from None
        options["dry_breakers"] = Fields({name: listed}).strings(name)
    return options


def _biases(fields: Fields) -> dict[int, float]:
    """The lowest bias is a ban, as clients mean it."""
    biases = {}
    for token, bias in fields.get("logit_bias", dict).items():
        if not _is_id(token) or not is_number(bias):
            raise fields.wrong("logit_bias", 'token ids with numbers, such as {"15": -5}')
        biases[int(token)] = -math.inf if bias <= -_LARGEST_BIAS else min(bias, _LARGEST_BIAS)
    bans = fields.get("custom_token_bans", str).replace(",", " ").split()
    if not all(map(_is_id, bans)):
        raise fields.wrong("custom_token_bans", "token ids with commas between them")
    return biases | dict.fromkeys(map(int, bans), -math.inf)


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _corrections(fields: Fields, options: Options) -> Iterator[tuple[str, SamplerFunction]]:
    """Each with the library's sampler that it goes right after."""
    factor, spread = fields.number("smoothing_factor", 0), fields.number("dynatemp_range", 0)
    slope = fields.number("rep_pen_slope", 1)
    asked = GenerationOptions(**options)
    if factor > 1e-6:
        yield "temperature", samplers.smoothing(factor)
    if spread > 0 and asked.temperature:
        exponent = max(fields.number("dynatemp_exponent", 1), 0)
        yield "temperature", samplers.dynamic_temperature(asked.temperature, spread, exponent)
    if 0 < slope < 1 and asked.repetition_penalty != 1 and asked.repetition_window:
        yield "penalties", samplers.penalty_slope(asked.repetition_penalty, asked.repetition_window, slope)


def _chain(fields: Fields, runner: Runner, options: Options) -> list[Any]:
    order = fields.get("sampler_order", list)
    if len(order) > len(_ORDERED) or not all(
        type(each) is int and 0 <= each < len(_ORDERED) for each in order
    ):
        raise fields.wrong("sampler_order", "a list of up to 7 ids from 0 to 6")
    chain: list[Any] = [name for index in dict.fromkeys(order) for name in _ORDERED[index]]
    for name, step in _corrections(fields, options):
        chain = list(dict.fromkeys([*(each for each in PENALTIES if each not in chain), *chain, *FILTERS]))
        chain.insert(chain.index(name) + 1, step)
    if (sigmas := fields.number(fields.first("nsigma", "top_n_sigma"), 0)) > 0:
        chain.insert(0, samplers.top_n_sigma(sigmas))
    name = fields.first("banned_strings", "banned_tokens")
    if phrases := fields.strings(name):
        if len(phrases) > samplers.MOST_PHRASES or max(map(len, phrases)) > samplers.LONGEST_PHRASE:
            raise fields.wrong(
                name, f"up to {samplers.MOST_PHRASES} texts of {samplers.LONGEST_PHRASE} characters"
            )
        chain.insert(0, samplers.PhraseBan(runner, phrases))
    return chain
