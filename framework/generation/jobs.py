"""Units of work for the scheduler."""

import abc

import attrs

from framework.errors import EngineError
from framework.formats.codecs import Floats
from framework.generation.context import Context


def not_a_number() -> EngineError:
    return EngineError("the model computed NaN; load it with check_tensors=True to look for damaged weights")


@attrs.define
class Slot:
    """Where a session's jobs leave their context for the next, out of the prefix cache's reach."""

    context: Context | None = None


class Job(abc.ABC):
    """Asks for `tokens` to be evaluated, and for the results from position `first_output` on."""

    hidden = False  # wants hidden states in place of logits
    leaves_prefix = True  # its context is worth a place in the prefix cache
    is_interactive = True  # someone waits for each token, so prefills beside it are chunked
    shift_from: int | None = None  # if set, a context that was or could be shifted there may serve it
    can_guess = False

    def __init__(self, tokens: list[int], first_output: int) -> None:
        self.tokens = tokens
        self.first_output = first_output
        self.slot: Slot | None = None
        self.cancelled = False  # any thread may set it
        self.finished = False  # it wants no more results
        self.error: BaseException | None = None
        # The rest belongs to the scheduler.
        self.done = False  # finished, and its context is put away
        self.parked = False  # out of the batch until its reader comes back
        self.cached_tokens: int | None = None
        self.context: Context | None = None
        self.leader: tuple[Job, int] | None = None  # it waits until that job has evaluated so many tokens
        self.marks: list[int] = []  # the lengths at which to keep a copy of a recurrent state, in order

    def is_ahead(self) -> bool:
        """Whether to wait until the reader has caught up."""
        return False

    def guess(self, most: int) -> list[int]:
        """Tokens that may follow `tokens`, to evaluate in the same pass. Asked only if `can_guess`."""
        return []

    @abc.abstractmethod
    def accept(self, results: Floats) -> None:
        """Reads the rows that `first_output` has just passed. May add to `tokens`, or set `finished`."""

    def abandon(self) -> None:
        """Called in place of further results, after a cancel."""
        self.finished = True

    def fail(self, error: BaseException) -> None:
        self.error, self.finished = error, True
