"""Reads a value as models write it, and passes it on as JSON with the types that its schema gives it.

Besides JSON that is Python's literals, keys without quotes, and strings between a form's own quotes.
"""

import json
import math
import re
from collections.abc import Callable

import attrs

from framework.chat.reading.scanner import END, Emit, Reading, Scanner, finish
from framework.chat.schemas import Place, type_of

DEEPEST = 60
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,999})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_WORD = re.compile(r"[\w.+-]*")
_BARE_KEY = re.compile("[^:,{}\\[\\]\n\ud800-\udfff]*")
_STRING_STOPS = {quote: re.compile(rf"[{quote}\\]") for quote in "\"'"}
_ESCAPES = dict(zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True))
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_BRACKETS = {"[": "]", "(": ")"}

quoted: Callable[[str], str] = json.JSONEncoder(ensure_ascii=False).encode


class MalformedError(Exception):
    """What began as a call is none."""


@attrs.frozen
class Values:
    scanner: Scanner
    emit: Emit
    spelt: Callable[[str], str]  # brings back the control tokens in a string
    quote: re.Pattern[str] | None = None  # the form's own, between which nothing is escaped

    def value(self, place: Place, depth: int = 0) -> Reading[None]:
        scanner = self.scanner
        if depth > DEEPEST:
            raise MalformedError
        yield from scanner.run()
        if (yield from self.is_at_string()):
            text = Text(self, place, is_string=True)
            yield from self.string(text.add)
            text.close()
        elif (first := (yield from scanner.peek())) == "{":
            self.emit("{")
            yield from self.members(place, depth)
            self.emit("}")
        elif first in _BRACKETS:
            yield from self._items(place, _BRACKETS[first], depth)
        else:
            self.emit(_scalar((yield from scanner.run(_WORD)), place))

    def members(self, place: Place, depth: int = 0) -> Reading[None]:
        """An object, passed on without its braces."""
        self.scanner.skip()
        count = 0
        while (key := (yield from self.key(is_first=not count))) is not None:
            self.emit(f"{', ' if count else ''}{quoted(key)}: ")
            yield from self.value(place.member(key), depth + 1)
            count += 1

    def key(self, is_first: bool) -> Reading[str | None]:
        """The next key of an object, or None at its end."""
        scanner = self.scanner
        if not (yield from self._has_more("}", is_first)):
            return None
        if (yield from self.is_at_string()):
            key = yield from self.whole_string()
        elif not (key := (yield from scanner.run(_BARE_KEY)).strip()):
            raise MalformedError
        yield from scanner.run()
        if not (yield from scanner.skip_text(":")):
            raise MalformedError
        yield from scanner.run()
        return key

    def _items(self, place: Place, bracket: str, depth: int) -> Reading[None]:
        self.scanner.skip()
        self.emit("[")
        count = 0
        while (yield from self._has_more(bracket, is_first=not count)):
            self.emit(", " if count else "")
            yield from self.value(place.item(count), depth + 1)
            count += 1
        self.emit("]")

    def _has_more(self, bracket: str, is_first: bool) -> Reading[bool]:
        scanner = self.scanner
        yield from scanner.run()
        is_separated = is_first or (yield from scanner.skip_text(","))
        yield from scanner.run()
        if (yield from scanner.skip_text(bracket)):
            return False
        if not is_separated:
            raise MalformedError
        return True

    def is_at_string(self) -> Reading[bool]:
        if (yield from self.scanner.peek()) in _STRING_STOPS:
            return True
        return bool(self.quote and (yield from self.scanner.match(self.quote)))

    def whole_string(self) -> Reading[str]:
        parts: list[str] = []
        yield from self.string(parts.append)
        return self.spelt("".join(parts))

    def string(self, add: Emit) -> Reading[None]:
        scanner = self.scanner
        if self.quote and (yield from scanner.take(self.quote)):
            yield from scanner.until(self.quote, add)
            if not (yield from scanner.take(self.quote)):
                raise MalformedError
            return
        quote = yield from scanner.peek()
        scanner.skip()
        while (yield from scanner.until(_STRING_STOPS[quote], add)):
            if (yield from scanner.skip_text(quote)):
                return
            add((yield from self._escape()))
        raise MalformedError

    def _escape(self) -> Reading[str]:
        scanner = self.scanner
        scanner.skip()
        letter = yield from scanner.peek()
        if letter in _ESCAPES:
            scanner.skip()
            return _ESCAPES[letter]
        code = yield from self._code_point("")
        if code is None:
            return "\\"  # as in a regular expression whose backslashes the model did not double
        if 0xD800 <= code < 0xDC00 and 0xDC00 <= (low := (yield from self._code_point("\\")) or 0) < 0xE000:
            return chr(0x10000 + (code - 0xD800 << 10) + low - 0xDC00)
        if 0xD800 <= code < 0xE000 or code > 0x10FFFF:
            raise MalformedError
        return chr(code)

    def _code_point(self, lead: str) -> Reading[int | None]:
        start = len(lead) + 1
        length = _HEX_DIGITS.get((yield from self.scanner.peek(start)).removeprefix(lead), 0)
        digits = (yield from self.scanner.peek(start + length))[start:]
        if not length or not re.fullmatch(f"[0-9a-fA-F]{{{length}}}", digits):
            return None
        self.scanner.skip(start + length)
        return int(digits, 16)

    def parsed(self, text: str, place: Place) -> str | None:
        """The JSON of a text that is one value, and nothing else."""
        parts: list[str] = []
        scanner = Scanner(text + END)
        try:
            finish(Values(scanner, parts.append, self.spelt, self.quote).value(place))
        except (MalformedError, RecursionError):
            return None
        finish(scanner.run())
        return "".join(parts) if finish(scanner.peek()) == END else None


def _scalar(word: str, place: Place) -> str:
    is_number = bool(_NUMBER.fullmatch(word))
    value = json.loads(word) if is_number else _CONSTANTS.get(word)
    if word[-1:].isdigit() and "string" in place.types and not (is_number and "number" in place.types):
        return quoted(word)
    if not (is_number or word in _CONSTANTS) or (isinstance(value, float) and not math.isfinite(value)):
        raise MalformedError
    return json.dumps(value)


class Text:
    """A value that arrives as text. It is passed on as it comes, once it can only be a string."""

    def __init__(self, values: Values, place: Place, is_string: bool | None) -> None:
        """`is_string` is what the marks around it say, if they do."""
        self._values = values
        self._place = place
        self._is_string = is_string
        types = place.types
        self._others = types - {"string"} if types else {"null", "boolean", "number", "array", "object"}
        if is_string and (not types or "string" in types):
            self._others = set()
        elif is_string is None and place.takes_any_text:
            self._others -= {"number"}  # so that a postcode stays one
        elif is_string is False:
            self._others |= {"null", "string"}  # a string is in quotes then
        self._held: list[str] | None = []
        self._start = ""
        self.add("")

    def add(self, text: str) -> None:
        if self._held is not None:
            self._held.append(text)
            self._start = (self._start + text).lstrip()[:16]
            if self._may_be_other():
                return
            text, self._held = "".join(self._held), None
            self._values.emit('"')
        self._values.emit(quoted(self._values.spelt(text))[1:-1])

    def _may_be_other(self) -> bool:
        start, others = self._start.rstrip(), self._others
        if not others or not start:
            return bool(others)
        if start[0] in "[({":
            return bool(others & {"array", "object"}) or "string" not in self._place.types
        if start[0] in _STRING_STOPS:
            return "string" in others
        if start[0] in "-0123456789":
            return "number" in others or "string" not in self._place.types
        return any(constant.startswith(start) for constant in _CONSTANTS)

    def close(self) -> None:
        if self._held is None:
            self._values.emit('"')
            return
        text = "".join(self._held)
        if not text and not self._is_string and self._place.types in ({"array"}, {"object"}):
            text = "[]" if "array" in self._place.types else "{}"
        is_container = self._start[:1] in ("[", "(", "{")
        parsed = self._values.parsed(text, self._place if is_container else Place())
        has_no_text = not self._is_string and "string" not in self._place.types
        if parsed is None or not (has_no_text or type_of(json.loads(parsed)) in self._others):
            parsed = quoted(self._values.spelt(text))
        self._values.emit(parsed)
