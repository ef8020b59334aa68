"""What the operator of a server decides. docs/server.md lists the limits that are fixed."""

import re

import attrs

from framework import validation as check
from framework.errors import OptionError

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s]+")


def _check_key(_: object, __: object, key: str | None) -> None:
    if key is not None and not (isinstance(key, str) and re.fullmatch("[!-~]+", key)):
        raise OptionError("the API key must be one or more ASCII letters, digits or signs, without spaces")


def _tidied(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.lower().rstrip("/") for name in names)


@attrs.frozen(kw_only=True)
class Settings:
    api_key: str | None = attrs.field(default=None, validator=_check_key, repr=False)
    # Beside the loopback names. "*" is for a server that other machines reach, by whatever name.
    allowed_hosts: tuple[str, ...] = attrs.field(default=(), converter=_tidied)
    allowed_origins: tuple[str, ...] = attrs.field(
        default=(),
        converter=_tidied,
        validator=check.expect(
            lambda origins: all(map(_ORIGIN.fullmatch, origins)), "origins such as https://example.com"
        ),
    )
    template: str | None = None  # for chat, in place of each model's own
    max_queue: int = attrs.field(default=256, validator=check.integer(1))  # requests, running or waiting
    max_body_bytes: int = attrs.field(default=8 << 20, validator=check.integer(1))
    shutdown_seconds: float = attrs.field(default=20, validator=check.number(0, 86400))
