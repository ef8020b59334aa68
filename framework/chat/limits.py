"""What one rendering of a template may cost. Jinja's sandbox limits what it reaches, but not that."""

import collections
import contextlib
import contextvars
import re
import time
from collections.abc import Iterator, Mapping, MappingView, Sequence
from typing import Any

from jinja2.exceptions import SecurityError

_SECONDS = 2.0  # of this thread's CPU time, so that a busy machine refuses nothing
_LARGEST_VALUE = 1 << 20  # characters. Both limits grow with the conversation.
_WIDEST = 1000  # of padding, indents and the like
_MOST_BITS = 4096
_ITEM = 8  # what a place in a container weighs

_CONTAINERS = (list, tuple, dict, set, MappingView)
_TAKE_WIDTH = frozenset(["batch", "center", "indent", "ljust", "rjust", "round", "slice", "tojson", "zfill"])
_SEARCH_SLOWLY = frozenset(["lstrip", "rfind", "rindex", "rpartition", "rsplit", "rstrip", "strip", "trim"])
_WIDE_FIELD = re.compile(r"%(?:\([^%]*\))?[-+ #.\d]{0,16}(?:\*|\d{4})|\{[^{}:]*:[^{}]{0,16}(?:\{|\d{4})")


class Budget:
    def __init__(self, given: Any) -> None:
        # A container is kept beside its weight, so that its id is not used again.
        self._weights: dict[int, tuple[int, Any]] = {}
        self._holders: dict[int, list[int]] = collections.defaultdict(list)  # of each container, by id
        size = self.weight(given)
        self._given = frozenset(self._weights)
        self._largest = _LARGEST_VALUE + 16 * size
        self._left = 32 * _LARGEST_VALUE + 256 * size
        self._deadline = time.thread_time() + _SECONDS * (1 + size / (1 << 18))
        self._steps = 0

    def weight(self, value: Any) -> int:
        """About the length of its text. A list that holds another twice weighs it twice."""
        if isinstance(value, str):
            return len(value)
        if isinstance(value, int):
            return value.bit_length() // 3
        if not isinstance(value, _CONTAINERS):
            return _ITEM
        if id(value) not in self._weights:
            items: Any = [*value, *value.values()] if isinstance(value, dict) else value
            self._weights[id(value)] = (self._hold(value, items), value)
        return self._weights[id(value)][0]

    def _hold(self, holder: Any, items: Any) -> int:
        total = 0
        for each in items:
            total += _ITEM + self.weight(each)
            if id(each) in self._weights:
                self._holders[id(each)].append(id(holder))
        return total

    def change(self, changed: list[Any], added: Sequence[Any]) -> None:
        """Pays for adding to a list, which makes all that holds the list heavier too."""
        if id(changed) in self._given:
            raise SecurityError("it changes a list that it was given")
        self.weight(changed)
        growth = self._hold(changed, added)
        self.spend(None, _ITEM * len(added))
        waiting = [id(changed)] if added else []
        while waiting:
            weight, container = self._weights[key := waiting.pop()]
            self.require(weight + growth)
            self._weights[key] = (weight + growth, container)
            waiting += self._holders[key]
            self.spend(None, len(self._holders[key]))

    def spend(self, value: Any, cost: int | None = None) -> Any:
        """Pays for a value that the template has made, and returns it."""
        self._steps += 1
        if not self._steps % 16 and time.thread_time() > self._deadline:
            raise SecurityError("it takes too long")
        if isinstance(value, int) and value.bit_length() > _MOST_BITS:
            raise SecurityError("it makes too large a number")
        if cost is None:
            cost = self.weight(value)
            self.require(cost)
            cost = _ITEM * (len(value) + _ITEM) if isinstance(value, list | tuple | dict) else cost
        self._left -= cost
        if self._left < 0:
            raise SecurityError("it takes too much memory")
        return value

    def require(self, size: float) -> None:
        if size > self._largest:
            raise SecurityError("it makes too large a value")

    def check_operator(self, operator: str, left: Any, right: Any) -> None:
        if operator == "*":
            for repeated, times in (left, right), (right, left):
                if isinstance(repeated, Sequence) and isinstance(times, int):
                    self.require(self.weight(repeated) * times)
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            if left.bit_length() * right > _MOST_BITS:
                raise SecurityError("it makes too large a number")
        elif operator == "%" and isinstance(left, str):
            self.check_call("format", left, [right], {})

    def check_call(self, name: str, subject: Any, ordered: Sequence[Any], named: Mapping[str, Any]) -> None:
        """Refuses, before it runs, a filter or a method that could make far more than it is given."""
        arguments = [*ordered, *named.values()]
        longest = max(map(self.weight, arguments), default=0)
        if name in _TAKE_WIDTH:
            width = max([longest, *(abs(each) for each in arguments if isinstance(each, int))])
            if width > _WIDEST:
                raise SecurityError(f"it gives {name} a width of more than {_WIDEST}")
            if name == "indent":
                self.require(len(str(subject).splitlines()) * width)
        elif name == "replace":
            old = ordered[0] if ordered else named.get("old")
            self.require(str(subject).count(str(old)) * longest)
        elif name == "join":
            self.require(len(subject) * longest)
        elif name in ("format", "format_map"):
            pattern = str(subject)
            if _WIDE_FIELD.search(pattern):
                raise SecurityError("it formats too wide a field")
            self.require((pattern.count("%") + pattern.count("{")) * (longest + _WIDEST))
        elif name in _SEARCH_SLOWLY:
            self.require(self.weight(subject) * longest / _WIDEST)
        elif name == "sum" and any(isinstance(each, list | tuple) for each in arguments):
            self.require(len(subject) * self.weight(subject) / _WIDEST)


budget: contextvars.ContextVar[Budget] = contextvars.ContextVar("budget")


@contextlib.contextmanager
def limited(given: Any) -> Iterator[None]:
    """Sets `budget` to what suits a template that is given this data."""
    token = budget.set(Budget(given))
    try:
        yield
    finally:
        budget.reset(token)
