"""Files that are still on the hub, of which only the bytes that are asked for get fetched."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import attrs
import huggingface_hub
import numpy as np
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from framework.errors import NotFoundError
from framework.formats.container import Source
from framework.formats.file import Bytes, ChangedError, File

Explaining = Callable[[], AbstractContextManager[None]]  # turns the network's errors into ours

_FIRST_BYTES = 260 << 10  # a little more than a cursor reads at once


class RemoteFile(File):
    def __init__(self, path: Path, url: str, explaining: Explaining) -> None:
        """`path` is where a download would put it."""
        self.path = path
        self._url = url
        self._explaining = explaining
        self._head = self._fetch(0, _FIRST_BYTES)

    def require_unchanged(self) -> None:
        """Its address names a commit."""

    def read(self, offset: int, size: int) -> bytes:
        end, known = min(offset + size, self.size), len(self._head)
        if end <= offset:
            return b""
        if offset > known:
            return self._fetch(offset, end)
        if end > known:  # a header's length shows only at its end
            self._head += self._fetch(known, min(max(end, 2 * known), self.size))
        return self._head[offset:end]

    def view(self, offset: int, size: int) -> Bytes:
        self.require(offset + size, "a tensor")
        return np.frombuffer(bytearray(self.read(offset, size)), np.uint8)

    def _fetch(self, start: int, end: int) -> bytes:
        with self._explaining():
            return self._range(start, end)

    def _range(self, start: int, end: int) -> bytes:
        headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        session, data = huggingface_hub.get_session(), bytearray()
        with session.stream("GET", self._url, headers=headers, follow_redirects=True, timeout=60) as reply:
            hf_raise_for_status(reply)
            # A mirror may ignore the range, and send the file from its start.
            part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("content-range", ""))
            at, size = part.groups() if part else ("0", reply.headers.get("content-length"))
            if size is None:
                raise NotFoundError(f"the hub does not say how long {self.path.name} is")
            self.size, unwanted = int(size), start - int(at)
            for chunk in reply.iter_bytes():
                data += chunk[unwanted:]
                unwanted = max(unwanted - len(chunk), 0)
                if len(data) >= end - start and not part:
                    break
        if len(data) < min(end, self.size) - start:
            raise ChangedError(self.path)
        return bytes(data[: end - start])


@attrs.frozen
class PartlyRemote(Source):
    urls: Mapping[Path, str] = attrs.field(hash=False)  # of the files that are not here
    _explaining: Explaining
    _opened: dict[Path, RemoteFile] = attrs.field(factory=dict, init=False, eq=False)

    def has(self, path: Path) -> bool:
        return path in self.urls or super().has(path)

    def open(self, path: Path | None = None) -> File:
        if (path := path or self.path) not in self.urls:
            return super().open(path)
        if path not in self._opened:
            self._opened[path] = RemoteFile(path, self.urls[path], self._explaining)
        return self._opened[path]
