"""Reads a request's JSON. A null field counts as absent, and an unknown one is ignored."""

import json
import math
import reprlib
from typing import Any, NoReturn, TypeVar, overload

from starlette.requests import Request

from framework.server.lanes import in_lane
from framework.server.rendering import Json
from framework.server.responses import RequestError

T = TypeVar("T")

_KINDS = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}
_SHORT = 1 << 16  # bytes that take no time to parse
_MOST_CONTAINERS = 1 << 18  # each takes thirty times the memory of its text, and the garbage collector's time


def is_number(value: object) -> bool:
    return type(value) in (int, float)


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
            **(pauses if len(text) > _SHORT else {}),
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _read_body(body: bytes) -> Json:
    try:
        given = read_json(body.decode("utf-8-sig") or "{}")
    except ValueError as error:
        raise RequestError(400, f"the body is not JSON in UTF-8 that can be read: {error}") from None
    if not isinstance(given, dict):
        raise RequestError(400, f"the body must be a JSON object, not {reprlib.repr(given)}")
    return given


class Fields:
    def __init__(self, given: Json, prefix: str = "", size: int = 0) -> None:
        self.given = given
        self.size = size  # of the body, in bytes
        self._prefix = prefix

    @staticmethod
    async def of(request: Request) -> "Fields":
        size = len(body := await request.body())
        given = _read_body(body) if size <= _SHORT else await in_lane("prepare", size, _read_body, body)
        return Fields(given, size=size)

    def first(self, *names: str) -> str:
        """Of several names for one field, the first that the request uses."""
        return next((name for name in names if self.given.get(name) is not None), names[0])

    def wrong(self, name: str, expected: str) -> RequestError:
        value, param = self.given.get(name), self._prefix + name
        found = "but it is missing" if value is None else f"not {reprlib.repr(value)}"
        return RequestError(400, f"{param} must be {expected}, {found}", param=param)

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        """By default the empty value of its kind."""
        value = self.given.get(name)
        if value is None:
            return kind() if default is None else default
        if not isinstance(value, kind):
            raise self.wrong(name, _KINDS[kind])
        return value

    def flag(self, name: str) -> bool | None:
        return None if self.given.get(name) is None else self.get(name, bool)

    def inner(self, name: str) -> "Fields":
        return Fields(self.get(name, dict), f"{self._prefix}{name}.")

    def number(self, name: str, default: float) -> float:
        value = self.given.get(name)
        if value is None:
            return default
        if not is_number(value) or abs(value) >= 1e30:
            raise self.wrong(name, "a number")
        return float(value)

    @overload
    def integer(self, name: str, default: int, least: int = ..., most: int = ...) -> int: ...
    @overload
    def integer(self, name: str, default: None, least: int = ..., most: int = ...) -> int | None: ...
    def integer(
        self, name: str, default: int | None, least: int = -(2**31), most: int = 2**31 - 1
    ) -> int | None:
        value: Any = self.given.get(name)
        if value is None:
            return default
        if not (is_number(value) and least <= value <= most and value == int(value)):
            raise self.wrong(name, f"an integer from {least} to {most}")
        return int(value)

    def strings(self, name: str) -> list[str]:
        """One string or a list, without the empty and null entries."""
        value = self.given.get(name)
        listed = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str | None) for each in listed):
            raise self.wrong(name, "a string or a list of strings")
        return [each for each in listed if each]
