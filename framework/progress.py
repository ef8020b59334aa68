"""Telling a caller how far a long job is."""

from collections.abc import Callable

from framework.errors import CancelledError

# Called with the share that is done so far. Returning False cancels the job.
Progress = Callable[[float], bool | None]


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
