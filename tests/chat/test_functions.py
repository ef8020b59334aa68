"""Python functions as tools."""

import dataclasses
import functools
from typing import Literal

import jsonschema
import pytest
from support.chat import user

import framework
from framework.chat import render


@dataclasses.dataclass
class Point:
    x: float


def weather(city: "str", unit: Literal["C", "F"] = "C", days: int = 1, **_):
    """The weather in a city.

    Args:
        city: Its name.
        unit: Of the temperature.
        days: How far ahead.
    """


def route(stops: list[Point], note=None):
    """Plans a route.

    :param stops: In their order.
    """


def defined(tokenizer, function):
    [tool] = render(tokenizer, [user("Hi")], tools=[function]).tools.values()
    return tool["function"]


def test_a_function_is_described_by_its_signature_and_docstring(tokenizer):
    properties = {
        "city": {"type": "string", "description": "Its name."},
        "unit": {"type": "string", "enum": ["C", "F"], "default": "C", "description": "Of the temperature."},
        "days": {"type": "integer", "default": 1, "description": "How far ahead."},
    }
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    assert defined(tokenizer, weather) == {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": parameters,
    }
    assert [*defined(tokenizer, functools.partial(weather, unit="F"))["parameters"]["properties"]] == [
        "city",
        "days",
    ]


def test_nested_types_keep_their_schema(tokenizer):
    parameters = defined(tokenizer, route)["parameters"]
    validator = jsonschema.Draft202012Validator(parameters)
    assert parameters["properties"]["stops"]["description"] == "In their order."
    assert validator.is_valid({"stops": [{"x": 1}], "note": 3})
    assert not validator.is_valid({"stops": [{"x": "a"}]})


def test_what_cannot_be_a_tool_is_named(tokenizer):
    def opaque(model: framework.Model): ...

    def unknown(value: "Missing"): ...  # noqa: F821

    for function, cause in {
        lambda: 0: "no name",
        opaque: "opaque",
        unknown: "Missing",
        divmod: "by name",
    }.items():
        with pytest.raises(framework.OptionError, match=rf"tools\[0\].*{cause}"):
            defined(tokenizer, function)
