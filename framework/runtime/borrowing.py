"""Weights that memory has no room for are read from the file's pages, which the system fetches and drops."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from framework.errors import OutOfMemoryError
from framework.formats.file import ChangedError, File
from framework.formats.tensor import Tensor
from framework.native.bindings import native
from framework.native.memory import available_bytes
from framework.runtime.devices.device import gibibytes
from framework.system import free_swap

_MOST_SPARE = 512 << 20  # for the cache and a pass's activations
# Of the free memory, once not all fits. The rest is for those, and for the pages that come and go.
_SHARE_COPIED = 0.7
_SMALLEST = 1 << 16

logger = logging.getLogger(__name__)


def borrow(model: native.Engine, tensors: Mapping[str, Tensor]) -> dict[str, File]:
    """Has `model` read as few as possible of its `tensors` in place, and says which from where."""
    room, copied = available_bytes(), sum(tensor.nbytes for tensor in tensors.values())
    if copied + min(room // 8, _MOST_SPARE) <= room:
        return {}
    is_unpacked = {name: unpacked for name, _, _, unpacked, _ in model.demands()}

    def loss(name: str) -> tuple[int, int]:
        """A token reads a row of a table, a few of the experts, and all of any other matrix."""
        tensor = tensors[name]
        is_table = is_unpacked[name] and "embd" in name
        return 0 if is_table else 1 if len(tensor.shape) > 2 else 2, -tensor.nbytes

    borrowed: dict[str, File] = {}
    for name in sorted(tensors, key=loss):
        tensor, stored = tensors[name], tensors[name].stored
        is_wanted = copied > _SHARE_COPIED * room and tensor.n_rows > 1 and tensor.nbytes >= _SMALLEST
        if is_wanted and stored and model.borrow(name, stored.file.descriptor, stored.offset):
            borrowed[name] = stored.file
            copied -= tensor.nbytes
    if (swap := free_swap()) is not None and copied > room + swap:
        raise OutOfMemoryError(
            f"{gibibytes(copied)} of the weights must be in memory, but only {gibibytes(room)} is free; "
            "use a smaller model, or convert this one to a GGUF, which can run from the disk"
        )
    if borrowed:
        size = gibibytes(sum(tensors[name].nbytes for name in borrowed))
        logger.warning(
            "only %s of memory is free, so %s of the weights are read from the disk", gibibytes(room), size
        )
    return borrowed


class Borrower:
    """Stands in for an engine that reads `files` in place, and refuses a pass that saw them change."""

    def __init__(self, model: native.Engine, files: Iterable[File]) -> None:
        self._model = model
        self._files = set(files)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def step(self, *arguments: Any) -> bool:
        return self._guarded(self._model.step, *arguments)

    def encode(self, *arguments: Any) -> bool:
        return self._guarded(self._model.encode, *arguments)

    def _guarded(self, compute: Callable[..., bool], *arguments: Any) -> bool:
        self._require_unchanged()
        try:
            return compute(*arguments)
        finally:
            self._require_unchanged()

    def trace(self, *arguments: Any) -> Any:
        self._require_unchanged()
        return self._model.trace(*arguments)

    def _require_unchanged(self) -> None:
        for file in self._files:
            file.require_unchanged()
        if not self._model.guard_borrowed():
            raise ChangedError(" or ".join(sorted(str(file.path) for file in self._files)))
