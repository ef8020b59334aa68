"""Reads llama.cpp's grammar notation."""

import re

import attrs

from framework.generation.constraints.rules import Alternative, Range, Rules, Symbol, complement
from framework.generation.constraints.table import TokenTable
from framework.text._pieces import Grammar, Parser

_DEEPEST = 256
_LONGEST_TEXT = 1 << 32
_AS_GOOD_AS_ENDLESS = 1 << 16  # repetitions; llama.cpp drops a bound past 2,000

_SPACE = re.compile(r"(?:[ \t]+|#[^\r\n]*)*")
_SPACE_OR_LINES = re.compile(r"(?:[ \t\r\n]+|#[^\r\n]*)*")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_NUMBER = re.compile(r"[0-9]{1,20}")
_HEX_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})")
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {each: each for each in '\\"[]-'}
_TOKEN_TEXT = re.compile(r"<[^>]*>")
_REPEATS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}


@attrs.frozen
class Compiled:
    grammar: Grammar
    named_tokens: list[Range]  # these never match as text

    def parser(self, table: TokenTable) -> Parser:
        return Parser(table.trie, self.grammar, self.named_tokens, list(table.ends))


def compile_gbnf(source: str, table: TokenTable) -> Compiled:
    """Raises a ValueError that names the line and column."""
    reader = _Reader(source, table)
    try:
        reader.read()
    except OverflowError as error:
        raise reader.fault(str(error)) from None
    return Compiled(Grammar(reader.rules.alternatives, reader.rules.token_sets), reader.named_tokens)


class _Reader:
    def __init__(self, source: str, table: TokenTable) -> None:
        self.rules = Rules()
        self.named_tokens: list[Range] = []
        self._source = source
        self._table = table
        self._at = 0
        self._symbols = {"root": self.rules.declare()}
        self._first_uses: dict[str, int] = {}

    def read(self) -> None:
        defined = set()
        while self._skip(lines=True):
            name = self._match(_NAME, "a rule's name")
            self._skip(lines=False)
            self._expect("::=")
            self._skip(lines=True)
            self.rules.define(self._symbol(name), self._alternatives(depth=0))
            defined.add(name)
            if self._next not in ("", "\r", "\n"):
                raise self._unexpected("the end of the line")
        if "root" not in defined:
            raise ValueError("it has no rule named root")
        for name, place in self._first_uses.items():
            if name not in defined:
                raise self.fault(f"there is no rule named {name}", place)
        if (self.rules.shortest(self._symbols["root"]) or 0) > _LONGEST_TEXT:
            raise ValueError(f"the shortest text of root has over {_LONGEST_TEXT:,} characters")

    def fault(self, reason: str, place: int | None = None) -> ValueError:
        before = self._source[: self._at if place is None else place]
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        return ValueError(f"line {line}, column {column}: {reason}")

    def _alternatives(self, depth: int) -> list[Alternative]:
        if depth > _DEEPEST:
            raise self.fault(f"groups are nested over {_DEEPEST} deep")
        alternatives: list[list[Alternative]] = [[]]
        while True:
            items = alternatives[-1]
            if self._next in (*_REPEATS, "{"):
                if not items:
                    raise self.fault(f"there is nothing before {self._next} to repeat")
                items[-1] = self.rules.repeat(items[-1], *self._bounds())
            elif self._take("("):
                self._skip(lines=True)
                items.append([self.rules.choice(self._alternatives(depth + 1))])
                self._expect(")")
            elif (item := self._item()) is not None:
                items.append(item)
            elif self._take_bar():
                alternatives.append([])
            else:
                return [[symbol for item in items for symbol in item] for items in alternatives]
            self._skip(lines=depth > 0)

    def _take_bar(self) -> bool:
        """A bar may also begin the next line."""
        place = self._at
        if self._skip(lines=True) and self._take("|"):
            self._skip(lines=True)
            return True
        self._at = place
        return False

    def _item(self) -> Alternative | None:
        start = self._at
        if self._take('"'):
            codes = []
            while not self._take('"'):
                codes.append(self._character(start))
            return self.rules.text(codes)
        if self._take("["):
            inverted, ranges = self._take("^"), []
            while not self._take("]"):
                low = self._character(start)
                is_range = not self._source.startswith("-]", self._at) and self._take("-")
                ranges.append((low, self._character(start) if is_range else low))
            return [self.rules.characters(ranges, inverted)] if ranges else []
        if self._take("."):
            return [self.rules.characters([], inverted=True)]
        if self._next in ("<", "!"):
            return [self._tokens()]
        if name := _NAME.match(self._source, start):
            self._at = name.end()
            self._first_uses.setdefault(name[0], start)
            return [self._symbol(name[0])]
        return None

    def _character(self, opening: int) -> int:
        if not self._next:
            raise self.fault(f"this {self._source[opening]} is never closed", opening)
        if escape := _HEX_ESCAPE.match(self._source, self._at):
            self._at = escape.end()
            return int(escape[1][1:], 16)
        is_escaped = self._take("\\")
        character = _ESCAPES.get(self._next) if is_escaped else self._next
        if character is None:
            known = r"\xHH \uHHHH \UHHHHHHHH " + " ".join("\\" + each for each in _ESCAPES)
            raise self.fault(f"\\{self._next} is not one of the escapes {known}", self._at - 1)
        self._at += 1
        return ord(character)

    def _bounds(self) -> tuple[int, int | None]:
        start, sign = self._at, self._next
        self._at += 1
        if sign in _REPEATS:
            return _REPEATS[sign]
        self._skip(lines=True)
        most: int | None
        least = most = self._number()
        if self._skip(lines=True) and self._take(","):
            most = None if self._skip(lines=True) == "}" else self._number()
            self._skip(lines=True)
        self._expect("}")
        if most is not None and most < least:
            raise self.fault(f"at least {least} and at most {most} cannot both hold", start)
        return least, None if most is not None and most - least > _AS_GOOD_AS_ENDLESS else most

    def _tokens(self) -> Symbol:
        inverted, start = self._take("!"), self._at
        table = self._table
        ranges: list[Range] = []
        if self._take("<["):
            while not ranges or self._take(","):
                low = self._number()
                ranges.append((low, self._number() if self._take("-") else low))
                if ranges[-1][1] < low or low >= table.size:
                    raise self.fault(f"token ids must rise, from 0 to {table.size - 1}", start)
            self._expect("]>")
        else:
            text = self._match(_TOKEN_TEXT, "a token such as <think> or <[42]>")
            token = table.tokenizer.token_id(text)
            if token is None or token >= table.size:
                raise self.fault(f"{text[:50]} is not one token of this model", start)
            ranges.append((token, token))
        last = min(table.size, len(table.tokenizer)) - 1
        ranges = [(low, min(high, table.size - 1)) for low, high in ranges]
        self.named_tokens += ranges
        if inverted:
            ranges = complement([*ranges, *((end, end) for end in table.ends)], last)
        return self.rules.tokens(ranges)

    def _symbol(self, name: str) -> Symbol:
        if name not in self._symbols:
            self._symbols[name] = self.rules.declare()
        return self._symbols[name]

    @property
    def _next(self) -> str:
        return self._source[self._at : self._at + 1]

    def _skip(self, lines: bool) -> str:
        """The character after white space and comments."""
        self._match(_SPACE_OR_LINES if lines else _SPACE, "")
        return self._next

    def _take(self, text: str) -> bool:
        found = self._source.startswith(text, self._at)
        self._at += len(text) if found else 0
        return found

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise self._unexpected(text)

    def _number(self) -> int:
        return int(self._match(_NUMBER, "a number"))

    def _match(self, pattern: re.Pattern[str], expected: str) -> str:
        if not (found := pattern.match(self._source, self._at)):
            raise self._unexpected(expected)
        self._at = found.end()
        return found[0]

    def _unexpected(self, expected: str) -> ValueError:
        rest = self._source[self._at : self._at + 20].split("\n")[0]
        return self.fault(f"expected {expected}, found {repr(rest) if rest else 'the end of the line'}")
