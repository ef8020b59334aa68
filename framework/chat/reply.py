"""A reply: a generation that ends where its template says, split into reasoning, text and calls."""

import collections
import json
from collections.abc import AsyncIterator, Collection, Iterator
from typing import Any, Literal

import attrs

from framework.chat.calls import ToolCall, ToolCallDelta
from framework.chat.messages import REASONING
from framework.chat.reading.reader import ReplyReader
from framework.generation.results import Chunk, Completion, FinishReason, TokenLogprob
from framework.generation.stream import Stream

ChatFinishReason = FinishReason | Literal["tool_calls"]


@attrs.define
class ChatChunk(Chunk):
    finish_reason: ChatFinishReason | None = None  # type: ignore[assignment]
    logprobs: list[TokenLogprob] | None = None  # named again to keep its place
    tool_calls: tuple[ToolCall, ...] = ()  # whole, in the last chunk
    reasoning: str = ""
    tool_call_deltas: tuple[ToolCallDelta, ...] = ()


@attrs.frozen(kw_only=True)
class ChatCompletion(Completion):
    finish_reason: ChatFinishReason  # type: ignore[assignment]
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str | None = None
    prefill: str = attrs.field(default="", repr=False)  # the caller's start of the answer

    @property
    def _json_text(self) -> str:
        """The prefill may begin the value, or only lead up to it."""
        try:
            json.loads(whole := self.prefill + self.text)
        except (ValueError, RecursionError):
            return self.text
        return whole

    @property
    def message(self) -> dict[str, Any]:
        """The reply in OpenAI's form, to add to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message[REASONING] = self.reasoning
        if self.tool_calls:
            message.update(content=self.text or None, tool_calls=[call.to_dict() for call in self.tool_calls])
        return message


class ChatStream(Iterator[ChatChunk], AsyncIterator[ChatChunk]):
    """As `Stream`: read it with `for` or `async for`. Dropping or closing it stops the work."""

    def __init__(
        self,
        stream: Stream,
        end_ids: Collection[int],
        reader: ReplyReader | None = None,
        drop_space: bool = False,
        prefill: str = "",
    ) -> None:
        self._stream = stream
        self._end_ids = end_ids
        self._reader = reader
        self._drop_space = drop_space
        self._prefill = prefill
        self._texts: list[str] = []
        self._reasonings: list[str] = []
        self._n_tokens = 0
        self._last: ChatChunk | None = None

    def __next__(self) -> ChatChunk:
        if self._last:
            raise StopIteration
        return self._read(next(self._stream))

    async def __anext__(self) -> ChatChunk:
        if self._last:
            raise StopAsyncIteration
        return self._read(await anext(self._stream))

    @property
    def prompt_tokens(self) -> int:
        return self._stream.prompt_tokens

    @property
    def text(self) -> str:
        """The text that has been read so far. Any thread may ask for it."""
        return "".join(self._texts)

    @property
    def reasoning(self) -> str:
        """As `text`, for the reasoning."""
        return "".join(self._reasonings)

    def result(self) -> ChatCompletion:
        """Generates whatever is left, and returns the whole."""
        collections.deque(self, maxlen=0)
        done = self._stream.result()
        last = self._last or ChatChunk(text="", tokens=[], finish_reason="cancelled")  # if Ctrl-C took it
        fields = attrs.asdict(done, recurse=False)
        kept = slice(self._n_tokens)  # without an end that the generation itself did not know
        fields.update(tokens=done.tokens[kept], logprobs=done.logprobs and done.logprobs[kept])
        fields.update(text=self.text, finish_reason=last.finish_reason, prefill=self._prefill)
        return ChatCompletion(**fields, tool_calls=last.tool_calls, reasoning=self.reasoning or None)

    async def aresult(self) -> ChatCompletion:
        """`result` for a coroutine."""
        async for _ in self:
            pass
        await self._stream.aresult()
        return self.result()

    def cancel(self) -> None:
        """Ends the reply where it is, within a fraction of a second. Any thread may call it."""
        self._stream.cancel()

    close = cancel

    def __enter__(self) -> "ChatStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def _read(self, chunk: Chunk) -> ChatChunk:
        if chunk.tokens and chunk.tokens[0] in self._end_ids:
            self.cancel()
            chunk = Chunk("", [], "stop", None if chunk.logprobs is None else [])
        read = ChatChunk(chunk.text, chunk.tokens, chunk.finish_reason, chunk.logprobs)
        if self._drop_space and read.text:
            read.text, self._drop_space = read.text.removeprefix(" "), False
        if self._reader:
            self._split(self._reader, read)
        self._texts.append(read.text)
        self._n_tokens += len(read.tokens)
        if read.finish_reason:
            self._last = read
        return read

    def _split(self, reader: ReplyReader, chunk: ChatChunk) -> None:
        is_last = chunk.finish_reason is not None
        chunk.text, chunk.reasoning, chunk.tool_call_deltas = reader.push(chunk.text, chunk.tokens, is_last)
        self._reasonings.append(chunk.reasoning)
        if is_last:
            chunk.tool_calls = tuple(reader.calls)
            if chunk.tool_calls and chunk.finish_reason == "stop":
                chunk.finish_reason = "tool_calls"
