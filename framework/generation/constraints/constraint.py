"""Follows one text through a constraint, by every way that is still open."""

import functools
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from framework.errors import OptionError
from framework.generation.constraints import parts
from framework.generation.constraints.followers import Follower
from framework.generation.constraints.graph import Fork, Free, Node, Stretch, lay_out
from framework.generation.constraints.table import Mask, TokenTable

_KINDS = {"json_schema": parts.Json, "regex": parts.Regex, "grammar": parts.Gbnf}


class Options(Protocol):
    @property
    def constraints(self) -> list[str]: ...


def requested(options: Options) -> parts.Part:
    """The one constraint among the options."""
    name, *others = options.constraints
    if others:
        raise OptionError(f"{name} and {others[0]} cannot be used together; give one of them")
    value = getattr(options, name)
    return value if isinstance(value, parts.Part) else _KINDS[name](value)


class _Ways:
    """The places in a constraint that one text has led to."""

    def __init__(self, table: TokenTable, nodes: Iterable[Node] = ()) -> None:
        self.stretches: list[tuple[Stretch, Follower]] = []
        self.free: dict[tuple[Free, bytes], None] = {}  # with each one's tail
        self.may_end = False
        self._table = table
        self._enter(list(nodes))

    def __bool__(self) -> bool:
        return bool(self.stretches or self.free or self.may_end)

    def push(self, token: int) -> None:
        reached: list[Node] = []
        stretches, self.stretches = self.stretches, []
        for stretch, follower in stretches:
            if follower.push(token):
                self._keep(stretch, follower, reached)
        free, self.free, self.may_end = self.free, {}, False
        for node, tail in free:
            found = node.marks.read(tail, token)
            if isinstance(found, bytes):
                self.free[node, found] = None
            elif found[1]:
                ways = _Ways(self._table, [node.after[found[0]]]).after_bytes(found[1])
                self.stretches += ways.stretches
                self.free |= ways.free
                self.may_end |= ways.may_end
            else:
                reached.append(node.after[found[0]])
        if reached:
            self._enter(reached)

    def after_bytes(self, text: bytes) -> "_Ways":
        for byte in text:
            if not self or byte not in self._table.byte_tokens:
                return _Ways(self._table)
            self.push(self._table.byte_tokens[byte])
        return self

    def _enter(self, pending: list[Node]) -> None:
        seen = set()
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if node is None:
                self.may_end = True
            elif isinstance(node, Fork):
                pending += node.ways
            elif isinstance(node, Free):
                self.free[node, b""] = None
            else:
                self._keep(node, node.follower(), pending)

    def _keep(self, stretch: Stretch, follower: Follower, reached: list[Node]) -> None:
        if follower.is_satisfied():
            reached.append(stretch.next)
        if not follower.is_complete():
            self.stretches.append((stretch, follower))


class Constraint:
    def __init__(self, table: TokenTable, part: parts.Part) -> None:
        self._table = table
        self._ways = _Ways(table, [lay_out(table, part)])
        self._free_masks: dict[tuple[Free, bytes, bool], Mask | None] = {}
        self._taken: dict[tuple[Node, bytes], bool] = {}

    def allowed(self) -> Mask | None:
        """A bit for each token that may come next, or None if any may. It is valid until `push`."""
        ways, masks = self._ways, []
        for node, tail in ways.free:
            key = node, tail, ways.may_end
            if key not in self._free_masks:
                self._free_masks[key] = self._free_mask(*key)
            if (mask := self._free_masks[key]) is None:
                return None
            masks.append(mask)
        masks += [follower.allowed() for _, follower in ways.stretches]
        if ways.may_end:
            masks.append(self._table.end_mask)
        return functools.reduce(np.bitwise_or, masks) if masks else self._table.mask()

    def forced(self) -> list[int]:
        """The usual tokens for the text that has to come next."""
        ways = self._ways
        return (
            ways.stretches[0][1].forced()
            if len(ways.stretches) == 1 and not (ways.free or ways.may_end)
            else []
        )

    def push(self, token: int) -> bool:
        """Whether the text is now complete: nothing more could follow."""
        ways = self._ways
        ways.push(token)
        return not ways.stretches and not ways.free

    @property
    def is_satisfied(self) -> bool:
        return self._ways.may_end

    def _free_mask(self, node: Free, tail: bytes, may_end: bool) -> Mask | None:
        overrunning = node.marks.overrunning(tail).items()
        banned = {token for token, (mark, rest) in overrunning if not self._takes(node.after[mark], rest)}
        if not may_end:
            ends = self._table.ends
            banned |= ends - {end for end in ends & node.marks.tokens if self._may_end_at(node.after[end])}
        return ~self._table.mask(banned) if banned else None

    def _may_end_at(self, node: Node) -> bool:
        return _Ways(self._table, [node]).may_end

    def _takes(self, node: Node, text: bytes) -> bool:
        if (node, text) not in self._taken:
            self._taken[node, text] = bool(_Ways(self._table, [node]).after_bytes(text))
        return self._taken[node, text]
