"""A request's sampler settings, under OpenAI's, llama.cpp's or KoboldAI's names, as the library's options.

Every sampling option that is a number is a field, under all its names. Of the others, only what is named
here gets through, so a request cannot reach an option that loads or runs anything.
"""

import math

from framework import GenerationOptions
from framework.server.fields import Fields, is_number, read_json
from framework.server.generating import Options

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


def sampling_options(fields: Fields) -> Options:
    """Only those that the request sets."""
    options = _numbers(fields) | _constraint(fields)
    if options.get("dry_multiplier"):
        options |= _dry_breakers(fields)
    else:  # clients send the other settings anyway, some as zeros
        options = {name: value for name, value in options.items() if not name.startswith("dry_")}
    if fields.given.get(stop := _name(fields, "stop")) is not None:
        options["stop"] = fields.strings(stop)
    if order := _order(fields):
        options["samplers"] = order
    return {
        **options,
        "ignore_eos": fields.get(_name(fields, "ignore_eos"), bool) or fields.get("bypass_eos", bool),
        "ignore_defaults": fields.strings("ignore_defaults"),
        "logit_bias": _biases(fields),
        # KoboldAI's `banned_tokens` are texts, where the library's are ids.
        "banned_strings": fields.strings(fields.first("banned_strings", "banned_tokens")),
    }


def _name(fields: Fields, option: str) -> str:
    return fields.first(option, *_OPTIONS[option].aliases)


def _numbers(fields: Fields) -> Options:
    options: Options = {}
    for option in _NUMBERS:
        names = [name for name in (option.name, *option.aliases) if fields.given.get(name) is not None]
        if values := [
            fields.integer(name, 0) if option.kind is int else fields.number(name, 0) for name in names
        ]:
            value = max(values) if option.name == "repetition_penalty" else values[0]
            options[option.name] = max(value, _LEAST.get(option.name, value))
    if not 0 < options.get("repetition_slope", 1) <= 1:
        del options["repetition_slope"]
    if options.get("dry_window") == 0:
        options["dry_window"] = -1
    return options


def _constraint(fields: Fields) -> Options:
    grammar, regex = fields.get("grammar", str).lstrip("\ufeff \t\r\n"), fields.get("regex", str)
    schema = fields.given.get("json_schema")
    found = {"json_schema" if grammar.startswith("{") else "grammar": grammar, "regex": regex}
    return ({} if schema is None else {"json_schema": schema}) | {
        name: text for name, text in found.items() if text
    }


def _dry_breakers(fields: Fields) -> Options:
    if (breakers := fields.given.get(name := _name(fields, "dry_breakers"))) is None:
        return {}
    try:
        listed = read_json(breakers or "[]") if isinstance(breakers, str) else breakers
    except ValueError:
        raise fields.wrong(name, "a list of strings") from None
    return {"dry_breakers": Fields({name: listed}).strings(name)}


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
    return biases | {int(token): -math.inf for token in bans}


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _order(fields: Fields) -> list[str]:
    order = fields.get("sampler_order", list)
    if len(order) > len(_ORDERED) or not all(
        type(each) is int and 0 <= each < len(_ORDERED) for each in order
    ):
        raise fields.wrong("sampler_order", "a list of up to 7 ids from 0 to 6")
    return [name for index in dict.fromkeys(order) for name in _ORDERED[index]]
