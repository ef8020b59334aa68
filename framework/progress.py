"""Telling a caller how far a long job is."""

import reprlib
from collections.abc import Callable

from framework.errors import CancelledError, OptionError

# Called with the share that is done so far. Returning False cancels the job.
Progress = Callable[[float], bool | None]


def require_progress(progress: object) -> None:
    if not (progress is None or callable(progress)):
        raise OptionError(f"progress must be a function, not {reprlib.repr(progress)}")


def meter(progress: Progress | None, total: int, job: str) -> Callable[[int], None]:
    """Reports the start, and returns a function that takes each further amount of `total` done."""
    done = 0

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        if progress and progress(done / total) is False:
            raise CancelledError(f"{job} was cancelled")

    advance(0)
    return advance
