"""What the operator of a server decides. docs/server.md lists the limits that are fixed."""

import math
import numbers
import re
from collections.abc import Callable
from typing import Any

import attrs

from framework import OptionError
from framework.chat import ChatOptions

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s]+")


def _within(kind: type, least: int, most: float) -> Callable[[object, "attrs.Attribute[Any]", Any], None]:
    def check(_: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:  # type: ignore[operator]
            expected = "an integer" if kind is numbers.Integral else "a number"
            raise OptionError(f"{field.name} must be {expected} from {least} to {most}, not {value!r}")

    return check


def _check_origins(_: object, __: object, origins: tuple[str, ...]) -> None:
    if not all(map(_ORIGIN.fullmatch, origins)):
        raise OptionError(f"allowed_origins must be origins such as https://example.com, not {origins!r}")


def _check_key(_: object, __: object, key: str | None) -> None:
    if key is not None and not (isinstance(key, str) and re.fullmatch("[!-~]+", key)):
        raise OptionError("the API key must be one or more ASCII letters, digits or signs, without spaces")


def _tidied(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.lower().rstrip("/") for name in names)


_count = _within(numbers.Integral, 1, 2**31 - 1)


@attrs.frozen(kw_only=True)
class Settings:
    api_key: str | None = attrs.field(default=None, validator=_check_key, repr=False)
    # Beside the loopback names. "*" is for a server that other machines reach, by whatever name.
    allowed_hosts: tuple[str, ...] = attrs.field(default=(), converter=_tidied)
    allowed_origins: tuple[str, ...] = attrs.field(default=(), converter=_tidied, validator=_check_origins)
    template: str | None = None  # for chat, in place of each model's own
    # For chat too, unless a request says otherwise.
    reasoning: bool | None = None
    reasoning_effort: str | None = None
    reasoning_budget: int | None = None
    max_queue: int = attrs.field(default=256, validator=_count)  # requests, running or waiting
    max_body_bytes: int = attrs.field(default=8 << 20, validator=_count)
    # For models that are loaded on request: the weights and the number of all in memory, and
    # how long an idle one stays.
    weight_bytes: int | None = attrs.field(
        default=None, validator=attrs.validators.optional(_within(numbers.Integral, 1, 1 << 60))
    )
    max_models: int | None = attrs.field(default=None, validator=attrs.validators.optional(_count))
    idle_seconds: float = attrs.field(default=600, validator=_within(numbers.Real, 0, math.inf))
    shutdown_seconds: float = attrs.field(default=20, validator=_within(numbers.Real, 0, 86400))

    def __attrs_post_init__(self) -> None:
        ChatOptions(**self.chat_options)  # a bad option should not have to wait for the models

    @property
    def chat_options(self) -> dict[str, Any]:
        """Those of the library's `chat` that are set here."""
        given = {name: getattr(self, name, None) for name in attrs.fields_dict(ChatOptions)}
        return {name: value for name, value in given.items() if value is not None}
