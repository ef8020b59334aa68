"""A call's options, over the model's own defaults."""

import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from framework.errors import OptionError
from framework.generation.options import GenerationOptions
from framework.generation.sampler import FILTERS, PENALTIES
from framework.loading.generation_defaults import UNIMPLEMENTED
from framework.validation import parse_options

# Whether a call's text would depend on a setting that is not implemented. For those not listed, any would.
_MATTERS: dict[str, Callable[[GenerationOptions], object]] = {
    **dict.fromkeys(
        ("epsilon_cutoff", "eta_cutoff", "top_h"), lambda call: call.temperature and call.top_k != 1
    ),
    "penalty_alpha": lambda call: not call.temperature and call.top_k > 1,
    "exponential_decay_length_penalty": lambda call: not call.ignore_eos,
    "forced_eos_token_id": lambda call: call.max_tokens is not None,
}


def with_defaults(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> GenerationOptions:
    """An unusable default is an error only for a call that would use it."""
    ignored = (
        given.get("ignore_defaults")
        and GenerationOptions(ignore_defaults=given["ignore_defaults"]).ignore_defaults
    )
    used = {name: value for name, value in defaults.items() if name not in (*given, *(ignored or ()))}
    lacking = {name: used.pop(name) for name in UNIMPLEMENTED if name in used}
    call = _parsed(given, used)
    needed = [name for name in lacking if name not in _MATTERS or _MATTERS[name](call)]
    if needed and call.max_tokens != 0:
        asked = ", ".join(f"{name}={reprlib.repr(lacking[name])}" for name in needed)
        flags = " ".join(f"--ignore-default {name}" for name in needed)
        raise OptionError(
            f"the model's files ask for {asked}, which is not implemented; "
            f"to generate without it, give ignore_defaults={json.dumps(needed)} ({flags})"
        )
    return call


def _parsed(given: Mapping[str, Any], used: Mapping[str, Any]) -> GenerationOptions:
    if unknown := [name for name in used.get("samplers", ()) if name not in (*PENALTIES, *FILTERS)]:
        raise _unusable("samplers", f"there is no sampler named {unknown[0][:40]!r}")
    try:
        return parse_options(GenerationOptions, {**used, **given})
    except OptionError:
        for name, value in used.items():
            try:
                GenerationOptions(**{name: value})
            except OptionError as error:
                raise _unusable(name, error) from None
        raise


def _unusable(name: str, reason: object) -> OptionError:
    return OptionError(f"a default in the model's files is unusable: {reason}; give {name} yourself")
