"""Units of work for the scheduler."""

import abc
import threading
from array import array
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from framework.errors import CancelledError, EngineError
from framework.formats.codecs import Floats
from framework.generation.context import Context
from framework.generation.costs import PassCosts
from framework.generation.groups import current_group
from framework.generation.hints import current_resume_points
from framework.generation.stored import StoredContext


def not_a_number() -> EngineError:
    return EngineError("the model computed NaN; load it with check_tensors=True to look for damaged weights")


@attrs.define
class Offer:
    """The pass that a job may add guesses to."""

    costs: PassCosts
    n_texts: int
    n_rows: int  # so far
    most: int  # rows that this job may add


@attrs.define
class Guesses:
    tokens: Sequence[int]
    alternatives: Mapping[int, int] = attrs.Factory(dict)  # to some of them, by their indices


NO_GUESSES = Guesses(())


@attrs.define(eq=False)
class Slot:
    """Where a session's jobs leave their context for the next, out of the prefix cache's reach."""

    context: Context | StoredContext | None = None


class Job(abc.ABC):
    """Asks for `tokens` to be evaluated, and for the results from position `first_output` on."""

    hidden = False  # wants hidden states in place of logits
    is_indivisible = False  # all its tokens must be in one pass, as when they attend in both directions
    leaves_prefix = True  # its context is worth a place in the prefix cache
    is_interactive = True  # someone waits for each token, so prefills beside it are chunked
    shift_from: int | None = None  # if set, a context that was or could be shifted there may serve it
    can_guess = False  # at present
    first_state: int | None = None  # from this position on, it also wants `take_states`

    def __init__(self, tokens: list[int], first_output: int) -> None:
        self.tokens = tokens
        self.first_output = first_output
        self.slot: Slot | None = None
        self.group = current_group.get() or object()  # places are shared out among groups
        self.resume_points = current_resume_points.get()
        self.thread: int | None = threading.get_ident()  # that waits for it; None for a coroutine
        self.erasure: tuple[int, int] | None = None  # what its context must lose first: a start and a count
        self.cancelled = False  # any thread may set it
        self.finished = False  # it wants no more results
        self.error: BaseException | None = None
        # The rest belongs to the scheduler.
        self.done = False  # finished, and its context is put away
        self.parked = False  # out of the batch until its reader comes back
        self.cached_tokens: int | None = None
        self.context: Context | None = None
        self.stored: StoredContext | None = None  # in place of a context that could not be computed again
        self.leader: tuple[Job, int] | None = None  # it waits until that job has evaluated so many tokens
        self.marks: list[int] = []  # the lengths at which to keep a copy of its context, in order
        self.awaited: set[int] = set()  # the marks that other jobs are to start from
        self.claim = 0  # the bytes of cache that it was admitted for
        self.refusals = 0  # of memory, while it ran alone, since its last pass
        self.overtaken = 0  # by how many smaller jobs, while it waited for memory

    @property
    def most_new_tokens(self) -> float:
        """That it may still add to `tokens`."""
        return 0

    def is_ahead(self) -> bool:
        """Whether to wait until the reader has caught up."""
        return False

    def guess(self, offer: Offer) -> Guesses:
        """Tokens that may follow `tokens`, to evaluate in the same pass. Asked only if `can_guess`."""
        return NO_GUESSES

    def n_best(self, n_rows: int) -> int:
        """How many of the best logits `accept` needs of each of its next rows. 0 is all."""
        return 0

    def take_states(self, position: int, states: Floats) -> None:  # noqa: B027
        """The hidden states of tokens just evaluated, guesses included."""

    @abc.abstractmethod
    def accept(self, results: Floats) -> None:
        """Reads the rows that `first_output` has just passed. May add to `tokens`, or set `finished`."""

    def abandon(self) -> None:
        """Called in place of further results, after a cancel."""
        self.finished = True

    def interrupt(self) -> None:
        """Called when Ctrl-C has struck inside `accept`, which may have left it half updated."""
        self.fail(CancelledError("the call was interrupted"))

    def fail(self, error: BaseException) -> None:
        self.error, self.finished = error, True


class WholeTexts(Job):
    """An encoder's only kind of job: texts that lie end to end, and go into one pass."""

    hidden = is_indivisible = True
    leaves_prefix = False

    def __init__(
        self, ids: "array[int]", segments: "array[int]", lengths: list[int], read: Callable[[Floats], None]
    ) -> None:
        """Without `segments`, all are 0. `read` gets the final state of every token."""
        super().__init__(ids.tolist(), 0)
        self.arrays = ids, segments or np.zeros(len(ids), np.uint8), lengths
        self._read = read

    def accept(self, results: Floats) -> None:
        self._read(results)
        self.finished = True
