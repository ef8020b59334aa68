"""Rewrites a JSON schema in the keywords that llguidance knows, and keeps track of where each part was."""

import math
import reprlib
from collections.abc import Callable
from typing import Any

from framework.generation.constraints import ecma
from framework.generation.constraints.references import References, inside

Schema = dict[str, Any]

_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")
_FORMAT_NAMES = {name: name for name in _FORMATS} | {f"uuid{version}": "uuid" for version in range(1, 9)}
_UUID = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_LOWER, _UPPER = ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")
_COUNTS = [f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties")]
# llguidance holds numbers as doubles, and spells them as 64-bit integers.
_EXACT, _LARGEST = 2**53, 2**63 - 1024


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value == value


def _is_types(value: Any) -> bool:
    return all(each in _TYPES for each in (value if isinstance(value, list) else [value]))


def _is_a(kind: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


_EXPECTED: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "type": (f"one or more of {', '.join(_TYPES)}", _is_types),
    "required": ("a list of names", lambda value: isinstance(value, list) and all(map(_is_a(str), value))),
    "multipleOf": ("a number above 0", lambda value: _is_number(value) and 0 < value < 1e308),
    **dict.fromkeys(("$ref", "pattern"), ("a string", _is_a(str))),
    **dict.fromkeys(("enum", "prefixItems", *_COMBINATORS), ("a list", _is_a(list))),
    **dict.fromkeys(("properties", "patternProperties"), ("an object", _is_a(dict))),
    **dict.fromkeys((*_LOWER, *_UPPER), ("a number", _is_number)),
    **dict.fromkeys(_COUNTS, ("a count", lambda value: _is_number(value) and value >= 0 and value % 1 == 0)),
}


def _is_anything(schema: Any) -> bool:
    return schema is True or schema == {}


# The keywords that we cannot enforce, with whether one restricts anything in its schema.
_RESTRICTS: dict[str, Callable[[Any, Schema], bool]] = {
    "uniqueItems": lambda value, schema: bool(value) and schema.get("maxItems", 2) > 1,
    "not": lambda value, _: value is not False and not _is_anything(value),
    "if": lambda _, schema: not all(_is_anything(schema.get(branch, True)) for branch in ("then", "else")),
    "contains": lambda _, schema: schema.get("minContains") != 0 or "maxContains" in schema,
    **dict.fromkeys(
        ("dependencies", "dependentRequired", "dependentSchemas"),
        lambda value, _: (
            isinstance(value, dict) and any(each not in ([], {}, True) for each in value.values())
        ),
    ),
    **dict.fromkeys(
        ("unevaluatedProperties", "unevaluatedItems", "propertyNames", "$dynamicRef", "$recursiveRef"),
        lambda value, _: not _is_anything(value),
    ),
}


class Rewriting:
    """Raises a ValueError that names the place, as a JSON pointer, of what is wrong."""

    def __init__(self, document: Schema, strict: bool) -> None:
        self.strict = strict
        self.nodes: list[tuple[str, Schema]] = []  # each rewritten schema, after those inside it
        self.omissions: list[str] = []
        self.definitions: Schema = {}
        self._references = References(document)
        self._numbers: dict[tuple[str, str | None], int] = {}
        self._referred: list[tuple[Any, str, str | None]] = []
        self.root = self._rewrite(document, "#")
        for number, referred in enumerate(self._referred):  # it grows meanwhile
            self.definitions[str(number)] = self._rewrite(*referred)

    def omit(self, place: str, what: str) -> None:
        if self.strict:
            raise ValueError(f"at {place}: {what} cannot be enforced; leave it out, or turn strict off")
        self.omissions.append(f"{what} at {place}")

    def _rewrite(self, given: Any, place: str, tag: str | None = None) -> Any:
        """`tag` is the property that tells the members of a union apart."""
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            raise ValueError(f"at {place}: expected a schema, found {reprlib.repr(given)}")
        schema = self._simplified(_checked(given, place), place)
        if "not" in schema and _is_anything(schema["not"]):
            return False
        for key, restricts in _RESTRICTS.items():
            if key in schema and restricts(schema[key], schema):
                self.omit(place, key)

        match schema.get("discriminator"):
            case {"propertyName": str(tag)} if "oneOf" in schema and "anyOf" not in schema:
                union = "anyOf"  # the tag keeps the members apart
            case _:
                union = "oneOf"
        result: Schema = {}
        for key, value in schema.items():  # their order is the order of the properties
            inner = inside(place, key)
            if key == "$ref":
                result[key] = self._reference(value, place, tag)
            elif key in (*_COMBINATORS, "prefixItems") or (key == "items" and isinstance(value, list)):
                passed = tag if key in _COMBINATORS else None
                members = [self._rewrite(each, inside(inner, at), passed) for at, each in enumerate(value)]
                result[union if key == "oneOf" else key] = members
            elif key in ("properties", "patternProperties"):
                spell = ecma.respelt if key == "patternProperties" else str
                result[key] = {spell(name): self._rewrite(value[name], inside(inner, name)) for name in value}
            elif key in ("items", "additionalItems", "additionalProperties"):
                result[key] = self._rewrite(value, inner)
            elif key in ("const", "enum") and not _is_exact(value):
                self.omit(place, f"{key} with a number past 2**53")
                result.setdefault("type", schema.get("type", "number"))
            elif key == "format" and str(value) in _FORMAT_NAMES:
                result[key] = _FORMAT_NAMES[value]
            elif key in (*_LOWER, *_UPPER):
                result |= self._bound(key, value, place)
            elif key in _COUNTS:
                result |= {key: int(value)} if 0 < value < 2**31 or (key[:3] == "max") == (value == 0) else {}
            elif key in _EXPECTED or key == "const":
                result[key] = ecma.respelt(value) if key == "pattern" else value
        if tag in result.get("properties", ()) and tag not in result.get("required", ()):
            result["required"] = [*result.get("required", ()), tag]
        self.nodes.append((place, result))
        return result

    def _simplified(self, schema: Schema, place: str) -> Schema:
        """Says in other keywords what llguidance would refuse."""
        if "$ref" in schema and "type" in schema:
            target, _ = self._resolve(schema["$ref"], place)
            if isinstance(target, dict) and target.get("type") == schema["type"]:
                del schema["type"]
        if not schema.keys() & {"$ref", *_COMBINATORS, "if", "dependentSchemas", "contains"}:
            rest = "additionalItems" if isinstance(schema.get("items"), list) else "items"
            for key, plain in ("unevaluatedProperties", "additionalProperties"), ("unevaluatedItems", rest):
                if key in schema:
                    schema.setdefault(plain, schema.pop(key))
        if "propertyNames" in schema:
            self._restate_names(schema, inside(place, "propertyNames"))
        return schema

    def _restate_names(self, schema: Schema, place: str) -> None:
        names = schema["propertyNames"]
        if isinstance(names, dict) and isinstance(names.get("$ref"), str):
            names, place = self._resolve(names["$ref"], place)
        rule = self._rewrite(names, place)
        rule = {key: rule[key] for key in rule.keys() - {"type"}} if isinstance(rule, dict) else rule
        values, listed = schema.get("additionalProperties", True), schema.get("properties", {})
        if _is_anything(rule):
            del schema["propertyNames"]
        elif "patternProperties" in schema or rule is False:
            return
        elif rule.keys() in ({"enum"}, {"const"}):
            allowed = map(str, rule.get("enum", [rule.get("const")]))
            schema["properties"] = dict.fromkeys(allowed, values)
            schema["properties"] |= {name: listed[name] for name in listed if name in schema["properties"]}
            schema["additionalProperties"] = False
            del schema["propertyNames"]
        elif not listed and (pattern := _as_pattern(rule)):
            schema |= {"patternProperties": {pattern: values}, "additionalProperties": False}
            del schema["propertyNames"]

    def _bound(self, key: str, value: float, place: str) -> Schema:
        """Rounds inward, so that every number that is written is within the bound."""
        if abs(value) < _EXACT:
            return {key: value}
        sign = 1 if key in _UPPER else -1
        if value * sign == math.inf or (value * sign > 2**64 and not self.strict):
            return {}  # such as a float's range; any bound would rule out exponents
        if value * sign <= -_LARGEST:
            self.omit(place, key)
            return {}
        limit = min(int(value) * sign - key.startswith("exclusive"), _LARGEST)
        rounded = float(limit) if float(limit) <= limit else math.nextafter(limit, -math.inf)
        return {"maximum" if sign > 0 else "minimum": int(rounded) * sign}

    def _reference(self, reference: str, place: str, tag: str | None) -> str:
        target, pointer = self._resolve(reference, place)
        if (pointer, tag) not in self._numbers:
            self._numbers[pointer, tag] = len(self._referred)
            self._referred.append((target, pointer, tag))
        return f"#/$defs/{self._numbers[pointer, tag]}"

    def _resolve(self, reference: str, place: str) -> tuple[Any, str]:
        if (found := self._references.resolve(reference)) is None:
            raise ValueError(f"at {place}: the $ref {reference[:200]!r} is not in this schema")
        return found


def _checked(given: Schema, place: str) -> Schema:
    """A copy, with the older drafts' flags restated, and without the nulls that some writers leave."""
    schema = {key: value for key, value in given.items() if value is not None or key == "const"}
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    for inclusive, exclusive in _LOWER, _UPPER:
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)
    for key in schema:
        if key in _EXPECTED and not _EXPECTED[key][1](schema[key]):
            raise ValueError(
                f"at {place}: {key} must be {_EXPECTED[key][0]}, not {reprlib.repr(schema[key])}"
            )
    return schema


def _is_exact(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_exact, value))
    return not isinstance(value, int) or abs(value) <= _EXACT


def _as_pattern(rule: Schema) -> str | None:
    """One pattern for a string's keywords."""
    if rule.keys() <= {"minLength", "maxLength"}:
        return f"^(?s:.){{{rule.get('minLength', 0)},{rule.get('maxLength', '')}}}$"
    if rule.keys() in ({"pattern"}, {"pattern", "format"}):
        return str(rule["pattern"])
    return _UUID if rule == {"format": "uuid"} else None
