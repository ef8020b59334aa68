"""What the calls that take many prompts share: progress, and errors that name the prompt at fault."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from framework.errors import Error, blaming_item
from framework.generation.groups import call_group
from framework.generation.jobs import Job
from framework.progress import Progress, meter, require_progress

if TYPE_CHECKING:
    from framework.generation.runner import Runner


class Batch:
    """`name` is that of the caller's list, or None where it gave a single text."""

    def __init__(self, runner: "Runner", name: str | None, progress: Progress | None) -> None:
        require_progress(progress)
        self._runner = runner
        self._name = name
        self._progress = progress
        self._jobs: list[Job] = []

    def naming(self, index: int, kind: type[Error] = Error) -> contextlib.AbstractContextManager[None]:
        return blaming_item(self._name, index, kind)

    def run(self, jobs: Iterable[Job], count: int) -> None:
        if count:
            with call_group(), self._naming_failure():
                self._runner.driver.run(self._noted(jobs), meter(self._progress, count, "the batch"))

    async def arun(self, jobs: Iterable[Job], count: int) -> None:
        if count:
            with call_group(), self._naming_failure():
                await self._runner.background.run(
                    self._noted(jobs), meter(self._progress, count, "the batch")
                )

    def _noted(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            self._jobs.append(job)
            yield job

    @contextlib.contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            failed = [index for index, job in enumerate(self._jobs) if job.error is error]
            # What ended several jobs, or the model, is no prompt's fault.
            if len(failed) != 1 or not self._runner.engine.is_open:
                raise
            with self.naming(failed[0]):
                raise
