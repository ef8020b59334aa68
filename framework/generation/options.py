"""The options of `generate` and its relatives."""

from collections.abc import Sequence
from typing import Any

import attrs

from framework import validation as check

_MOST_STOPS = 256
_LONGEST_STOP = 4096


def _as_tuple(stop: Any) -> Any:
    if stop is None or isinstance(stop, str):
        return () if stop is None else (stop,)
    return tuple(stop) if isinstance(stop, Sequence | set | frozenset) else stop


_stops = check.expect(
    lambda stop: (
        isinstance(stop, tuple)
        and len(stop) <= _MOST_STOPS
        and all(isinstance(each, str) and 0 < len(each) <= _LONGEST_STOP for each in stop)
    ),
    f"a string, or up to {_MOST_STOPS} of them, each of 1 to {_LONGEST_STOP} characters",
)


@attrs.frozen(kw_only=True)
class GenerationOptions:
    # None: until the model ends the text or the context is full.
    max_tokens: int | None = attrs.field(default=None, validator=check.integer(0))
    stop: tuple[str, ...] = attrs.field(default=(), converter=_as_tuple, validator=_stops)
    ignore_eos: bool = attrs.field(default=False, validator=check.flag)
    seed: int | None = attrs.field(default=None, validator=check.integer(0, 2**64 - 1))
    temperature: float = attrs.field(default=0.8, validator=check.number(0))
    top_k: int = attrs.field(default=40, validator=check.integer(0))  # 0: all
    top_p: float = attrs.field(default=0.95, validator=check.number(0, 1))
    repetition_penalty: float = attrs.field(default=1.0, validator=check.number(1e-3, 1e3))
    repetition_window: int = attrs.field(default=64, validator=check.integer(-1))  # -1: the whole context
