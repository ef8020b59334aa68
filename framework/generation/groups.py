"""Calls that count as one caller, so that a request for many texts cannot crowd out the others."""

import contextlib
import contextvars
from collections.abc import Iterator

current_group: contextvars.ContextVar[object | None] = contextvars.ContextVar("call_group", default=None)


@contextlib.contextmanager
def call_group() -> Iterator[None]:
    """Calls begun within the block count as one when a model shares out its places. An outer group wins."""
    token = current_group.set(current_group.get() or object())
    try:
        yield
    finally:
        current_group.reset(token)
