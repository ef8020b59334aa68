"""Whether a name may be looked up on the hub, or only in its cache."""

import contextlib
import contextvars
from collections.abc import Iterator

is_offline = contextvars.ContextVar("is_offline", default=False)


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Within it, this thread or task uses only what the hub's cache holds. It is also a decorator."""
    token = is_offline.set(True)
    try:
        yield
    finally:
        is_offline.reset(token)
