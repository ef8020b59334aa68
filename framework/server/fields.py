"""Reads a request's JSON. A null field counts as absent, and an unknown one is ignored."""

import json
import reprlib
from typing import Any, NoReturn, TypeVar, overload

from starlette.requests import Request

from framework.server.responses import Json, RequestError
from framework.validation import is_number

T = TypeVar("T")

_KINDS = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


class Fields:
    def __init__(self, given: Json, prefix: str = "") -> None:
        self.given = given
        self._prefix = prefix

    @staticmethod
    async def of(request: Request) -> "Fields":
        try:
            given = json.loads(await request.body() or b"{}", parse_constant=_refuse_constant)
        except (ValueError, RecursionError) as error:
            raise RequestError(400, f"the body is not JSON in UTF-8: {error}") from None
        if not isinstance(given, dict):
            raise RequestError(400, f"the body must be a JSON object, not {reprlib.repr(given)}")
        return Fields(given)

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
