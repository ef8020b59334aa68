"""Classes as schemas, and results as their objects."""

import dataclasses
import datetime
import enum
import json
from typing import Annotated, Literal, Optional

import attrs
import pydantic
import pytest

import framework
from framework.chat.functions import definition


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@attrs.frozen
class Pet:
    name: Literal["Rex", "Tom"]
    _colour: Colour
    mother: "Pet | None" = None
    shots: list[datetime.date] = attrs.Factory(list)
    legs: int = attrs.field(init=False, default=4)


@dataclasses.dataclass
class Toy:
    colour: Colour
    bought: datetime.date | None = None


@dataclasses.dataclass
class Home:
    pets: list[Pet]
    best: Optional[Pet]  # noqa: UP045
    toys: dict[str, Toy]


class Shop(pydantic.BaseModel):
    toys: list[Toy] = pydantic.Field(max_length=2)
    stars: Annotated[int, pydantic.Field(ge=1, le=5, alias="Stars")]


@attrs.define
class Even:
    number: int = attrs.field()

    @number.validator
    def _is_even(self, _, value):
        if value % 2:
            raise ValueError("it is odd")


DAY = datetime.date(2024, 2, 29)
REX = {"name": "Rex", "colour": "red", "mother": {"name": "Tom", "colour": "blue"}, "shots": ["2024-02-29"]}
PET = Pet("Rex", Colour.RED, Pet("Tom", Colour.BLUE), [DAY])
TOY = {"colour": "blue", "bought": "2024-02-29"}


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    with framework.load(tiny_folder, threads=1, context_length=1024) as model:
        yield model


def written(model, schema, value, **options):
    """The constraint goes first, so the model writes the value only if that allows it."""
    ids = model.tokenize(json.dumps(value), add_bos=False)
    remaining = iter(ids)

    def prefer(logits, _):
        logits[next(remaining, 0)] += 1e4

    return model.generate("a", json_schema=schema, samplers=[prefer], temperature=0, **options)


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (Pet, REX, PET),
        (list[Pet], [REX], [PET]),
        (Toy, TOY, Toy(Colour.BLUE, DAY)),
        (
            Home,
            {"pets": [REX], "best": None, "toys": {"a": TOY}},
            Home([PET], None, {"a": Toy(Colour.BLUE, DAY)}),
        ),
        (Shop, {"toys": [TOY], "Stars": 3}, Shop(toys=[Toy(Colour.BLUE, DAY)], Stars=3)),
        (Colour, "red", Colour.RED),
        (framework.Json(Toy, strict=True), {"colour": "red"}, Toy(Colour.RED)),
        ({"type": "object"}, TOY, TOY),
        ('{"type": "integer"}', 12, 12),
    ],
)
def test_the_result_is_an_object_of_the_type(tiny, schema, value, expected):
    assert written(tiny, schema, value).parsed == expected


def test_whatever_a_model_writes_fits(tiny):
    @attrs.frozen
    class Pair:
        left: Colour
        right: Shop | None

    results = [tiny.generate("a", json_schema=Pair, seed=seed, max_tokens=200) for seed in range(12)]
    assert all(isinstance(done.parsed.left, Colour) for done in results)
    messages, template = [{"role": "user", "content": "a"}], "chatml"
    assert isinstance(tiny.chat(messages, template=template, json_schema=Pair, seed=1).parsed, Pair)


def test_a_text_that_was_cut_has_no_value(tiny):
    assert written(tiny, int, 1234, max_tokens=2).parsed is None
    assert written(tiny, int, 1234, stop="3").parsed is None
    assert tiny.generate("a", regex="12").parsed is None


def test_a_class_may_refuse_a_value_and_the_text_stays(tiny):
    done = written(tiny, Even, {"number": 3})
    with pytest.raises(framework.FormatError, match=r"Even.*it is odd"):
        done.parsed  # noqa: B018
    assert done.text == '{"number": 3}'


def test_what_json_cannot_describe_is_refused(tiny):
    @attrs.define
    class Unresolved:
        part: "Missing"  # noqa: F821

    for kind in Unresolved, type("Opaque", (), {}):
        with pytest.raises(framework.OptionError, match=f"json_schema.*{kind.__name__}"):
            tiny.generate("a", json_schema=kind)
    with pytest.raises(framework.OptionError, match="a class"):
        tiny.generate("a", json_schema=PET)


def test_a_tool_takes_the_same_classes(tiny):
    def adopt(pet: Pet): ...

    assert definition(adopt, "tools[0]")["parameters"]["$defs"]["Pet"]["required"] == ["name", "colour"]
