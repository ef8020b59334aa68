import json
import re

import jsonschema
import pytest
from support.corpus import cases

import framework

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "tags": {"type": "array", "items": {"enum": ["é", "😀", None]}, "maxItems": 3},
    },
    "required": ["name", "age", "tags"],
    "additionalProperties": False,
}
GRAMMAR = '# Sums\nroot ::= term ("+" term){1,2}\nterm ::= [0-9] | "(" [a-c] ")"\n'


@pytest.mark.parametrize("seed", range(5))
def test_a_random_model_is_held_to_each_kind(model, seed):
    done = model.generate("a", json_schema=json.dumps(SCHEMA) if seed % 2 else SCHEMA, seed=seed)
    jsonschema.validate(json.loads(done.text), SCHEMA)
    assert done.finish_reason == "stop"
    assert re.fullmatch(r"[0-9]{3}/é+\n", model.generate("a", regex=r"[0-9]{3}/é+\n", seed=seed).text)
    saved_on_windows = "\ufeff" + GRAMMAR.replace("\n", "\r\n")
    text = model.generate("a", grammar=saved_on_windows if seed % 2 else GRAMMAR, seed=seed).text
    assert re.fullmatch(r"(\d|\([a-c]\))(\+(\d|\([a-c]\))){1,2}", text)


def test_a_complete_text_ends_at_once(tiny):
    for options in {"ignore_eos": True}, {"max_tokens": 3}:
        done = tiny.generate("a", regex="abc", **options)
        assert (done.text, done.finish_reason, done.timings.generated_tokens) == ("abc", "stop", 2)
    assert tiny.generate("a", regex="").text == ""
    assert tiny.generate("a", regex="a{2,}", logit_bias={0: 100}).text == "aa"


def test_gbnf_escapes(tiny):
    assert (
        tiny.generate("a", grammar=r'root ::= "\u00e9\x41\\u0041" [\u0009] [\U0001F600]').text
        == "éA\\u0041\t😀"
    )


def test_a_recursive_grammar(tiny):
    text = tiny.generate(
        "a", grammar='root ::= "(" root ")" | "x"', seed=0, logit_bias={tiny.tokenize("(")[0]: 1}
    ).text
    assert text == "(" * (len(text) // 2) + "x" + ")" * (len(text) // 2)


def test_a_real_model(smollm2):
    done = smollm2.generate("A person as JSON: ", json_schema=SCHEMA, temperature=0)
    jsonschema.validate(json.loads(done.text), SCHEMA)


@pytest.mark.parametrize("case", cases(lambda case: case.get("prompt") and not case.get("lora")))
def test_every_vocabulary_of_the_corpus(case):
    with framework.load(case["folder"] / case["file"]) as model:
        done = model.generate(case["prompt"], regex="(the|a) [a-z]{4} t", seed=0)
        assert re.fullmatch("(the|a) [a-z]{4} t", done.text)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("json_schema", each) for each in ("{", "[]", {"type": "thing"}, {"a": {1}}, "[" * 100_000)],
        ("json_schema", {"$ref": "#/$defs/missing"}),
        ("json_schema", {"type": "integer", "minimum": 2, "maximum": 1}),
        ("json_schema", {"description": "a" * 300_000}),
        ("json_schema", {"$ref": "#/0", **{str(n): {"$ref": f"#/{n + 1}"} for n in range(6000)}, "6000": {}}),
        (
            "grammar",
            "root ::= r0\nr60 ::= [a]\n" + "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(60)),
        ),
        *[("regex", each) for each in ("(", "(" * 10_000, r"(a)\1", "\ud800")],
        *[("grammar", each) for each in ("", "root ::= missing", 'root ::= "a', "root ::= " + "(" * 10_000)],
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_constraint_is_named(tiny, capfd, name, value):
    with pytest.raises(framework.OptionError, match=name):
        tiny.generate("a", **{name: value})
    assert tiny.generate("a", regex="b").text == "b"
    assert capfd.readouterr() == ("", "")


def test_constraints_that_cannot_hold(tiny):
    with pytest.raises(framework.OptionError, match="together"):
        tiny.generate("a", regex="a", grammar=GRAMMAR)
    with pytest.raises(framework.OptionError, match="no token is left"):
        tiny.generate("a", regex="b", banned_tokens=tiny.tokenize("b"))
