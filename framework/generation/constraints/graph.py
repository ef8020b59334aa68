"""Lays the parts of a constraint out as stretches, each with the ways on from it."""

import functools
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from framework.errors import OptionError
from framework.generation.constraints import lark, parts
from framework.generation.constraints.compiling import Source
from framework.generation.constraints.followers import (
    Follower,
    GbnfFollower,
    LarkGrammar,
    TokenFollower,
    refusal,
)
from framework.generation.constraints.gbnf import compile_gbnf
from framework.generation.constraints.isolation import compile_ahead, compile_all
from framework.generation.constraints.marks import Marks
from framework.generation.constraints.parts import Mark, Part
from framework.generation.constraints.table import TokenTable

LONGEST_CONSTRAINT = 1 << 18  # characters
_MOST_PREPARED = 8 * LONGEST_CONSTRAINT

logger = logging.getLogger(__name__)


@attrs.define(eq=False)
class Fork:
    ways: list["Node"] = attrs.field(factory=list)


@attrs.define(eq=False)
class Stretch:
    follower: Callable[[], Follower]
    next: "Node"


@attrs.define(eq=False)
class Free:
    marks: Marks
    after: dict[Mark, "Node"]


Node = Fork | Stretch | Free | None  # None is the end of the text


def lay_out(table: TokenTable, part: Part) -> Node:
    """Raises an OptionError that names the part which cannot be used."""
    return _Layout(table, part).node(part, None)


def prepare(schemas: Iterable[parts.Json]) -> None:
    """Does now what is slow in laying them out. It refuses none."""
    sources, size = [], 0
    for each in schemas:
        try:
            sources.append(_source(each))
            size += len(sources[-1].text)
        except OptionError:
            size += LONGEST_CONSTRAINT
        if size > _MOST_PREPARED:
            break
    compile_ahead(sources)


def _source(leaf: parts.Json | parts.Regex) -> Source:
    if isinstance(leaf, parts.Json):
        return Source("json_schema", _text(leaf), leaf.strict)
    return Source("regex", _text(leaf))


def _text(part: parts.Json | parts.Regex | parts.Gbnf) -> str:
    given: Any = (
        part.schema
        if isinstance(part, parts.Json)
        else part.pattern
        if isinstance(part, parts.Regex)
        else part.grammar
    )
    try:
        if parts.is_type(given):
            from framework.generation.constraints.typed import schema_of

            given = schema_of(given)
        text = given.removeprefix("\ufeff") if isinstance(given, str) else json.dumps(dict(given))
    except (ValueError, TypeError, RecursionError) as error:
        raise refusal(part.name, error) from None
    if len(text) > LONGEST_CONSTRAINT:
        raise refusal(part.name, f"it has {len(text):,} characters, and the limit is {LONGEST_CONSTRAINT:,}")
    return text


def _leaves(part: Part) -> Iterator[parts.Json | parts.Regex]:
    if isinstance(part, parts.Json | parts.Regex):
        yield part
    for inner in lark.inner_parts(part):
        yield from _leaves(inner)


def _flattened(part: Part) -> list[Part]:
    if isinstance(part, parts.Sequence):
        return [each for inner in part.parts for each in _flattened(inner)]
    return [] if part == parts.Text("") else [part]


def _opens_freely(part: Part) -> bool:
    """Free text at the start is followed here, which costs far less than llguidance's masks."""
    inner = lark.inner_parts(part)
    firsts = inner[:1] if isinstance(part, parts.Sequence) else inner
    return isinstance(part, parts.Until) or any(map(_opens_freely, firsts))


class _Layout:
    def __init__(self, table: TokenTable, whole: Part) -> None:
        self._table = table
        leaves = list(_leaves(whole))
        sources = [*map(_source, leaves)]
        results = compile_all(sources)
        self._expressions: dict[int, str] = {}  # by the part's identity, as a schema has no hash
        for leaf, source in zip(leaves, sources, strict=True):
            self._expressions[id(leaf)], error, omissions = results[source]
            if error:
                raise refusal(leaf.name, error)
            if omissions:
                logger.info("%s is followed without: %s", leaf.name, omissions)

    def node(self, part: Part, after: Node) -> Node:
        match part:
            case parts.Token(token):
                return Stretch(functools.partial(TokenFollower, self._table, self._checked(token)), after)
            case parts.Gbnf(name=name):
                text = _text(part)
                try:
                    compiled = compile_gbnf(text, self._table)
                except (ValueError, RecursionError) as error:
                    raise refusal(name, error) from None
                return Stretch(functools.partial(GbnfFollower, self._table, compiled, name), after)
            case parts.Until(marks):
                return Free(self._marks(list(marks)), dict.fromkeys(marks, after))
            case parts.Choice(choices):
                return Fork([self.node(choice, after) for choice in choices])
            case parts.Sequence():
                return self._sequence(_flattened(part), after)
            case parts.Repeat(least=least, most=most) if least < 0 or (most is not None and most < least):
                raise OptionError(f"a part cannot be repeated at least {least} and at most {most} times")
            case parts.Repeat() if not lark.can_join(part) or _opens_freely(part):
                return self._repeat(part, after)
        return self._joined(part, after)

    def _sequence(self, members: list[Part], after: Node) -> Node:
        runs: list[list[Part]] = []
        for each in members:
            if runs and lark.can_join(each) and lark.can_join(runs[-1][0]) and not _opens_freely(runs[-1][0]):
                runs[-1].append(each)
            else:
                runs.append([each])
        for run in reversed(runs):
            after = self.node(run[0], after) if len(run) == 1 else self._joined(parts.Sequence(*run), after)
        return after

    def _repeat(self, part: parts.Repeat, after: Node) -> Node:
        rest = after
        if part.most is None:
            rest = Fork([after])
            rest.ways.append(self.node(part.part, rest))
        for _ in range(part.least, part.most or 0):
            rest = Fork([after, self.node(part.part, rest)])
        for _ in range(part.least):
            rest = self.node(part.part, rest)
        return rest

    def _joined(self, part: Part, after: Node) -> Stretch:
        grammar = lark.as_lark(part, lambda leaf: self._expressions[id(leaf)])
        name = " or ".join(dict.fromkeys(leaf.name for leaf in _leaves(part))) or "the reply's form"
        return Stretch(LarkGrammar(self._table, grammar, name).follower, after)

    def _marks(self, marks: list[Mark]) -> Marks:
        if "" in marks:
            raise OptionError("a mark cannot be empty")
        return Marks(self._table, [mark if isinstance(mark, str) else self._checked(mark) for mark in marks])

    def _checked(self, token: int) -> int:
        if not 0 <= token < self._table.size:
            raise OptionError(f"token id {token} is out of range: ids run from 0 to {self._table.size - 1}")
        return token
