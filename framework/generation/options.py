"""The options of `generate` and its relatives. docs/generation.md says what each one does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import attrs
import numpy as np

from framework import validation as check
from framework.plugin.hooks import SamplerFunction

_MOST_STRINGS = 256
_LONGEST_STRING = 4096
_CONSTRAINTS = ("json_schema", "regex", "grammar")


@runtime_checkable
class Draft(Protocol):
    """A loaded model."""

    runner: Any

    def generate_batch(self, prompts: Any) -> Any: ...


def _as_tuple(value: Any) -> Any:
    if value is None:
        return ()
    if isinstance(value, str) or callable(value):
        return (value,)
    is_list = isinstance(value, Sequence | set | frozenset) or (isinstance(value, np.ndarray) and value.ndim)
    return tuple(value) if is_list and not isinstance(value, bytes) else value


def _list_of(fits: Callable[[Any], bool], expected: str, most: int = 1 << 24) -> check.Validator:
    return check.expect(
        lambda value: isinstance(value, tuple) and len(value) <= most and all(map(fits, value)), expected
    )


def _is_id(value: Any) -> bool:
    return check.is_integer(value) and value >= 0


def _is_draft(value: Any) -> bool:
    return value == "lookup" if isinstance(value, str) else isinstance(value, Draft)


_biases = check.expect(
    lambda biases: (
        isinstance(biases, Mapping)
        and all(
            _is_id(token) and check.is_number(bias) and (abs(bias) < 1e30 or bias == -np.inf)
            for token, bias in biases.items()
        )
    ),
    "a mapping from token ids to numbers",
)
_strings = _list_of(
    lambda each: isinstance(each, str) and 0 < len(each) <= _LONGEST_STRING,
    f"a string, or up to {_MOST_STRINGS} of them, each of 1 to {_LONGEST_STRING} characters",
    _MOST_STRINGS,
)
_ids = _list_of(_is_id, "a list of token ids")
_samplers = _list_of(
    lambda each: isinstance(each, str) or callable(each), "a list of up to 64 names and functions", 64
)
_share = check.number(0, 1)
_text = check.instance(str, "a string")


@attrs.frozen(kw_only=True)
class GenerationOptions:
    # None: until the model ends the text or the context is full.
    max_tokens: int | None = attrs.field(default=None, validator=check.integer(0))
    stop: tuple[str, ...] = attrs.field(default=(), converter=_as_tuple, validator=_strings)
    ignore_eos: bool = attrs.field(default=False, validator=check.flag)
    seed: int | None = attrs.field(default=None, validator=check.integer(0, 2**64 - 1))
    logprobs: int | None = attrs.field(default=None, validator=check.integer(0, 1024))

    temperature: float = attrs.field(default=0.8, validator=check.number(0))
    top_k: int = attrs.field(default=40, validator=check.integer(0))  # 0: all
    top_p: float = attrs.field(default=0.95, validator=_share)
    min_p: float = attrs.field(default=0.0, validator=_share)
    typical_p: float = attrs.field(default=1.0, validator=_share)
    top_a: float = attrs.field(default=0.0, validator=check.number(0))
    tfs_z: float = attrs.field(default=1.0, validator=_share)
    xtc_probability: float = attrs.field(default=0.0, validator=_share)
    xtc_threshold: float = attrs.field(default=0.1, validator=_share)
    mirostat: int = attrs.field(default=0, validator=check.integer(0, 2))
    mirostat_tau: float = attrs.field(default=5.0, validator=check.number(0, 100))
    mirostat_eta: float = attrs.field(default=0.1, validator=check.number(0, 10))

    repetition_penalty: float = attrs.field(default=1.0, validator=check.number(1e-3, 1e3))
    repetition_window: int = attrs.field(default=64, validator=check.integer(-1))  # -1: the whole context
    presence_penalty: float = attrs.field(default=0.0, validator=check.number(-1e3, 1e3))
    frequency_penalty: float = attrs.field(default=0.0, validator=check.number(-1e3, 1e3))
    dry_multiplier: float = attrs.field(default=0.0, validator=check.number(0, 1e3))
    dry_base: float = attrs.field(default=1.75, validator=check.number(1, 1e3))
    dry_allowed_length: int = attrs.field(default=2, validator=check.integer(1))
    dry_window: int = attrs.field(default=-1, validator=check.integer(-1))
    dry_breakers: tuple[str, ...] = attrs.field(
        default=("\n", ":", '"', "*"), converter=_as_tuple, validator=_strings
    )
    logit_bias: Mapping[int, float] | None = attrs.field(default=None, validator=_biases)
    banned_tokens: tuple[int, ...] = attrs.field(default=(), converter=_as_tuple, validator=_ids)
    samplers: tuple[str | SamplerFunction, ...] = attrs.field(
        default=(), converter=_as_tuple, validator=_samplers
    )

    json_schema: Mapping[str, Any] | str | None = attrs.field(
        default=None,
        validator=check.expect(lambda value: isinstance(value, Mapping | str), "a mapping or JSON text"),
    )
    regex: str | None = attrs.field(default=None, validator=_text)
    grammar: str | None = attrs.field(default=None, validator=_text)

    overflow: Literal["error", "shift", "smart"] = attrs.field(
        default="error", validator=check.one_of(("error", "shift", "smart"))
    )
    keep: int | None = attrs.field(default=None, validator=check.integer(0))  # None: the BOS, if there is one
    context_length: int | None = attrs.field(default=None, validator=check.integer(1))  # below the model's

    draft: Literal["lookup"] | Draft | None = attrs.field(
        default=None, validator=check.expect(_is_draft, '"lookup" or a loaded Model')
    )
    draft_tokens: int = attrs.field(default=7, validator=check.integer(0, 64))

    @property
    def constraints(self) -> list[str]:
        """The names of those that are set."""
        return [name for name in _CONSTRAINTS if getattr(self, name) is not None]
