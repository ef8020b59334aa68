"""How a model asks to be sampled: GGUF's `general.sampling.*`, and a checkpoint's generation_config.json.

Values are translated here, and checked by the call that would use them, so a bad one spoils nothing else.
"""

import json
import math
import re
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.formats.container import Container
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.json_files import read_json
from framework.formats.metadata import Metadata, decoded
from framework.validation import is_number

_PREFIX = "general.sampling."
_FILE = "generation_config.json"

# What transformers does with the file and no option here can, each with the value that turns it off.
UNIMPLEMENTED: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("penalty_alpha", "epsilon_cutoff", "eta_cutoff", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("top_h", "max_time", "dola_layers", "watermarking_config"), None),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"), None),
    **dict.fromkeys(("force_words_ids", "constraints"), []),  # noqa: RUF024 (it is only compared)
    "token_healing": False,
}

# Each key's option, its type, and its other names in the file. llama.cpp has no keys from `typical_p` on.
# GGUF has no form for most of JSON's values, so one of the type `object` is held as JSON text.
_KEYS: dict[str, tuple[Any, ...]] = {
    "temp": ("temperature", float, "temperature"),
    "top_k": ("top_k", int),
    "top_p": ("top_p", float),
    "min_p": ("min_p", float),
    "xtc_probability": ("xtc_probability", float),
    "xtc_threshold": ("xtc_threshold", float),
    "penalty_repeat": ("repetition_penalty", float, "repetition_penalty"),
    "penalty_last_n": ("repetition_window", int),
    "mirostat": ("mirostat", int),
    "mirostat_tau": ("mirostat_tau", float),
    "mirostat_eta": ("mirostat_eta", float),
    "sequence": ("samplers", str),
    "typical_p": ("typical_p", float),
    "penalty_present": ("presence_penalty", float, "presence_penalty"),
    "penalty_freq": ("frequency_penalty", float, "frequency_penalty"),
    "max_tokens": ("max_tokens", int, "max_new_tokens"),
    "stop": ("stop", list, "stop_strings"),
    "min_tokens": ("min_tokens", int, "min_new_tokens"),
    "min_length": ("min_length", int),
    "no_repeat_ngram_size": ("no_repeat_ngram_size", int),
    "banned_first_tokens": ("banned_first_tokens", object, "begin_suppress_tokens"),
    "banned_sequences": ("banned_sequences", object, "bad_words_ids"),
    "sequence_bias": ("sequence_bias", object),
    "seed": ("seed", int),
    "keep": ("keep", int),
    **{name: (name, object) for name in UNIMPLEMENTED},
}
_NOT_IN_CONFIG = ("seed", "keep")  # transformers does not read them there
KEYS = frozenset(_PREFIX + key for key in _KEYS)

# llama.cpp's names, without their dashes. The last two do nothing there unless its caller asks.
_SAMPLERS = {"topk": "top_k", "topp": "top_p", "nucleus": "top_p", "minp": "min_p", "temp": "temperature"}
_SAMPLERS |= {"typp": "typical", "typ": "typical", "topnsigma": "", "adaptivep": ""}
_OFF: dict[str, dict[str, float]] = {
    "penalties": {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0},
    "top_k": {"top_k": 0},
    "typical": {"typical_p": 1.0},
    "top_p": {"top_p": 1.0},
    "min_p": {"min_p": 0.0},
    "xtc": {"xtc_probability": 0.0},
    "temperature": {"temperature": 1.0},
}
_ON_BY_DEFAULT = ("top_k", "top_p", "temperature")


def checkpoint_keys(container: Container, context_length: int) -> dict[str, Any]:
    """A checkpoint's generation_config.json, as GGUF's keys."""
    if not isinstance(container, HuggingFaceFolder) or not (container.folder / _FILE).is_file():
        return {}
    config = Metadata(read_json(container.source.open(container.folder / _FILE)))
    values = {
        key: json.dumps(config.get(name)) if kind is object else _typed(config.get(name), kind)
        for key, (_, kind, *names) in _KEYS.items()
        if (name := config.first_of(key, *names)) in config and key not in _NOT_IN_CONFIG
    }
    if not config.flag("do_sample", True):
        values["temp"] = 0.0
    if values.get("penalty_repeat", 1) != 1 and "penalty_repeat" not in config:
        # transformers penalises the whole text, and llama.cpp takes a window of -1 for none.
        values.setdefault("penalty_last_n", context_length)
    return {_PREFIX + key: value for key, value in values.items()}


def as_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """What the keys ask of `generate`, in values that JSON can hold."""
    stated = Metadata(values, _PREFIX)
    options = {
        name: _typed(stated.get(key), kind) for key, (name, kind, *_) in _KEYS.items() if key in stated
    }
    for name, unset in UNIMPLEMENTED.items():
        if options.get(name) in (None, unset):
            options.pop(name, None)
    for name, off in ("temperature", 0.0), ("top_k", 0):
        if isinstance(options.get(name), type(off)) and options[name] < 0:
            options[name] = off
    if sequence := options.pop("samplers", ""):
        options |= _ordered(sequence, options)
    return options


def _typed(value: Any, kind: type) -> Any:
    """What is not of the kind becomes something that its option refuses."""
    if kind is object:
        return _from_json(value)
    if kind is list:
        texts = map(decoded, value if isinstance(value, list) else [value])
        return [text if isinstance(text, str) else "" for text in texts]
    if kind is not str and is_number(value) and abs(value) < 1e30:
        if kind is int and not value % 1:
            return int(value)
        # GGUF holds 0.6 as 0.60000002.
        return float(str(np.float32(value))) if float(np.float32(value)) == value else float(value)
    return value if isinstance(value, str) else reprlib.repr(value)


def _from_json(value: Any) -> Any:
    """An override need not be text."""
    try:
        text = value if isinstance(value, str) else json.dumps(value, default=lambda array: array.tolist())
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError, AttributeError, TypeError):
        return reprlib.repr(value)


def _finite(text: str) -> float | str:
    """A bias of minus infinity is a ban, and so is the lowest number that an option takes."""
    value = float(text)
    return max(value, -1e29) if value < math.inf else text


def _ordered(sequence: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """In llama.cpp, a sampler that the sequence leaves out does not run. Mirostat replaces them all."""
    names = (name.strip().lower() for name in sequence.split(";"))
    listed = [ours for name in names if (ours := _SAMPLERS.get(re.sub("[-_]", "", name), name))]
    if options.get("mirostat"):
        return {}
    off = {
        option: value
        for sampler in _OFF
        if sampler not in listed
        for option, value in _OFF[sampler].items()
        if option in options or option in _ON_BY_DEFAULT
    }
    return off | {"samplers": listed}
