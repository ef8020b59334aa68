"""The one way from a request's chunks to its answer. An API says only how each step is spelt."""

import abc
import collections
from collections.abc import AsyncIterator, Sequence
from typing import ClassVar

from starlette.responses import Response

from framework import Chunk, Completion
from framework.chat import ChatChunk
from framework.server.apis.common.following import FirstCall, ReasoningCount
from framework.server.generation.request import GenerationRequest
from framework.server.service import Work
from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json
from framework.server.wire.sending import EVENTS, Emit, FrameStream, large_response


class Reply(abc.ABC):
    """A text's `index` is its place among the request's, where each input has `n` in a row."""

    media_type: ClassVar[str] = EVENTS
    follows = False  # whether `follow` is needed for an answer that is sent whole

    def __init__(self, work: Work, streams: bool) -> None:
        self.work = work
        self.streams = streams

    async def to(self, asked: GenerationRequest) -> Response:
        await self.work.start(asked)
        if self.streams:
            return FrameStream(self.media_type, self._produce, self.failure, self.sign_of_life)
        return await large_response(self.whole(await self._finish(None)))

    def follow(self, index: int, chunk: Chunk) -> None:  # noqa: B027 (most replies need nothing)
        """Sees each chunk first, and may change it."""

    @abc.abstractmethod
    def whole(self, results: Sequence[Completion]) -> Json | list[Json]:
        """The answer to a request that wants no stream."""

    async def opening(self) -> AsyncIterator[str]:
        """What a stream starts with, in pieces if it is large."""
        yield ""

    @abc.abstractmethod
    def frames(self, index: int, chunk: Chunk) -> str:
        """What a stream says of a chunk, which may be nothing."""

    @abc.abstractmethod
    def closing(self, results: Sequence[Completion]) -> str:
        """What a stream ends with."""

    @abc.abstractmethod
    def failure(self, error: RequestError) -> str:
        """What it ends with instead, when it is too late for a status."""

    def sign_of_life(self) -> str:
        """What it says while there is nothing to say, if the API has a word for that."""
        return ""

    async def _produce(self, emit: Emit) -> None:
        async for text in self.opening():
            await emit(text)
        await emit(self.closing(await self._finish(emit)))

    async def _finish(self, emit: Emit | None) -> list[Completion]:
        async def on_chunk(index: int, chunk: Chunk) -> None:
            self.follow(index, chunk)
            if emit:
                await emit(self.frames(index, chunk))

        return await self.work.finish(on_chunk if emit or self.follows else None)


class ChatReply(Reply):
    """Counts the tokens of reasoning, and lets only one call through where the request wants no more."""

    follows = True

    def __init__(self, work: Work, streams: bool, is_parallel: bool) -> None:
        super().__init__(work, streams)
        self.is_parallel = is_parallel
        self._first_calls: dict[int, FirstCall] = collections.defaultdict(FirstCall)
        self._counts: dict[int, ReasoningCount] = collections.defaultdict(ReasoningCount)

    @property
    def n_reasoning_tokens(self) -> int:
        return sum(each.n_tokens for each in self._counts.values())

    def follow(self, index: int, chunk: Chunk) -> None:
        assert isinstance(chunk, ChatChunk)
        self._counts[index].add(chunk)
        if chunk.tool_call_deltas and not self.is_parallel:
            chunk.tool_call_deltas = tuple(self._first_calls[index].keep(chunk.tool_call_deltas))


def finish_reason(reason: str | None) -> str | None:
    """No API has a word for a text that an abort or a shutdown cut short."""
    return "length" if reason == "cancelled" else reason
