"""What a JSON Schema allows at each place in a value."""

import functools
import json
import operator
import urllib.parse
from collections.abc import Iterable
from typing import Any

from framework.generation.constraints.references import References

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_OTHER_NAMES = {"integer": "number", "int": "number", "float": "number", "str": "string", "bool": "boolean"}
_RULES_ON_KEYS = ("properties", "required", "patternProperties", "minProperties", "maxProperties")


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def part_of(root: dict[str, Any], *path: str) -> Any:
    """A schema within `root`, made to stand alone."""
    part = functools.reduce(operator.getitem, path, root)
    if '"$ref"' not in json.dumps(part):
        return part
    references = References(root)
    return {"allOf": [_moved(part, references)], "$defs": {"root": _moved(root, references)}}


def _moved(schema: Any, references: References) -> Any:
    if isinstance(schema, list):
        return [_moved(each, references) for each in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(each, references) for key, each in schema.items() if key not in ("$id", "$schema")}
    if isinstance(target := moved.get("$ref"), str) and (found := references.resolve(target)):
        moved["$ref"] = "#/$defs/root" + urllib.parse.quote(found[1][1:], safe="/$")
    return moved


def _count(value: Any, default: int | None) -> int | None:
    return value if type(value) is int and value >= 0 else default


class Place:
    """All the schemas that speak of one value, wherever references and alternatives put them."""

    def __init__(self, schemas: Iterable[Any] = (), references: References | None = None) -> None:
        self._references = references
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

    @staticmethod
    def of(document: Any) -> "Place":
        """That of the whole value."""
        return Place([document], References(document))

    def within(self, schemas: Iterable[Any]) -> "Place":
        """Another place in the same document."""
        return Place(schemas, self._references)

    def _referred(self, reference: Any) -> Any:
        found = self._references and isinstance(reference, str) and self._references.resolve(reference)
        return found[0] if found else None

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
        return any(
            "string" in _listed(each.get("type")) and not each.keys() & {"enum", "const"}
            for each in self._schemas
        )

    @property
    def choices(self) -> list[Any] | None:
        """The values that are listed, if any are, and any other text is ruled out."""
        listed = [[each["const"]] if "const" in each else _listed(each.get("enum")) for each in self._schemas]
        return None if self.takes_any_text or not any(listed) else [each for some in listed for each in some]

    def _only(self, kind: str) -> dict[str, Any]:
        """The one schema that speaks of this type. Nothing, if several do."""
        found = [each for each in self._schemas if kind in _listed(each.get("type"))]
        return found[0] if len(found) == 1 else {}

    @property
    def string_schema(self) -> dict[str, Any]:
        return {**self._only("string"), "type": "string"}

    @property
    def pattern(self) -> str | None:
        pattern = self._only("string").get("pattern")
        return pattern if isinstance(pattern, str) else None

    @property
    def lengths(self) -> tuple[int, int | None]:
        schema = self._only("string")
        return _count(schema.get("minLength"), 0) or 0, _count(schema.get("maxLength"), None)

    @property
    def item_counts(self) -> tuple[int, int | None]:
        schema = self._only("array")
        return _count(schema.get("minItems"), 0) or 0, _count(schema.get("maxItems"), None)

    @property
    def keys(self) -> dict[str, bool]:
        """Those of an object, with whether each is required."""
        schema = self._only("object")
        named = schema.get("properties")
        return (
            {key: key in _listed(schema.get("required")) for key in named} if isinstance(named, dict) else {}
        )

    @property
    def takes_any_keys(self) -> bool:
        """As a dictionary does, of which nothing is said but what its values are."""
        return not any(
            each.get("additionalProperties") is False or any(map(each.get, _RULES_ON_KEYS))
            for each in self._schemas
        )

    @property
    def scalar_schemas(self) -> list[dict[str, Any]]:
        """For the numbers, truth values and nulls that are allowed."""
        scalars = ("integer", "number", "boolean", "null")
        kinds = (
            (each, [kind for kind in _listed(each.get("type")) if kind in scalars]) for each in self._schemas
        )
        return [{**each, "type": allowed} for each, allowed in kinds if allowed and "$ref" not in each]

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

        return self.within(each for schema in self._schemas for each in of(schema))

    def item(self, index: int) -> "Place":
        def of(schema: dict[str, Any]) -> Any:
            items = schema.get("items")
            first = _listed(schema.get("prefixItems", items if isinstance(items, list) else None))
            return first[index] if index < len(first) else items

        return self.within(map(of, self._schemas))
