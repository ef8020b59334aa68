"""What a model reads of a text that is longer than its context."""

from typing import TYPE_CHECKING

from framework.errors import ContextOverflowError, OptionError
from framework.generation.cutting import smart_cut
from framework.generation.jobs import Job
from framework.generation.options import GenerationOptions

if TYPE_CHECKING:
    from framework.generation.runner import Runner


def require_fit(length: int, limit: int, advice: str = "shorten it") -> None:
    if length > limit:
        raise ContextOverflowError(
            f"the prompt has {length} tokens, but the context holds {limit}",
            f"{advice}, or load the model with a larger context_length",
        )


class Window:
    """Applies one call's `overflow`, `keep` and `context_length`."""

    def __init__(self, runner: "Runner", options: GenerationOptions, prompt: list[int]) -> None:
        self._options = options
        self.limit = min(runner.context_length, options.context_length or runner.context_length)
        self.slides = options.overflow != "error"
        self.keep = options.keep or 0
        if self.slides and options.keep is None and self.limit > 2:
            self.keep = int(prompt[0] == runner.bos_id)
        if self.slides and self.keep > self.limit - 2:
            raise OptionError(
                f"keep is {self.keep}, which leaves no room in a context of {self.limit} tokens"
            )
        engine, shifts = runner.engine, options.overflow == "shift"
        # A purely recurrent state has no positions to run out of, and lets old tokens fade by itself.
        self.is_endless = shifts and not engine.footprint.has_positions
        # Learned positions are part of every layer's keys and values, so those are computed again instead.
        self.can_erase = shifts and not engine.is_recurrent and not runner.has_learned_positions

    def fit(self, prompt: list[int]) -> list[int]:
        """The part of the prompt to read, as a new list."""
        keep, limit = self.keep, self.limit
        if not self.slides:
            require_fit(len(prompt), limit, 'shorten it, pass overflow="shift" or "smart"')
        elif len(prompt) > limit and self._options.overflow == "smart":
            # A reply too long to reserve room for makes its own when it gets there.
            reserved = min(self._options.max_tokens or 0, (limit - keep) // 2)
            return smart_cut(prompt, limit - reserved, keep)
        elif len(prompt) > limit and not self.is_endless:
            # By whole steps, so that a growing text is cut where `slide` and earlier calls cut it.
            steps = -((limit - len(prompt)) // self._step)
            return prompt[:keep] + prompt[keep + steps * self._step :]
        return prompt.copy()

    def slide(self, job: Job) -> None:
        """Makes room in a running job by dropping the older half of what follows the kept tokens."""
        del job.tokens[self.keep : self.keep + self._step]
        job.first_output -= self._step
        job.marks = []
        assert job.context
        if self.can_erase:
            job.erasure = self.keep, self._step
        else:
            job.context.rewind(self.keep)

    @property
    def _step(self) -> int:
        return (self.limit - self.keep) // 2
