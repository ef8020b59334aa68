"""A reply as a row of parts, for the APIs that open, fill and close one at a time."""

import abc
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from framework import Chunk, TokenLogprob
from framework.chat import ChatChunk, ToolCallDelta
from framework.server.apis.common.following import is_json
from framework.server.apis.common.replies import ChatReply, finish_reason
from framework.server.service import Work


@attrs.define
class Part:
    kind: Literal["reasoning", "text", "call"]
    name: str = ""  # this and the id are a call's
    id: str = ""
    pieces: list[str] = attrs.field(factory=list)
    logprobs: list[TokenLogprob] = attrs.field(factory=list)  # of a text, if the request wants them
    is_last_before_limit: bool = False

    @property
    def text(self) -> str:
        """For a call, its arguments."""
        return "".join(self.pieces)

    @property
    def broke_off(self) -> bool:
        return not is_json(self.text) if self.kind == "call" else self.is_last_before_limit


class PartsReply(ChatReply):
    """For one text. The three steps are taken for a whole answer too, so both forms hold the same parts."""

    def __init__(self, work: Work, streams: bool, is_parallel: bool) -> None:
        super().__init__(work, streams, is_parallel)
        self._open: Part | None = None
        self._unshown: list[TokenLogprob] = []  # of tokens whose text is still to come
        self._frames = ""

    @abc.abstractmethod
    def opened(self, part: Part) -> str: ...

    @abc.abstractmethod
    def added(self, part: Part, text: str, logprobs: Sequence[TokenLogprob]) -> str: ...

    @abc.abstractmethod
    def closed(self, part: Part) -> str: ...

    def follow(self, index: int, chunk: Chunk) -> None:
        super().follow(index, chunk)
        assert isinstance(chunk, ChatChunk)
        self._frames = "".join(self._steps(chunk))

    def frames(self, index: int, chunk: Chunk) -> str:
        return self._frames

    def _steps(self, chunk: ChatChunk) -> Iterator[str]:
        self._unshown += chunk.logprobs or ()
        # A token may end one call, add text, and begin another.
        rest = [*itertools.takewhile(lambda delta: delta.name is None, chunk.tool_call_deltas)]
        yield from self._calls(rest)
        if chunk.reasoning:
            yield from self._prose("reasoning", chunk.reasoning, [])
        if chunk.text:
            yield from self._prose("text", chunk.text, self._unshown)
        yield from self._calls(chunk.tool_call_deltas[len(rest) :])
        if chunk.reasoning or chunk.text or chunk.tool_call_deltas:
            self._unshown = []
        if chunk.finish_reason and self._open:
            self._open.is_last_before_limit = finish_reason(chunk.finish_reason) == "length"
            yield self.closed(self._open)

    def _prose(
        self, kind: Literal["reasoning", "text"], text: str, logprobs: list[TokenLogprob]
    ) -> Iterator[str]:
        if not self._open or self._open.kind != kind:
            yield self._begin(Part(kind))
        yield self._add(text, logprobs)

    def _calls(self, deltas: Sequence[ToolCallDelta]) -> Iterator[str]:
        for delta in deltas:
            if delta.name is not None:
                yield self._begin(Part("call", delta.name, delta.id or ""))
            if delta.arguments:
                yield self._add(delta.arguments, [])

    def _begin(self, part: Part) -> str:
        before, self._open = self._open, part
        return (self.closed(before) if before else "") + self.opened(part)

    def _add(self, text: str, logprobs: list[TokenLogprob]) -> str:
        assert self._open
        self._open.pieces.append(text)
        self._open.logprobs += logprobs
        return self.added(self._open, text, logprobs)
