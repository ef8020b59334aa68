"""How a model asks to be sampled: GGUF's `general.sampling.*`, and a checkpoint's generation_config.json.

Values are translated here, and checked by the call that would use them, so a bad one spoils nothing else.
"""

import logging
import re
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.formats.container import Container
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.metadata import Metadata, decoded
from framework.formats.safetensors import read_json
from framework.validation import is_number

logger = logging.getLogger(__name__)

_PREFIX = "general.sampling."
_FILE = "generation_config.json"

# Each key's option, its type, and its other names in the file. llama.cpp has no keys for the last five.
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
}
KEYS = frozenset(_PREFIX + key for key in _KEYS)

# What transformers could do with the file and no option here does, each with the value that turns it off.
_UNIMPLEMENTED: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "guidance_scale"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens", "penalty_alpha"), 0),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "top_h", "bad_words_ids", "sequence_bias"), 0),
    **dict.fromkeys(("begin_suppress_tokens", "exponential_decay_length_penalty"), 0),
}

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
        key: _typed(config.get(name), kind)
        for key, (_, kind, *names) in _KEYS.items()
        if (name := config.first_of(key, *names)) in config
    }
    if not config.flag("do_sample", True):
        values["temp"] = 0.0
    if values.get("penalty_repeat", 1) != 1 and "penalty_repeat" not in config:
        # transformers penalises the whole text, and llama.cpp takes a window of -1 for none.
        values.setdefault("penalty_last_n", context_length)
    if unused := [name for name, off in _UNIMPLEMENTED.items() if (config.get(name) or off) != off]:
        logger.warning(
            "%s asks for what is not implemented, and is used without: %s", _FILE, ", ".join(unused)
        )
    return {_PREFIX + key: value for key, value in values.items()}


def as_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """What the keys ask of `generate`, in values that JSON can hold."""
    stated = Metadata(values, _PREFIX)
    options = {
        name: _typed(stated.get(key), kind) for key, (name, kind, *_) in _KEYS.items() if key in stated
    }
    for name, off in ("temperature", 0.0), ("top_k", 0):
        if isinstance(options.get(name), type(off)) and options[name] < 0:
            options[name] = off
    if sequence := options.pop("samplers", ""):
        options |= _ordered(sequence, options)
    return options


def _typed(value: Any, kind: type) -> Any:
    """What is not of the kind becomes something that its option refuses."""
    if kind is list:
        texts = map(decoded, value if isinstance(value, list) else [value])
        return [text if isinstance(text, str) else "" for text in texts]
    if kind is not str and is_number(value) and abs(value) < 1e30:
        if kind is int and not value % 1:
            return int(value)
        # GGUF holds 0.6 as 0.60000002.
        return float(str(np.float32(value))) if float(np.float32(value)) == value else float(value)
    return value if isinstance(value, str) else reprlib.repr(value)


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
