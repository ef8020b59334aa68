"""One text on a shared model."""

import os
from typing import Any

from framework.api.chatting import Chatting
from framework.errors import EngineError, OptionError
from framework.formats.codecs import Floats
from framework.generation import session_file
from framework.generation.context import Context, shared_length
from framework.generation.jobs import Job, Slot
from framework.generation.results import Completion
from framework.generation.runner import Prompt, Runner
from framework.generation.scoring import continuation_ids
from framework.generation.stored import StoredContext
from framework.generation.stream import AsyncStream, Stream
from framework.loading.info import ModelInfo
from framework.validation import is_integer, require_known


class Session(Chatting):
    """Holds a text and what was computed for it, which is set aside on disk if running texts need its memory.

    A prompt is the whole text, and replaces `tokens`; only what differs is evaluated. With no prompt, a call
    goes on from `tokens`.
    """

    def __init__(self, info: ModelInfo, runner: Runner) -> None:
        super().__init__(info, runner)
        runner.engine.require_open()
        self._tokens: list[int] = []
        self._slot: Slot | None = Slot()
        self._job: Job | None = None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives its memory back to the model. Later calls raise."""
        self._slot = self._job = None
        self.runner.driver.give_back()

    @property
    def tokens(self) -> list[int]:
        """The last prompt and what was generated after it, as a copy."""
        return self._tokens.copy()

    def logits(self, prompt: Prompt | None = None, all_positions: bool = False) -> Floats:
        return super().logits(self._or_tokens(prompt), all_positions)

    def generate(self, prompt: Prompt | None = None, **options: Any) -> Completion:
        return super().generate(self._or_tokens(prompt), **options)

    def stream(self, prompt: Prompt | None = None, **options: Any) -> Stream:
        return super().stream(self._or_tokens(prompt), **options)

    async def agenerate(self, prompt: Prompt | None = None, **options: Any) -> Completion:
        return await super().agenerate(self._or_tokens(prompt), **options)

    def astream(self, prompt: Prompt | None = None, **options: Any) -> AsyncStream:
        return super().astream(self._or_tokens(prompt), **options)

    def append(self, text: Prompt, **options: Any) -> None:
        """Adds text or token ids, and evaluates them. It takes `generate`'s `overflow` and `keep`."""
        require_known(options, ("overflow", "keep"))
        tokens = self.tokens
        whole = tokens + continuation_ids(self.runner, tokens, text) if tokens else text
        if not isinstance(whole, str | list) or whole:
            self.generate(whole, max_tokens=0, **options)

    def fork(self) -> "Session":
        """A session with the same text. The two share the memory that holds it."""
        twin = Session(self.info, self.runner)
        with self.runner.driver.budget.borrowing():
            twin._become(self.tokens, self._context())
        return twin

    def rewind(self, length: int) -> None:
        """Keeps the first `length` tokens. A negative number counts from the end, as in a slice."""
        self._open_slot()
        tokens = self.tokens
        if not is_integer(length) or abs(length) > len(tokens):
            raise OptionError(
                f"length must be an integer from {-len(tokens)} to {len(tokens)}, not {length!r}"
            )
        del tokens[length:]
        with self.runner.driver.budget.borrowing():
            self._become(tokens, _within(self._context(), tokens))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the text and its state to a file, which is either complete or left as it was."""
        tokens, budget = self.tokens, self.runner.driver.budget
        fits = len(tokens) <= self.context_length and budget.fits(len(tokens))
        if tokens and fits and not _is_shifted(self._context()):
            self.logits(tokens)
        with budget.borrowing():
            session_file.write(path, self.runner, tokens, self._to_save(tokens))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Replaces this session with a saved one. If the file is refused, nothing changes."""
        self._open_slot()
        with self.runner.driver.budget.borrowing():
            self._become(*session_file.read(path, self.runner))

    def _to_save(self, tokens: list[int]) -> Context | StoredContext:
        context = self._context()
        return (context if _is_shifted(context) else _within(context, tokens)) or Context(self.runner.engine)

    def _context(self) -> Context | StoredContext | None:
        slot, job = self._open_slot(), self._job
        if job and job.cancelled and (job.context or job.stored):
            # A stream that was left early hands its context back at the next step.
            self.runner.driver.drive(lambda: not (job.context or job.stored))
        context = slot.context
        # What a lost worker held is gone.
        return None if isinstance(context, Context) and context.engine is not self.runner.engine else context

    def _become(self, tokens: list[int], context: Context | StoredContext | None) -> None:
        # A new slot, so that a stream that is still open cannot overwrite it.
        slot = Slot()
        self.runner.driver.budget.keep(slot, context)
        self._tokens, self._slot, self._job = tokens, slot, None

    def _open_slot(self) -> Slot:
        self.runner.engine.require_open()
        if self._slot is None:
            raise EngineError("the session is closed")
        return self._slot

    def _or_tokens(self, prompt: Prompt | None) -> Prompt:
        self._open_slot()
        return self.tokens if prompt is None else prompt

    def _adopt(self, job: Job, tokens: list[int]) -> None:
        job.slot = self._open_slot()
        self._tokens, self._job = tokens, job


def _is_shifted(context: Context | StoredContext | None) -> bool:
    return context is not None and context.is_shifted


def _within(context: Context | StoredContext | None, tokens: list[int]) -> Context | StoredContext | None:
    """What `context` knows of `tokens`, and nothing else."""
    if context is None or context.is_shifted:
        return None
    length = shared_length(context.tokens, tokens)
    if isinstance(context, Context):
        return context.fork(length)
    return context if length == len(context.tokens) else None
