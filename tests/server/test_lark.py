"""A custom tool's grammar as a regular expression, against llguidance's own reading of the grammar."""

import random
import re

import llguidance
import pytest

from framework.server.apis.openai.responses.lark import as_regex

# Each with the pieces that its texts are drawn from.
GRAMMARS = {
    "lines": (
        'start: "<" LF part+ ">" LF?\n\npart: "+" /(.+)/ LF -> line  // added\n  | "@" [name] LF\n'
        "name: /a\\/b/\n%import common.LF",
        ["<\n", ">", "\n", "+a\n", "@\n", "@a/b\n", "+"],
    ),
    "ignored": (
        '?start: NAME ("=" value)?\nvalue: INT | "no"i\nNAME: "a".."c" "_"?\n%ignore " "\n%import common.INT',
        ["a", "b_", " =", "= ", "1", "No", "_"],
    ),
    "counts": ('start: "(*"{1,2} ("\\"" | "\\x41")~2..3 "\\\\"*', ["(*", '"', "A", "\\"]),
}


@pytest.mark.parametrize(("grammar", "pieces"), GRAMMARS.values(), ids=GRAMMARS)
def test_the_same_texts_fit(grammar, pieces):
    rng, regex, tokenizer = random.Random(0), re.compile(as_regex(grammar)), llguidance.LLTokenizer("byte")
    fresh, fitting = llguidance.LLMatcher(tokenizer, grammar, log_level=0), set()
    for _ in range(1500):
        text = pieces[0] + "".join(rng.choices(pieces, k=rng.randrange(5)))
        matcher = fresh.deep_copy()
        fits = matcher.consume_tokens([*text.encode()]) and matcher.is_accepting()
        assert bool(regex.fullmatch(text)) == fits, text
        fitting |= {text} if fits else set()
    assert len(fitting) > 5


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ('start: a\na: "(" a ")" | "x"', "'a' refers to itself"),
        ("start: other", "does not define 'other'"),
        ("", "does not define 'start'"),
        ('start: "a") ("b"', "brackets"),
        ('start: "\\q"', "string that cannot be read"),
        ('start: "a"\nstart: "b"', "cannot be read"),
        ("start: %json {}", "cannot be read"),
        (
            "start: a0\n" + "".join(f"a{at}: a{at + 1} a{at + 1}\n" for at in range(60)) + 'a60: "x"',
            "comes to",
        ),
        ("start: a0\n" + "".join(f"a{at}: a{at + 1}\n" for at in range(2000)), "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_enforced_is_refused(grammar, cause):
    with pytest.raises(ValueError, match=cause):
        as_regex(grammar)
