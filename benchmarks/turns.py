"""Runs a row. Engines take short turns, so that a slow spell of the machine falls on all of them."""

import contextlib
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .engines import OURS, BenchPlayer, Engine, EngineError, Player
from .given import weight_bytes_per_token
from .results import RATES, Result, Series
from .rows import MOST_ROUNDS, Row
from .worker import Figure, Turn

CLOSE = 1.15  # a setting that takes no more than this times the best one's first turn gets a second
REHEARSAL = 2048  # the tokens of a long row after which settings are chosen
PAUSE = 0.02  # for the last player's threads to stop spinning

Times = dict[Player, list[float]]


class Match:
    def __init__(self, result: Result, players: list[Player], threads: int, seconds: float) -> None:
        self.result, self.players, self.threads, self.seconds = result, players, threads, seconds
        self.work = result.row.work

    def run(self) -> None:
        if not self.work.is_long:
            for figure in self.result.row.targets:
                self._record(figure, self._rounds(figure, self.players))
            return
        # Only the best settings go all the way, since each has its own cache to fill.
        filling = self._fill({player: [] for player in self.players}, REHEARSAL)
        readers = best_of_each({player: seconds[-2:] for player, seconds in filling.items()})
        writers = list(self._rounds("generation", list(filling), most=2))
        filling = {player: filling[player] for player in filling if player in readers + writers}
        filling = self._fill(filling, self.work.context - REHEARSAL)
        totals = {player: [statistics.mean(seconds)] for player, seconds in filling.items()}
        self._record("prompt", totals)
        self._record("generation", self._rounds("generation", list(filling)))

    def _fill(self, times: Times, n_tokens: int) -> Times:
        for _ in range(n_tokens // self.work.prompt):
            self._round("prompt", times)
        return times

    def _rounds(self, figure: Figure, players: list[Player], most: int = MOST_ROUNDS) -> Times:
        """Two rounds choose each engine's setting, and the rest use up the time."""
        times: Times = {player: [] for player in players}
        once: Times = {}
        spent = 0.0
        self.result.ceilings.clear()
        for index in range(most):
            self._round(figure, times)
            if index == 0:
                fastest = {player.name: times[player][0] for player in best_of_each(times)}
                once = {
                    player: times.pop(player) for player in list(times) if isinstance(player, BenchPlayer)
                }
                times = {each: own for each, own in times.items() if own[0] <= CLOSE * fastest[each.name]}
            elif index == 1:
                times = {player: times[player] for player in best_of_each(times)}
            spent += sum(own[-1] for own in times.values())
            if index > 0 and spent * (index + 2) / (index + 1) > self.seconds:
                break
        return times | once

    def _round(self, figure: Figure, times: Times) -> None:
        tokens = self.work.steps if figure == "generation" else self.work.prompt
        turn = Turn(figure=figure, flash_attention=True, tokens=tokens, continues=self.work.is_long)
        # Ours goes last, beside the bare read, which would otherwise follow another player's loading.
        for player in sorted(
            times, key=lambda player: (not isinstance(player, BenchPlayer), player.name == OURS)
        ):
            time.sleep(PAUSE)
            try:
                figures = player.play(turn)
            except EngineError as error:
                self.result.errors[player.name] = str(error)
                del times[player]
                continue
            times[player].append(figures.pop("seconds"))
            known = self.result.sizes.setdefault(player.name, {})
            if player.name == OURS:
                known |= figures
            elif "memory" in figures:  # the least, which is from before its process has a second context
                known["memory"] = min(figures["memory"], known.get("memory", figures["memory"]))
        if figure == "generation" and self.work.sequences == 1:
            time.sleep(PAUSE)
            self.result.ceilings.append(read_speed(self.threads))

    def _record(self, figure: Figure, times: Times) -> None:
        tokens = self.work.steps * self.work.sequences if figure == "generation" else self.work.prompt
        for player in best_of_each(times):
            values = [tokens / seconds if figure in RATES else seconds for seconds in times[player]]
            self.result.series.setdefault(player.name, {})[figure] = Series(player.setting, values)


def best_of_each(times: Times) -> list[Player]:
    """Each engine's player with the least time."""
    slowest_first = sorted(times, key=lambda player: sum(times[player]), reverse=True)
    return list({player.name: player for player in slowest_first}.values())


def run_row(row: Row, path: Path, engines: Sequence[Engine], threads: int, seconds: float) -> Result:
    result = Result(row, path.stat().st_size, weight_bytes_per_token(path))
    read_into_page_cache(path)
    with contextlib.ExitStack() as stack:
        players = [player for engine in engines for player in engine.players(path, row, threads, stack)]
        if row.busy:
            stack.enter_context(busy_process())
        Match(result, players, threads, seconds).run()
    return result


@functools.cache
def parts_to_read(threads: int) -> list[NDArray[np.int32]]:
    return [np.ones(2**29 // 4 // threads, np.int32) for _ in range(threads)]


def read_speed(threads: int) -> float:
    """Bytes per second when the threads do nothing but read: what generation cannot exceed."""
    parts, seconds = parts_to_read(threads), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return sum(part.nbytes for part in parts) / statistics.median(seconds)


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def read_into_page_cache(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
