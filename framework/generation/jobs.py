"""Units of work for the scheduler."""

import abc

from framework.errors import EngineError
from framework.formats.conversion import Floats
from framework.generation.context import Context


def not_a_number() -> EngineError:
    return EngineError("the model computed NaN; load it with check_tensors=True to look for damaged weights")


class Job(abc.ABC):
    """Asks for `tokens` to be evaluated, and for the results from position `first_output` on."""

    hidden = False  # wants hidden states in place of logits

    def __init__(self, tokens: list[int], first_output: int) -> None:
        self.tokens = tokens
        self.first_output = first_output
        self.context: Context | None = None  # a context to run in; by default one from the prefix cache
        self.cached_tokens = 0
        self.finished = False
        self.cancelled = False  # any thread may set it
        self.error: BaseException | None = None

    @property
    def is_ahead(self) -> bool:
        """Whether to wait until the reader has caught up."""
        return False

    @abc.abstractmethod
    def accept(self, results: Floats) -> None:
        """Reads the rows that `first_output` has just passed. May add to `tokens`, or set `finished`."""

    def abandon(self) -> None:
        """Called in place of further results, after a cancel."""
        self.finished = True


class Evaluation(Job):
    """Collects the results."""

    def __init__(self, tokens: list[int], first_output: int, hidden: bool = False) -> None:
        super().__init__(tokens, first_output)
        self.hidden = hidden
        self.rows: list[Floats] = []

    def accept(self, results: Floats) -> None:
        self.rows.append(results)
        self.finished = self.first_output == len(self.tokens)
