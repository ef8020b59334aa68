"""Builds a context-free grammar over bytes and tokens, in the form that the native parser takes."""

import collections
import heapq
from collections.abc import Iterable, Iterator

Symbol = tuple[int, int, int]  # a kind, with a range of bytes or an index
Alternative = list[Symbol]
Range = tuple[int, int]  # inclusive

LAST_CHARACTER = 0x10FFFF
MOST_SYMBOLS = 1 << 20

_BYTES, _RULE, _TOKENS = 1, 2, 3
_SURROGATES = (0xD800, 0xDFFF)
_LENGTH_EDGES = (0x7F, 0x7FF, 0xFFFF)  # the last characters of one, two and three bytes


def complement(ranges: Iterable[Range], last: int) -> list[Range]:
    """The numbers from 0 to `last` that are in none of the ranges."""
    gaps, start = [], 0
    for low, high in sorted(ranges):
        if low <= high:
            gaps.append((start, min(low - 1, last)))
            start = max(start, high + 1)
    return [(low, high) for low, high in [*gaps, (start, last)] if low <= high]


def _utf8(low: int, high: int) -> Iterator[Alternative]:
    """Cuts a range of characters until each byte of their encoding has a range of its own."""
    cuts = [edge for edge in _LENGTH_EDGES if low <= edge < high]
    for bits in 6, 12, 18:
        tail = (1 << bits) - 1
        if high > 0x7F and low >> bits != high >> bits:
            cuts += [low | tail] if low & tail else [(high & ~tail) - 1] if ~high & tail else []
    if cuts:
        yield from _utf8(low, cuts[0])
        yield from _utf8(cuts[0] + 1, high)
    else:
        yield [(_BYTES, *pair) for pair in zip(chr(low).encode(), chr(high).encode(), strict=True)]


class Rules:
    def __init__(self) -> None:
        self.alternatives: list[list[Alternative]] = []  # by rule
        self.token_sets: list[list[Range]] = []
        self._size = 0

    def declare(self) -> Symbol:
        self.alternatives.append([])
        return _RULE, len(self.alternatives) - 1, 0

    def define(self, rule: Symbol, alternatives: list[Alternative]) -> Symbol:
        self._count(sum(map(len, alternatives)) + len(alternatives))
        self.alternatives[rule[1]] = alternatives
        return rule

    def choice(self, alternatives: list[Alternative]) -> Symbol:
        if len(alternatives) == 1 and len(alternatives[0]) == 1:
            return alternatives[0][0]
        return self.define(self.declare(), alternatives)

    def characters(self, ranges: Iterable[Range], inverted: bool = False) -> Symbol:
        excluded = list(ranges) if inverted else complement(ranges, LAST_CHARACTER)
        included = complement([*excluded, _SURROGATES], LAST_CHARACTER)
        return self.choice([alternative for each in included for alternative in _utf8(*each)])

    def text(self, codes: Iterable[int]) -> Alternative:
        return [(_BYTES, code, code) if code < 0x80 else self.characters([(code, code)]) for code in codes]

    def tokens(self, ranges: list[Range]) -> Symbol:
        self.token_sets.append(ranges)
        return _TOKENS, len(self.token_sets) - 1, 0

    def repeat(self, body: Alternative, least: int, most: int | None) -> Alternative:
        self._count(least)
        item, rest = self.choice([body]), []
        if most is None:
            loop = self.declare()
            rest = [self.define(loop, [[item, loop], []])]
        for _ in range(least, most or 0):
            rest = [self.choice([[item, *rest], []])]
        return [item] * least + rest

    def shortest(self, rule: Symbol) -> int | None:
        """The length of the rule's shortest text, capped at 2**63, or None if none ever ends."""
        bodies = [(index, body) for index, each in enumerate(self.alternatives) for body in each]
        users = collections.defaultdict(list)
        lengths, unknown = [0] * len(bodies), [0] * len(bodies)
        for number, (_, body) in enumerate(bodies):
            for kind, index, _ in body:
                if kind == _RULE:
                    users[index].append(number)
                    unknown[number] += 1
            lengths[number] = len(body) - unknown[number]
        ready = sorted(
            (lengths[number], index) for number, (index, _) in enumerate(bodies) if not unknown[number]
        )
        while ready:
            length, index = heapq.heappop(ready)
            if index == rule[1]:
                return length
            for number in users.pop(index, ()):
                lengths[number] = min(lengths[number] + length, 1 << 63)
                unknown[number] -= 1
                if not unknown[number]:
                    heapq.heappush(ready, (lengths[number], bodies[number][0]))
        return None

    def _count(self, symbols: int) -> None:
        self._size += symbols
        if self._size > MOST_SYMBOLS:
            raise OverflowError(f"with its repetitions written out, it has over {MOST_SYMBOLS:,} symbols")
