"""A context that has left memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from framework.errors import OutOfMemoryError
from framework.formats.codecs import Floats
from framework.formats.file import Bytes
from framework.generation.context import Context
from framework.runtime.engine import Engine


class StoredContext:
    """It lies in a temporary file without a name, which only this process can reach. It never changes."""

    def __init__(
        self, tokens: Sequence[int], logits: Floats | None, shift_floor: int, parts: Iterable[Bytes]
    ) -> None:
        self.tokens = list(tokens)
        self.logits = logits
        self.shift_floor, self.is_shifted = shift_floor, shift_floor > 0
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.raw.close)
            self._sizes = [self._file.write(part.data) for part in parts]
            self._file.flush()
        except OSError as error:
            raise OutOfMemoryError(
                f"the cache is full, and cannot set a text aside in a temporary file: {error.strerror}"
            ) from None

    @classmethod
    def of(cls, context: Context) -> "StoredContext":
        return cls(context.tokens, context.logits, context.shift_floor, context.parts())

    def parts(self) -> Iterator[Bytes]:
        offset = 0
        for size in self._sizes:
            yield np.frombuffer(os.pread(self._file.fileno(), size, offset), np.uint8)
            offset += size

    def load(self, engine: Engine) -> Context:
        return Context.restored(engine, self.tokens, self.logits, self.shift_floor, self.parts())
