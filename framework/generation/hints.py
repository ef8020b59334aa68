"""What a caller knows of a prompt that its tokens do not show."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator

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
