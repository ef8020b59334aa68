"""What a caller knows of a prompt that its tokens do not show."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from framework.generation.constraints.parts import Part
    from framework.generation.constraints.table import Mask, TokenTable


class Guide(Protocol):
    """What a generation asks of its constraint. `constraint.Constraint` says what each member means."""

    def allowed(self) -> "Mask | None": ...

    def forced(self) -> list[int]: ...

    def push(self, token: int) -> bool: ...

    @property
    def is_satisfied(self) -> bool: ...


# Given the model's tokens, and the constraint among the options if there is one.
GuideMaker = Callable[["TokenTable", "Part | None"], Guide]

current_guide: contextvars.ContextVar[GuideMaker | None] = contextvars.ContextVar("guide", default=None)
current_resume_points: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar(
    "resume_points", default=()
)


@contextlib.contextmanager
def resume_points(offsets: Iterable[int]) -> Iterator[None]:
    """For a call begun within the block: the lengths at which a later prompt is likely to part from its own.

    A recurrent state or a window cannot go back, so a copy is kept at each.
    """
    token = current_resume_points.set(tuple(offsets))
    try:
        yield
    finally:
        current_resume_points.reset(token)


@contextlib.contextmanager
def guided(make: GuideMaker | None) -> Iterator[None]:
    """For a call begun within the block: what follows its text in place of its own constraint."""
    token = current_guide.set(make)
    try:
        yield
    finally:
        current_guide.reset(token)
