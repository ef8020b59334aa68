import itertools
import random
import re

import pytest
from support.constraints import CALL, CLOSE, END, OPEN, THINK, accepts, after, allowed, table, word

import framework
from framework.generation.constraints.parts import Gbnf

SUMS = 'root ::= (sum "\\n")+\nsum ::= term ("+" term)*\nterm ::= [0-9]+ gap | "(" sum ")"\ngap ::= [ \\n]*'


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (SUMS, ["1\n", "1 +(2\n)\n3\n\n"], ["1", "(1\n"]),
        ('root ::= "(" root ")" | [a-z]+ "s"', ["(cats)", "ss"], ["(cat)", "s"]),
        (r"root ::= [a\-z]+", ["a-z"], ["b"]),
        (r"root ::= [-a] [a-] [\]\[] [a^]", ["--]^", "aa[a"], ["ab]a"]),
        (r"root ::= [a&&b~~]+ [[:alpha:]", ["a&~b:"], ["ab"]),
        (r'root ::= "\[\]\-\"\\\t\r\n\x41\xe9\u20ac\U0001F600#"', ['[]-"\\\t\r\nAé€😀#'], []),
        ('root ::= "a\tb\nc" . .', ["a\tb\nc\n😀"], ["a\tb\nc😀"]),
        ("root ::= [^a-cé]+", ["d\n€😀è"], ["é", "b"]),
        ('root ::= "a" [] ""', ["a"], [""]),
        ('root ::= [z-a] | "\\ud800" | "b"', ["b"], ["a", "z"]),
        (
            'root ::= 1-A 1-a start\n1-A ::= "x"\n1-a ::= "y"\nstart ::= "old"\nstart ::= "z"',
            ["xyz"],
            ["xyold"],
        ),
        (
            'root ::= "ab"{2} "c"{1,} "d"{ 0 , 2 } "e"{0}',
            ["ababc", "ababccdd"],
            ["abbc", "ababcddd", "ababce"],
        ),
        ('root ::= "a"{2}{2} "b"+?', ["aaaa", "aaaabb"], ["aa"]),
        ('root ::= | "a" |\n "b" # why\r\n\n# more\n', ["", "a", "b"], ["ab"]),
        ('root ::=\n ( "a" # one\n "b"\n | )\n | under_score\nunder_score ::= "c"', ["ab", "", "c"], ["a"]),
        ('root ::= root "a" | other\nother ::= root "b" | "c"', ["c", "cabba"], ["a", ""]),
        ('root ::= ("a"* "b"?)* "c"', ["abbac", "c"], ["ab"]),
        ('root ::= "a"{0,3000}', ["a" * 3000], ["a" * 3001]),
    ],
)
def test_meaning(grammar, good, bad):
    assert [text for text in good + bad if accepts(Gbnf(grammar), text)] == good


def test_token_references():
    thinking = Gbnf('root ::= <open> !<close>* <close> "a"')
    assert accepts(thinking, OPEN, "x", OPEN, 0xFF, word("ab"), CLOSE, "a")
    assert not accepts(thinking, "<open>", CLOSE, "a")
    assert not {END, CALL} & allowed(after(thinking, OPEN))
    assert allowed(after(Gbnf("root ::= <[1,5-7]>"))) == {1, 5, 6, 7}
    assert accepts(Gbnf("root ::= .*"), THINK)
    assert not accepts(Gbnf('root ::= .* <think> "x"'), THINK, THINK, "x")
    mixed = Gbnf('root ::= "a" (!<[7]> | "bé")')
    assert accepts(mixed, word("abé")) and accepts(mixed, "a", word("bb")) and accepts(mixed, "abé")
    assert not accepts(mixed, word("abb"))
    assert allowed(after(Gbnf('root ::= <|call|> "a" | "a" <|call|>'))) == {ord("a")}
    assert allowed(after(Gbnf('root ::= "a" <|call|>'), "a")) == {CALL}


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('root ::= a\na ::= "x" b', "line 2, column 11: there is no rule named b"),
        ('root ::= "a\n', 'line 1, column 10: this " is never closed'),
        (r'root ::= "\q"', r"column 11: \q is not one of the escapes"),
        ('root ::= ("a"', "column 14: expected )"),
        ("root ::= *", "nothing before *"),
        ('root ::= "a"{3,2}', "column 13: at least 3"),
        ('root ::= "a"{,2}', "expected a number"),
        ('root ::= "a"\n  "b"', "line 2, column 3: expected a rule's name"),
        ("root ::= <nothing>", "<nothing> is not one token"),
        ("root ::= <[99999999999]>", "token ids"),
        ('root ::= "a"{99999999999}', "symbols"),
        ('start ::= "a"', "no rule named root"),
    ],
)
def test_errors_name_the_place(grammar, message):
    with pytest.raises(framework.OptionError, match=re.escape(message)):
        after(Gbnf(grammar))


def test_classes_hold_exactly_their_characters():
    generator = random.Random(0)
    edges = [1, 0x7F, 0x80, 0x7FF, 0x800, 0xFFF, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x3FFFF, 0x10FFFF]
    for _ in range(60):
        low, high = sorted(generator.choice([*edges, *generator.sample(range(0x20000), 9)]) for _ in range(2))
        near = {
            code + step for code in (low, high, *edges, generator.randint(low, high)) for step in (-1, 0, 1)
        }
        for sign in "", "^":
            grammar = Gbnf(f"root ::= [{sign}\\U{low:08x}-\\U{high:08x}]")
            for code in near - {*range(0xD800, 0xE000), 0x110000}:
                assert accepts(grammar, chr(code)) == ((low <= code <= high) != bool(sign))


def test_long_chains_and_deep_nesting():
    chain = "root ::= r0\nr9000 ::= [b]\n" + "".join(f"r{n} ::= r{n + 1} [a]?\n" for n in range(9000))
    assert accepts(Gbnf(chain), "ba")
    assert accepts(Gbnf('root ::= "(" root ")" | "x"'), "(" * 3000, "x", ")" * 3000)
    assert accepts(Gbnf('root ::= root root | "a"'), "a" * 100)


LONGEST = 5


def random_expression(generator, depth):
    """As GBNF, and as a function from each rule's short texts to its own."""
    kind = generator.choice(["text", "class", "rule", *["sequence", "choice", "repeat"] * depth])
    if kind == "text":
        text = "".join(generator.choices("abé", k=generator.randrange(3)))
        return f'"{text}"', lambda _: {text}
    if kind == "class":
        source, letters = generator.choice([("[a-b]", "ab"), ("[^a]", "bé"), (".", "abé")])
        return source, lambda _: set(letters)
    if kind == "rule":
        name = generator.choice(["root", "x", "y"])
        return name, lambda rules: rules[name]
    (left, first), (right, second) = (random_expression(generator, depth - 1) for _ in range(2))
    if kind == "choice":
        return f"({left} | {right})", lambda rules: first(rules) | second(rules)
    if kind == "sequence":
        return f"({left} {right})", lambda rules: joined(first(rules), second(rules))
    sign, least, most = generator.choice(
        [("*", 0, 6), ("+", 1, 6), ("?", 0, 1), ("{2}", 2, 2), ("{1,3}", 1, 3)]
    )

    def repeated(rules):
        powers = itertools.accumulate([first(rules)] * most, joined, initial={""})
        return set().union(*list(powers)[least:])

    return left + sign, repeated


def joined(lefts, rights):
    return {left + right for left in lefts for right in rights if len(left) + len(right) <= LONGEST}


@pytest.mark.parametrize("seed", range(60))
def test_random_grammars_against_their_enumerated_texts(seed):
    generator = random.Random(seed)
    rules = {name: random_expression(generator, 3) for name in ("root", "x", "y")}
    texts = {name: set() for name in rules}
    while (grown := {name: meaning(texts) for name, (_, meaning) in rules.items()}) != texts:
        texts = grown
    grammar = Gbnf("\n".join(f"{name} ::= {source}" for name, (source, _) in rules.items()))
    every = [
        "".join(letters) for size in range(LONGEST + 1) for letters in itertools.product("abé", repeat=size)
    ]
    for text in [*sorted(texts["root"])[:15], *generator.sample(every, 25)]:
        assert accepts(grammar, text) == (text in texts["root"]), (grammar, text)
        # A token of several characters is allowed exactly where its bytes are, one by one.
        if len(text) >= 2 and (constraint := after(grammar, text[:-2])):
            twins = {token for token, piece in enumerate(table().pieces) if piece == text[-2:].encode()}
            assert twins & allowed(constraint) == (twins if after(grammar, text) else set())


@pytest.mark.parametrize("body", ["[^x]{0,20}", "[^é]*", '[^"]*', '.{17} "b"', "[^a] .*", ". [^é] .*"])
def test_masks_where_nearly_any_text_fits(body):
    grammar = Gbnf(f"root ::= {body}")
    for text in "", "b" * 3, "b" * 16, "b" * 17:
        fitting = {
            token for token, piece in enumerate(table().pieces) if piece and after(grammar, text, *piece)
        }
        assert allowed(after(grammar, text)) - {END, CALL} == fitting
