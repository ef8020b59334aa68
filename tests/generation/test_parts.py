"""Constraints that are composed of parts."""

import random
import re

import pytest
from support.constraints import CALL, CLOSE, END, OPEN, THINK, WORDS, accepts, after, allowed, table, word

import framework
from framework.generation.constraints.parts import (
    Choice,
    Gbnf,
    Json,
    Regex,
    Repeat,
    Sequence,
    Text,
    Token,
    Until,
)

ARGUMENTS = Json(
    {
        "type": "object",
        "properties": {"n": {"type": "integer"}},
        "required": ["n"],
        "additionalProperties": False,
    }
)
TAGGED = Sequence(Until("<tool>"), ARGUMENTS, Text("</tool>"))


@pytest.mark.parametrize("answer", [ARGUMENTS, Regex(r'\{"n": \d\}'), Gbnf(r'root ::= "{\"n\": " [0-9] "}"')])
@pytest.mark.parametrize(("mark", "written"), [(CLOSE, CLOSE), ("</think>", "<</think>"), ("<think>", THINK)])
def test_an_answer_after_reasoning(answer, mark, written):
    part = Sequence(Until(mark), Regex(r"\n{0,2}"), answer)
    assert accepts(part, "{no", OPEN, 0xFF, written, '\n{"n": 1}')
    assert not accepts(part, '{"n": 1}')
    assert not after(part, written, "x")
    assert allowed(after(part, "hm")) >= set(range(256))
    assert after(part, written, '{"n": 1').push(ord("}"))


def test_tokens_reach_across_parts():
    assert accepts(TAGGED, word("<to"), "ol", word('>{"'), 'n": 1', word("}</"), "tool>")
    assert accepts(TAGGED, word("<tool>{"), '"n": 1}</tool>')
    assert set(range(table().size)) - table().ends - allowed(after(TAGGED)) == {word("<tool>!")}
    assert after(TAGGED, "<too", word(">x")) and not after(TAGGED, "<tool", word(">x"))
    assert accepts(Sequence(Text("f "), ARGUMENTS), "f", word(" {"), '"n": 1}')


def test_a_call_or_an_answer():
    calls = [Sequence(Text(f'{{"{name}": '), ARGUMENTS, Text("}")) for name in ("get", "get_all")]
    part = Choice(Repeat(Sequence(Token(OPEN), Choice(*calls), Token(CLOSE)), 1, 2), ARGUMENTS, *calls)
    call = OPEN, '{"get_all": {"n": 1}}', CLOSE
    assert accepts(part, '{"n": 1}') and accepts(part, '{"get": {"n": 1}}')
    assert [accepts(part, *call * count) for count in range(4)] == [False, True, True, False]


def test_arguments_as_markup():
    city = Sequence(Text("<city>"), Until("</city>"))
    part = Sequence(
        Text("<f>"), Repeat(city, 0, 1), Text("<days>"), Json({"type": "integer"}), Text("</days>")
    )
    assert accepts(part, "<f><city", word(">x"), '"<\n</city><days>12</days>')
    assert accepts(part, "<f><days>1</days>")
    assert not after(part, "<f><city></city></")


def test_a_token_that_ends_the_text_comes_last():
    assert allowed(after(Sequence(ARGUMENTS, Token(CALL)), '{"n": 1}')) == {CALL}
    assert allowed(after(Until(CALL))) & {END, CALL} == {CALL}


def random_part(generator, depth):
    """With the same as a regular expression."""
    kind = generator.choice(["text", "regex", "gbnf", *["sequence", "choice", "repeat"] * depth])
    if kind == "text":
        text = "".join(generator.choices("abé", k=generator.randrange(3)))
        return Text(text), text
    if kind in ("regex", "gbnf"):
        pattern = generator.choice(["[ab]+", "[a]*", "[bé]?"])
        return Regex(pattern) if kind == "regex" else Gbnf(f"root ::= {pattern}"), pattern
    (first, left), (second, right) = (random_part(generator, depth - 1) for _ in range(2))
    if kind == "repeat":
        least, most = generator.choice([(0, None), (1, None), (0, 1), (2, 3), (0, 0)])
        return Repeat(first, least, most), f"(?:{left}){{{least},{'' if most is None else most}}}"
    if kind == "choice":
        return Choice(first, second), f"(?:{left}|{right})"
    return Sequence(first, second), left + right


@pytest.mark.parametrize("seed", range(60))
def test_random_compositions(seed):
    generator = random.Random(seed)
    part, pattern = random_part(generator, 3)
    for _ in range(25):
        text = "".join(generator.choices("aabé", k=generator.randrange(5)))
        assert accepts(part, text) == bool(re.fullmatch(pattern, text)), (part, text)


def test_marks_are_found_at_every_split():
    generator, words = random.Random(0), [each for each in WORDS if set(each) <= set("abé")]
    part = Sequence(Until("aab", "éé"), Regex("b*"))
    for _ in range(300):
        pieces = generator.choices([*words, *"abé" * 9], k=generator.randrange(1, 5))
        mark = re.search("aab|éé", text := "".join(pieces))
        tokens = [word(piece) if len(piece) > 1 else piece for piece in pieces]
        assert accepts(part, *tokens) == bool(mark and not text[mark.end() :].strip("b")), pieces


@pytest.mark.parametrize("part", [Token(10**6), Until(""), Until(-1), Repeat(Text("a"), 2, 1)])
def test_a_bad_part(part):
    with pytest.raises(framework.OptionError):
        after(part)
