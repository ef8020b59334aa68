"""Keeps the start of a process short."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pauses the garbage collector, which would go through the new modules many times and find nothing."""
    if not gc.isenabled():  # perhaps by another thread, which may turn it on again at any moment
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        if not gc.get_freeze_count():
            # Moves them to the oldest generation, unvisited.
            gc.freeze()
            gc.unfreeze()
