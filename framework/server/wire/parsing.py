"""Reads JSON within limits, and lets other threads run meanwhile."""

import json
import math
import reprlib
from typing import Any, NoReturn

from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json

SHORT = 1 << 16  # bytes that take no time to parse
_MOST_CONTAINERS = 1 << 18  # each takes thirty times the memory of its text, and the garbage collector's time


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _finite(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(f"the number {reprlib.repr(text)} is too large")
    return value


def _count_containers(text: str) -> int:
    return text.count("[") + text.count("{")


def read_json(text: str) -> Any:
    """Raises `ValueError` for all that could not be written as JSON again."""
    if _count_containers(text) > _MOST_CONTAINERS:
        outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
        if _count_containers(outside_strings) > _MOST_CONTAINERS:
            raise ValueError(f"it has over {_MOST_CONTAINERS:,} lists and objects")
    # The parser lets other threads run only while it calls a function that is written in Python.
    pauses: Json = {"parse_int": lambda digits: int(digits), "object_hook": lambda found: found}
    try:
        return json.loads(
            text,
            parse_constant=_refuse_constant,
            parse_float=_finite,
            **(pauses if len(text) > SHORT else {}),
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_object(body: bytes) -> Json:
    try:
        given = read_json(body.decode("utf-8-sig") or "{}")
    except ValueError as error:
        raise RequestError(400, f"the body is not JSON in UTF-8 that can be read: {error}") from None
    if not isinstance(given, dict):
        raise RequestError(400, f"the body must be a JSON object, not {reprlib.repr(given)}")
    return given
