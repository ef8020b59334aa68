"""Each of these follows a text through one stretch of a constraint."""

from typing import Protocol

import llguidance

from framework.errors import OptionError
from framework.generation.constraints.compiling import LIMITS, explained
from framework.generation.constraints.gbnf import Compiled
from framework.generation.constraints.table import Mask, TokenTable

_MOST_FORCED = 128  # bytes


def refusal(name: str, reason: object) -> OptionError:
    return OptionError(f"{name} cannot be used: {reason}")


class Follower(Protocol):
    def allowed(self) -> Mask:
        """The tokens that continue the stretch. The caller may not change or keep the result."""

    def push(self, token: int) -> bool:
        """Whether the token continues the stretch. If not, the follower is of no more use."""

    def forced(self) -> list[int]: ...

    def is_satisfied(self) -> bool: ...

    def is_complete(self) -> bool:
        """Whether nothing more could follow."""


class TokenFollower:
    def __init__(self, table: TokenTable, token: int) -> None:
        self._table = table
        self._token = token
        self._has_come = False

    def allowed(self) -> Mask:
        return self._table.mask([self._token])

    def forced(self) -> list[int]:
        return [self._token]

    def push(self, token: int) -> bool:
        self._has_come = token == self._token
        return self._has_come

    def is_satisfied(self) -> bool:
        return self._has_come

    def is_complete(self) -> bool:
        return self._has_come


class GbnfFollower:
    def __init__(self, table: TokenTable, compiled: Compiled, name: str) -> None:
        self._table = table
        self._parser = compiled.parser(table)
        self._bits = table.mask()
        self._name = name
        self.is_satisfied = self._parser.is_satisfied
        self.is_complete = self._parser.is_complete

    def allowed(self) -> Mask:
        try:
            self._parser.fill_mask(self._bits)
        except RuntimeError as error:
            raise refusal(self._name, error) from None
        return self._bits

    def forced(self) -> list[int]:
        try:
            return self._table.spelling(self._parser.forced(_MOST_FORCED))
        except RuntimeError:  # too ambiguous to look ahead in
            return []

    def push(self, token: int) -> bool:
        try:
            return self._parser.push(token)
        except RuntimeError as error:
            raise refusal(self._name, error) from None


class LarkGrammar:
    """Compiles when it is first followed, since a reply reaches few of its tools."""

    def __init__(self, table: TokenTable, lark: str, name: str) -> None:
        self._table = table
        self._lark = lark
        self._name = name
        self._fresh: llguidance.LLMatcher | None = None

    def follower(self) -> "LarkFollower":
        if self._fresh is None:
            self._fresh = llguidance.LLMatcher(
                self._table.for_llguidance, self._lark, log_level=0, limits=LIMITS
            )
        return LarkFollower(self._table, self._fresh.deep_copy(), self._name)


class LarkFollower:
    def __init__(self, table: TokenTable, matcher: llguidance.LLMatcher, name: str) -> None:
        self._table = table
        self._matcher = matcher
        self._name = name
        self._bits = table.mask()
        self._address = self._bits.ctypes.data
        self._is_current = False  # whether the mask is for the next token
        self.is_satisfied = matcher.is_accepting
        self.is_complete = matcher.is_stopped
        self._check()

    def allowed(self) -> Mask:
        self._matcher.unsafe_compute_mask_ptr(self._address, self._bits.nbytes)
        self._check()
        self._is_current = True
        return self._bits

    def forced(self) -> list[int]:
        # On a copy, since the matcher would hold its text to them from then on.
        return self._table.spelling(self._matcher.deep_copy().compute_ff_bytes()[:_MOST_FORCED])

    def push(self, token: int) -> bool:
        fits = _holds(self._bits, token) if self._is_current else self._matcher.validate_tokens([token]) == 1
        self._is_current = False
        if fits:
            self._matcher.consume_token(token)
        self._check()
        return fits

    def _check(self) -> None:
        if self._matcher.is_error():
            raise refusal(self._name, explained(self._matcher.get_error()))


def _holds(mask: Mask, token: int) -> bool:
    return bool(mask.item(token >> 5) >> (token & 31) & 1)
