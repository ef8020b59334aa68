"""Which waiting jobs get a place in the batch. Groups of calls share places and memory equally."""

import collections
from collections.abc import Callable, Iterable

from framework.generation.jobs import Job

MOST_RUNNING = 64  # more would gain no speed, and each holds a cache
_MOST_OVERTAKES = 32  # before a job that waits for memory holds up those behind it
_MOST_TRIED = 32  # jobs that do not fit, before the search for one that does ends


def admit(
    running: Iterable[Job],
    waiting: Iterable[Job],
    places: int,
    budget: int,
    claim_of: Callable[[Job, list[Job]], int],
) -> list[Job]:
    """The jobs that are to run. `claim_of` gives the memory that a job needs beside those others."""
    chosen = list(running)
    counts = collections.Counter(job.group for job in chosen)
    queues: dict[object, collections.deque[Job]] = collections.defaultdict(collections.deque)
    for job in waiting:
        queues[job.group].append(job)
    blocked: list[Job] = []
    while queues and len(blocked) < _MOST_TRIED:
        group = min(queues, key=counts.__getitem__)  # of equals, the one that has waited longest
        job = queues[group].popleft()
        job.claim = claim_of(job, chosen)
        displaced = _displaced(job, chosen, counts, places, budget)
        if displaced is None or not queues[group]:
            del queues[group]
        if displaced is None:
            if len(chosen) >= places or job.overtaken >= _MOST_OVERTAKES:
                break
            blocked.append(job)
            continue
        chosen = [*(each for each in chosen if each not in displaced), job]
        counts.subtract(each.group for each in displaced)
        counts[group] += 1
        for each in blocked:
            each.overtaken += 1
    return chosen


def last_served(jobs: list[Job], counts: collections.Counter[object]) -> Job:
    """The youngest job of the group that has most."""
    return max(reversed(jobs), key=lambda job: counts[job.group])


def _displaced(
    job: Job, chosen: list[Job], counts: collections.Counter[object], places: int, budget: int
) -> list[Job] | None:
    """The jobs of larger groups that must pause for this one. None if it has to wait."""
    rest, counts, displaced = chosen.copy(), counts.copy(), []
    while rest and (len(rest) >= places or job.claim + sum(each.claim for each in rest) > budget):
        other = last_served(rest, counts)
        if counts[other.group] <= counts[job.group] + 1:
            return None
        rest.remove(other)
        counts[other.group] -= 1
        displaced.append(other)
    return displaced
