"""What a JSON Schema's `$ref` refers to: a JSON pointer, an `$anchor` or an `$id`."""

import functools
import urllib.parse
from collections.abc import Iterator
from typing import Any


class References:
    def __init__(self, document: Any) -> None:
        self._document = document

    def resolve(self, reference: str) -> tuple[Any, str] | None:
        """The schema and its pointer, if it is in this document."""
        base, _, fragment = urllib.parse.unquote(reference).partition("#")
        try:
            if fragment[:1] in ("", "/"):
                pointer = (self._anchor(base) if base else "#") + fragment
            else:
                pointer = self._anchor(f"#{fragment}")
            target = self._document
            for step in pointer.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
        return target, pointer

    def _anchor(self, name: str) -> str:
        root = str(self._document.get("$id") or "")
        return self._anchors.get(name) or self._anchors[urllib.parse.urljoin(root, name)]

    @functools.cached_property
    def _anchors(self) -> dict[str, str]:
        try:
            return dict(_anchors(self._document, "#", ""))
        except ValueError:  # an `$id` that is no address
            return {}


def inside(place: str, key: str | int) -> str:
    return f"{place}/{str(key).replace('~', '~0').replace('/', '~1')}"


def _anchors(value: Any, place: str, base: str) -> Iterator[tuple[str, str]]:
    """The names that `$id` and `$anchor` give, with their places."""
    if isinstance(value, dict):
        if isinstance(name := value.get("$id", value.get("id")), str):
            base = urllib.parse.urljoin(base, name)
            yield from ((name.rstrip("#"), place), (base, place))
        if isinstance(name := value.get("$anchor"), str):
            yield f"#{name}", place
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _anchors(inner, inside(place, key), base)
