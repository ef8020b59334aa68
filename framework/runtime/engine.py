"""The whole of what generation asks of the runtime. Only plain data crosses, and any thread may call."""

import collections
import itertools
import logging
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from framework.errors import CancelledError, EngineError
from framework.formats.codecs import Floats
from framework.formats.file import Bytes
from framework.native.bindings import native
from framework.native.memory import room_within_limits
from framework.runtime.devices.device import CPU
from framework.runtime.devices.hosts import Feed, Ids, Recipe
from framework.runtime.footprint import Footprint

_ROOM_FOR_GRAPHS = 8 << 30  # of addresses, since ggml reserves tens of megabytes for each
NO_ROWS = np.empty(0, np.float32)
_WORTH_GIVING_BACK = 4 << 20  # bytes; the system would only have to clear them again for the next call

logger = logging.getLogger("framework.ggml")


@attrs.frozen
class Counts:
    """What an engine's passes have cost so far. One less an earlier one gives the passes between them."""

    graphs_built: int
    n_splits: int  # of the last pass: the parts of its graph, each on one device or the CPU
    bytes_sent: int  # of tensors, to devices; weights that are copied for a pass count in full
    bytes_read: int

    def __sub__(self, earlier: "Counts") -> "Counts":
        return Counts(
            self.graphs_built - earlier.graphs_built,
            self.n_splits,
            self.bytes_sent - earlier.bytes_sent,
            self.bytes_read - earlier.bytes_read,
        )


class Engine:
    """What finds no room in the budget or the system raises `OutOfMemoryError`, and changes nothing."""

    def __init__(
        self,
        model: native.Engine,
        recipe: Recipe,
        device_room: Mapping[str, int],
        target: "Engine | None" = None,
    ) -> None:
        """`model` may be a stand-in for one in a child process, which has a `close` and a `ping` as well.

        A draft takes turns with its `target`, since it may step that engine's sequences.
        """
        self.recipe = recipe
        self.devices = {name: device for name, *_, device in model.demands()}  # of each tensor
        self.has_devices = set(self.devices.values()) != {CPU}
        self.device_room = device_room  # what each device can spare after the weights
        self.threads = recipe.threads
        self.kernels = recipe.kernels
        self.n_vocab = model.n_vocab()
        self.width = model.width()
        self.is_encoder = model.is_encoder()
        self.is_exact = model.is_exact()  # a token's results are the same in any batch, bit for bit
        self.output_bytes = model.output_bytes()  # if not 0, `step` can score only the first tokens
        self.footprint = Footprint(model.page_costs())
        self.is_recurrent = self.footprint.state_bytes > 0
        self.forgets = self.is_recurrent or self.footprint.has_window  # so it cannot go back just anywhere
        self._model: native.Engine | None = model
        self._disconnect: Callable[[], object] = getattr(model, "close", bool)
        self._ping: Callable[[], object] = getattr(model, "ping", bool)
        self._why_closed: str | None = None
        self._lock = threading.RLock()
        self._target = target
        self._busy = False
        # An owner can be freed at any moment, even inside a step, so releasing only leaves a note.
        self._released: collections.deque[Hashable] = collections.deque()
        self._owned: dict[Hashable, list[int]] = {}  # by a weak reference to the owner

    def _call(self, method: str, *arguments: Any, results: list[Any] | None = None) -> Any:
        results = [] if results is None else results
        owner = self._target or self
        with owner._lock:
            self.require_open()
            if owner._busy:
                raise EngineError("a model cannot be called from a signal handler that interrupted it")
            model = self._model
            assert model
            try:
                owner._busy = True
                while self._released:
                    note = self._released[0]
                    for sequence in [note] if isinstance(note, int) else self._owned.get(note, ()):
                        model.release(sequence)  # twice does no harm, and never would leak
                    self._owned.pop(note, None)
                    self._released.popleft()
                # With no bytecode between the call and the list, where Ctrl-C could strike.
                results.extend(itertools.starmap(getattr(model, method), [arguments]))
                if method == "step" and results[0]:
                    model.commit()
                return results[0]
            finally:
                owner._busy = False
                del model  # a traceback must not keep a closed model's weights alive

    def _new_sequence(self, owner: object, method: str, *arguments: Any) -> int:
        """It is released when its `owner` is freed, if it has one."""
        made: list[int] = []
        if owner is not None:
            self._owned[weakref.ref(owner, self._released.append)] = made  # a finaliser can be interrupted
        return int(self._call(method, *arguments, results=made))

    @property
    def is_open(self) -> bool:
        return not self._why_closed

    @property
    def in_process(self) -> native.Engine | None:
        """For a draft to share weights with. None if they are elsewhere, or may change under it."""
        return self._model if isinstance(self._model, native.Engine) else None

    def require_open(self) -> None:
        if self._why_closed:
            raise EngineError(self._why_closed)

    def ping(self) -> None:
        """Raises unless its workers, if it has any, answer."""
        self.require_open()
        self._ping()

    def close(self, why: str = "the model is closed") -> None:
        """Stops any step under way, and frees the weights and every sequence."""
        self._why_closed = self._why_closed or why
        self._disconnect()  # first, since a call that waits for a worker holds the lock
        with self._lock:
            self._model = None

    def after_fork(self, was_in_use: bool) -> None:
        """In a child process, whose other threads are gone and may have left things half done."""
        if was_in_use or self._busy:
            self._why_closed = (
                "the process was forked while this model was computing; load it again in the child"
            )
        elif self.has_devices:
            self._why_closed = "a model on devices does not survive a fork; load it again in the child"
        self._lock = threading.RLock()

    def step(
        self,
        feeds: Sequence[Feed],
        should_stop: Callable[[], bool] = bool,
        logits: Floats | None = None,
        n_hidden: Sequence[int] = (),
        hidden: Floats = NO_ROWS,
        given_states: Floats | None = None,
        n_best: Sequence[int] = (),
    ) -> Floats:
        """One forward pass, which returns a row of logits for each that the feeds ask for, in order.

        `should_stop` is asked every few milliseconds. If it says yes, or anything is raised (Ctrl-C too), no
        sequence changes. `logits` is an array of the right shape to use again. The same pass fills `hidden`
        with the final states of so many of each feed's last tokens as `n_hidden` says. `given_states` is
        for a predictor. Where a feed's `n_best` is not 0, only so many best logits of each of its rows are
        needed, and a device may leave minus infinity for the rest. A row that is not finite comes whole.
        """
        if logits is None:
            logits = np.empty((sum(feed[2] for feed in feeds), self.n_vocab), np.float32)
        should_stop = self._or_closed(should_stop)
        self._compute("step", feeds, logits, n_hidden, hidden, should_stop, given_states, n_best)
        return logits

    def encode(
        self, tokens: Ids, segments: Ids, lengths: Ids, should_stop: Callable[[], bool] = bool
    ) -> Floats:
        """An encoder's pass over whole texts, which lie end to end. It returns each token's final state."""
        hidden = np.empty((len(tokens), self.width), np.float32)
        self._compute("encode", tokens, segments, lengths, hidden, self._or_closed(should_stop))
        return hidden

    def _or_closed(self, should_stop: Callable[[], bool]) -> Callable[[], bool]:
        return lambda: bool(self._why_closed) or should_stop()

    def _compute(self, method: str, *arguments: Any) -> None:
        finished = self._call(method, *arguments)
        for message in native.take_warnings():
            logger.warning("%s", message.rstrip())
        if not finished:
            self.require_open()
            raise CancelledError("the step was cancelled")

    def expect_guesses(self, sequence: int, count: int) -> None:
        """Lets `trim` take back so many tokens after the next step, even from a recurrent state."""
        self._call("expect_guesses", sequence, count)

    def expect_copies(self, sequence: int, lengths: Sequence[int]) -> None:
        """Lets `copy_earlier` have a recurrent state from within the next step. It must be exact."""
        self._call("expect_copies", sequence, lengths)

    def copy_earlier(self, sequence: int, length: int, owner: object = None) -> int:
        return self._new_sequence(owner, "copy_earlier", sequence, length)

    def branch(self, trunk: int, n_borrowed: int, owner: object = None) -> int:
        """A copy that, in the next step, begins with so many of the trunk's tokens. It must be exact."""
        return self._new_sequence(owner, "branch", trunk, n_borrowed)

    def expect_changing_shapes(self) -> None:
        if room_within_limits() > _ROOM_FOR_GRAPHS:
            self._call("keep_small_graphs")

    def counts(self) -> Counts:
        return Counts(*self._call("counts"))

    def trace(self, tokens: Sequence[int]) -> dict[str, Floats]:
        """For debugging: the input of every norm, [n_tokens, width], by its name and in running order."""
        found = self._call("trace", tokens)
        return {name: np.array(values, np.float32).reshape(len(tokens), -1) for name, values in found}

    def create(self, owner: object = None) -> int:
        return self._new_sequence(owner, "create")

    def copy(self, sequence: int, owner: object = None) -> int:
        """A sequence with the same past, which the two share."""
        return self._new_sequence(owner, "copy", sequence)

    def release(self, sequence: int) -> None:
        self._released.append(sequence)

    def length(self, sequence: int) -> int:
        return int(self._call("length", sequence))

    def earliest(self, sequence: int) -> int:
        """The shortest length, other than 0, that it can go back to."""
        return int(self._call("earliest", sequence)) if self.forgets else 0

    def trim(self, sequence: int, length: int) -> None:
        self._call("trim", sequence, length)

    def erase(self, sequence: int, first: int, count: int) -> bool:
        """Forgets `count` positions and moves the later ones down, turning their keys to match.

        False, with nothing changed, if that needs what a window or a recurrence has let go. Afterwards, a
        sequence that is longer than a window must not go back before its new length.
        """
        return bool(self._call("erase", sequence, first, count))

    def set_budget(self, n_bytes: int) -> None:
        self._call("set_budget", n_bytes)

    def bytes_in_use(self) -> int:
        """Of all sequences, counting what they share once."""
        return int(self._call("usage")[0])

    def bytes_held(self, sequences: Sequence[int]) -> int:
        """Of these, likewise."""
        return int(self._call("bytes_held", sequences))

    def bytes_taken(self) -> tuple[int, int]:
        """What the cache has of the system's, free pages included: resident, and mapped."""
        _, resident, mapped = self._call("usage")
        return resident, mapped

    def give_back(self) -> None:
        """Returns the memory of free pages to the system."""
        self._call("give_back", _WORTH_GIVING_BACK + 2 * self.footprint.state_bytes)

    def part_sizes(self, length: int, whole_windows: bool = False) -> list[int]:
        """The bytes in each part of a saved sequence of this length."""
        return list(self._call("part_sizes", length, whole_windows))

    def save(self, sequence: int) -> Iterator[Bytes]:
        """A part at a time, so that the sequence is never in memory twice."""
        for index, size in enumerate(self.part_sizes(self.length(sequence))):
            part = np.empty(size, np.uint8)
            self._call("save_part", sequence, index, part)
            yield part

    def restore(self, length: int, parts: Iterable[Bytes], owner: object = None) -> int:
        sequence = self._new_sequence(owner, "create_to_restore", length)
        try:
            for index, part in enumerate(parts):
                self._call("restore_part", sequence, index, part)
        except BaseException:
            self.release(sequence)
            raise
        return sequence
