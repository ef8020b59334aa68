import datetime
import decimal
import enum
import ipaddress
import json
import pathlib
import random
import re
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from support.constraints import END, accepts, after, allowed

import framework
from framework.generation.constraints.parts import Json, Regex


class Colour(enum.Enum):
    RED = "r"
    GREEN = "g"


class Leaf(pydantic.BaseModel):
    kind: Literal["leaf"] = "leaf"
    size: int = 0


class Branch(pydantic.BaseModel):
    kind: Literal["branch"] = "branch"
    parts: list[Annotated["Leaf | Branch", pydantic.Field(discriminator="kind")]] = []


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (pathlib.Path, "a.txt", 1),
        (pydantic.SecretStr, "a", 1),
        (bytes, "a", 1),
        (pydantic.UUID4, "00000000-0000-4000-8000-000000000000", "a"),
        (pydantic.AnyUrl, "https://example.com/a", "a b"),
        (ipaddress.IPv4Network, "10.0.0.0/8", 1),
        (datetime.date, "2020-01-31", "2020-13-01"),
        (datetime.timedelta, "PT1S", "1s"),
        (decimal.Decimal, "1.50", []),
        (Annotated[decimal.Decimal, pydantic.Field(max_digits=5, decimal_places=2)], "1.50", []),
        (re.Pattern, "a+", 1),
        (set[int], [1, 2], ["a"]),
        (tuple[int, str], [1, "a"], [1]),
        (dict[Colour, int], {"r": 1}, {"b": 1}),
        (dict[Literal["a", "b"], int], {"b": 1}, {"a": "b"}),
        (dict[uuid.UUID, int], {str(uuid.UUID(int=1)): 1}, {"a": 1}),
        (dict[Annotated[str, pydantic.Field(max_length=2)], Any], {"ab": None}, {"abc": 1}),
        (Annotated[int, pydantic.Field(ge=-(2**63), lt=2**63)], 1234567890123456789, 2**63),
        (Annotated[int, pydantic.Field(ge=0, le=2**64 - 1)], 5, -1),
        (Annotated[float, pydantic.Field(gt=0, le=1.7976931348623157e308)], 0.5, 0),
        (Annotated[float, pydantic.Field(le=float("inf"))], 1e30, "a"),
        (Annotated[str, pydantic.Field(max_length=2**53)], "a", 1),
        (Branch, {"parts": [{"kind": "branch", "parts": [{"kind": "leaf"}]}]}, {"parts": [{"size": 1}]}),
        (pydantic.JsonValue, {"a": [1]}, ...),
    ],
    ids=lambda value: str(value)[:30],
)
def test_pydantics_types(kind, good, bad):
    part = Json(pydantic.TypeAdapter(kind).json_schema())
    assert accepts(part, json.dumps(good))
    assert bad is ... or not accepts(part, json.dumps(bad))


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"anyOf": [{"not": {}}, TEXT]}, "a", 1),
        ({"type": "object", "propertyNames": TEXT, "additionalProperties": WHOLE}, {"a": 1}, {"a": "b"}),
        ({"type": "object", "propertyNames": {"pattern": "^x"}}, {"xy": 1}, {"y": 1}),
        ({"type": "array", "uniqueItems": False, "contains": TEXT, "minContains": 0}, [1, 1], 1),
        (
            {**WHOLE, "if": TEXT, "dependentRequired": {}, "deprecated": True, "x-a": 1, "format": "int32"},
            1,
            "a",
        ),
        (
            {"properties": {"a": {**TEXT, "required": True, "enum": None}}, "unevaluatedProperties": False},
            {},
            {"b": 1},
        ),
        (
            {"properties": {"not": WHOLE, "format": {"$ref": "#/properties/not"}}},
            {"format": 1},
            {"format": "a"},
        ),
        ({"$ref": "#/components/a~1b", "components": {"a/b": WHOLE}}, 1, "a"),
        ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", **WHOLE}, "unused": {"type": "thing"}}}, 1, "a"),
        (
            {"$id": "https://example.com/a", "items": {"$ref": "b"}, "$defs": {"b": {"$id": "b", **WHOLE}}},
            [1],
            ["a"],
        ),
        ({"type": "array", "items": {"$ref": "#", "type": "array"}}, [[], [[]]], [1]),
        ({"type": "array", "items": [WHOLE, TEXT], "additionalItems": False}, [1, "a"], [1, "a", 2]),
        ({**WHOLE, "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({**WHOLE, "exclusiveMaximum": 9 * 10**18}, 8 * 10**18, 9 * 10**18),
        ({**TEXT, "pattern": r"^[[&&]{,2}{[^]}\Z"}, "[&{\n}", "a{a}"),
        ({**TEXT, "maxLength": 0}, "", "a"),
        ({"const": None}, None, 1),
        ({"oneOf": [TEXT, WHOLE]}, 1, None),
    ],
)
def test_what_is_enforced_even_when_strict(schema, good, bad):
    part = Json(schema, strict=True)
    assert accepts(part, json.dumps(good)) and not accepts(part, json.dumps(bad))


@pytest.mark.parametrize(
    ("keyword", "schema", "good", "bad"),
    [
        ("uniqueItems", {"type": "array", "items": WHOLE, "uniqueItems": True}, [1], ["a"]),
        ("not", {**WHOLE, "not": {"const": 1}}, 2, "a"),
        ("if", {**WHOLE, "if": {"minimum": 1}, "then": {"maximum": 5}}, 2, "a"),
        ("oneOf", {"oneOf": [TEXT, {**TEXT, "maxLength": 1}]}, "ab", 1),
        ("pattern", {**TEXT, "pattern": r"^(?!\.)(?=.*(a|\)))[a-z.]+$"}, "a.b", "A"),
        ("pattern", {**TEXT, "pattern": r"^(a)\1$", "maxLength": 2}, "aa", "aaa"),
        (
            "minProperties",
            {"type": "object", "properties": dict.fromkeys("abc", WHOLE), "minProperties": 2},
            {"a": 1, "b": 2},
            1,
        ),
        ("pattern", {**TEXT, "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, "1.50", "one"),
        ("enum", {**WHOLE, "enum": [2**53 + 1]}, 2**53 + 1, "a"),
        ("recursive", {"$ref": "#", "maxProperties": 3}, {}, {"x": 1}),
    ],
)
def test_only_strict_refuses_what_cannot_be_enforced(keyword, schema, good, bad):
    whole = {"type": "object", "properties": {"x": schema}}
    assert accepts(Json(whole), json.dumps({"x": good})) and not accepts(Json(whole), json.dumps({"x": bad}))
    with pytest.raises(framework.OptionError, match=f"at #/properties/x: .*{keyword}.* cannot be enforced"):
        after(Json(whole, strict=True))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a/b": {"items": {"type": "thing"}}}}, "at #/properties/a~1b/items: type must be"),
        ({"anyOf": [{}, 3]}, "at #/anyOf/1: expected a schema"),
        ({"items": {"$ref": "https://example.com/a"}}, "at #/items: the $ref"),
        ({"items": {"minLength": -1}}, "at #/items: minLength must be"),
        ({"x-guidance": {"what": 1}}, "at #/x-guidance"),
        (
            {
                "type": "object",
                "properties": {"a": {"$ref": "#/$defs/n"}},
                "required": ["a"],
                "$defs": {"n": {**WHOLE, "minimum": 2, "maximum": 1}},
            },
            "at #/$defs/n: ",
        ),
        (
            {"type": "object", "properties": {"a": {**TEXT, "enum": []}}, "required": ["a"]},
            "at #/properties/a: no value can satisfy it",
        ),
    ],
)
def test_errors_name_the_place(schema, message):
    with pytest.raises(framework.OptionError, match=re.escape(f"tool f cannot be used: {message}")) as raised:
        after(Json(schema, name="tool f"))
    assert "%json" not in str(raised.value)


def test_a_regexs_error_names_the_place():
    with pytest.raises(framework.OptionError, match=r"regex cannot be used: unclosed group, at '\(c'$"):
        after(Regex("ab(c"))


def test_random_texts_are_valid():
    class Order(pydantic.BaseModel, extra="forbid"):
        counts: dict[Colour, Annotated[int, pydantic.Field(gt=-(2**63), lt=2**63)]]
        pair: tuple[bool, Annotated[str, pydantic.Field(max_length=3)] | None]

    schema, generator = Order.model_json_schema(), random.Random(0)
    for _ in range(30):
        constraint, text = after(Json(schema, strict=True)), bytearray()
        while (token := generator.choice(sorted(allowed(constraint) & {*range(END + 1)}))) != END:
            text.append(token)
            constraint.push(token)
        jsonschema.validate(json.loads(text), schema)
