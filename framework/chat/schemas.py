"""The types that a JSON Schema allows at each place in a value."""

import functools
from collections.abc import Iterable
from typing import Any

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_OTHER_NAMES = {"integer": "number", "int": "number", "float": "number", "str": "string", "bool": "boolean"}


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


class Place:
    """All the schemas that speak of one value, wherever references and alternatives put them."""

    def __init__(self, schemas: Iterable[Any] = (), root: Any = None) -> None:
        self._root = root
        found: dict[int, dict[str, Any]] = {}
        waiting = list(schemas)
        while waiting:
            schema = waiting.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                waiting.append(self._referred(schema.get("$ref")))
                for key in "allOf", "anyOf", "oneOf", "then", "else":
                    waiting += _listed(schema.get(key))
        self._schemas = list(found.values())

    def _referred(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        target = self._root
        for step in reference.split("/")[1:]:
            steps = {str(at): each for at, each in enumerate(target)} if isinstance(target, list) else target
            target = (
                steps.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(steps, dict) else None
            )
        return target

    @functools.cached_property
    def types(self) -> set[str]:
        """Empty where nothing is said. Integers count as numbers."""
        found = set()
        for schema in self._schemas:
            named = [each.lower() for each in _listed(schema.get("type")) if isinstance(each, str)]
            found |= {_OTHER_NAMES.get(each, each) for each in named}
            found |= {*map(type_of, [schema["const"]] if "const" in schema else _listed(schema.get("enum")))}
            if schema.get("nullable") is True:
                found.add("null")
            if not named and schema.keys() & {"pattern", "minLength", "maxLength"}:
                found.add("string")
        return found & {*_TYPES.values(), "null"}

    @property
    def takes_any_text(self) -> bool:
        return any("string" in _listed(each.get("type")) and "enum" not in each for each in self._schemas)

    def member(self, key: str) -> "Place":
        def of(schema: dict[str, Any]) -> list[Any]:
            named, patterned = schema.get("properties"), schema.get("patternProperties")
            if isinstance(named, dict) and key in named:
                return [named[key]]
            # The patterns are not run, since a bad one can take for ever.
            return [
                schema.get("additionalProperties"),
                *(patterned.values() if isinstance(patterned, dict) else ()),
            ]

        return Place((each for schema in self._schemas for each in of(schema)), self._root)

    def item(self, index: int) -> "Place":
        def of(schema: dict[str, Any]) -> Any:
            items = schema.get("items")
            first = _listed(schema.get("prefixItems", items if isinstance(items, list) else None))
            return first[index] if index < len(first) else items

        return Place(map(of, self._schemas), self._root)
