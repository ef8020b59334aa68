"""What `embed` and `rerank` share: jobs for a call's texts, a few at a time, and each text's result."""

import abc
import bisect
import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from framework.errors import blaming_item
from framework.formats.codecs import Floats
from framework.generation.groups import call_group
from framework.generation.jobs import Job, WholeTexts, not_a_number
from framework.generation.retrieval.pooling import Pool, Vector, through_layers
from framework.generation.retrieval.texts import TextOptions, Texts
from framework.loading.pooling import Layer
from framework.progress import meter

if TYPE_CHECKING:
    from framework.generation.runner import Runner

_JOBS_AT_ONCE = 256  # the driver keeps a run's jobs until it ends


class _DecoderText(Job):
    hidden = True
    leaves_prefix = False

    def __init__(self, tokens: list[int], pool: Pool, deliver: Callable[[Pool], None]) -> None:
        super().__init__(tokens, pool.first)
        self._pool, self._deliver = pool, deliver

    def accept(self, results: Floats) -> None:
        self._pool.add(results)
        if self.first_output == len(self.tokens):
            self._deliver(self._pool)
            self.finished = True


class PoolingCall(abc.ABC):
    """A subclass fills `texts`, so that a bad one is refused before any is computed, and makes `results`."""

    results: Floats

    def __init__(
        self,
        runner: "Runner",
        name: str | None,
        options: TextOptions,
        modes: Sequence[str],
        layers: Sequence[Layer],
    ) -> None:
        """`name` is that of the caller's list, or None where it gave a single text."""
        self.runner = runner
        self.texts = Texts(runner.engine.n_vocab)
        self.skipped = 0  # tokens at the start of each text that are not pooled
        self._name, self._options, self._modes, self._layers = name, options, modes, layers
        self._weights = runner.head if layers else {}

    @abc.abstractmethod
    def result(self, vector: Vector) -> Vector | float:
        """Of a text, from what the layers after the pooling gave."""

    def naming(self, index: int) -> contextlib.AbstractContextManager[None]:
        return blaming_item(self._name, index)

    def add(self, ids: list[int], segments: Sequence[int] = ()) -> None:
        if max(ids) >= self.runner.engine.n_vocab:  # a tokenizer may have more tokens than its model has rows
            self.runner.checked_ids(ids)
        if not self.runner.engine.is_encoder:
            self.runner.driver.budget.require_fit(len(ids))
        self.texts.append(ids, segments)

    def run(self) -> Floats:
        with call_group():
            for jobs, advance in self._rounds():
                self.runner.driver.run(jobs, advance)
        return self.results

    async def arun(self) -> Floats:
        with call_group():
            for jobs, advance in self._rounds():
                await self.runner.background.run(jobs, advance)
        return self.results

    def _rounds(self) -> Iterator[tuple[Iterator[Job], Callable[[int], None]]]:
        if not self.texts:
            return
        advance, packs = meter(self._options.progress, len(self.texts), "the batch"), self._packs()
        while some := list(itertools.islice(packs, _JOBS_AT_ONCE)):
            yield map(self._job, some), functools.partial(_count_next, advance, collections.deque(some))
        if self._options.on_tokens:
            self._options.on_tokens(len(self.texts.ids))

    def _packs(self) -> Iterator[range]:
        """The texts of each job. An encoder's job fills a pass, since a short text costs less than a job."""
        starts, first = self.texts.starts, 0
        room = self.runner.batch_size if self.runner.engine.is_encoder else 0
        while first < len(self.texts):
            end = max(first + 1, bisect.bisect_right(starts, starts[first] + room, first) - 1)
            yield range(first, end)
            first = end

    def _job(self, pack: range) -> Job:
        texts = self.texts
        own = slice(texts.starts[pack.start], texts.starts[pack.stop])
        if self.runner.engine.is_encoder:
            lengths = list(map(texts.length, pack))
            return WholeTexts(
                texts.ids[own], texts.segments[own], lengths, functools.partial(self._pool, pack)
            )
        pool = Pool(self._modes, texts.length(pack.start), self.skipped, np.float64)
        return _DecoderText(texts.ids[own].tolist(), pool, functools.partial(self._deliver, pack.start))

    def _pool(self, pack: range, states: Floats) -> None:
        for index in pack:
            length = self.texts.length(index)
            pool = Pool(self._modes, length, self.skipped, np.float32)
            pool.add(states[pool.first : length])
            self._deliver(index, pool)
            states = states[length:]

    def _deliver(self, index: int, pool: Pool) -> None:
        if not np.isfinite(vector := through_layers(self._layers, self._weights, pool.vector())).all():
            with self.naming(index):
                raise not_a_number()
        self.results[index] = self.result(vector)


def _count_next(advance: Callable[[int], None], packs: "collections.deque[range]", _: int) -> None:
    advance(len(packs.popleft()))
