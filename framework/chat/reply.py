"""A reply: a generation that ends where its template says, with its tool calls taken out of the text."""

import collections
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from typing import Any, Literal

import attrs

from framework.chat.calls import CallReader, ToolCall
from framework.generation.results import Chunk, Completion, FinishReason, TokenLogprob
from framework.generation.stream import Stream

ChatFinishReason = FinishReason | Literal["tool_calls"]


@attrs.define
class ChatChunk(Chunk):
    finish_reason: ChatFinishReason | None = None  # type: ignore[assignment]
    logprobs: list[TokenLogprob] | None = None  # named again to keep its place
    tool_calls: tuple[ToolCall, ...] = ()  # whole, in the last chunk


@attrs.frozen(kw_only=True)
class ChatCompletion(Completion):
    finish_reason: ChatFinishReason  # type: ignore[assignment]
    tool_calls: tuple[ToolCall, ...] = ()

    @property
    def message(self) -> dict[str, Any]:
        """The reply in OpenAI's form, to add to the conversation."""
        if not self.tool_calls:
            return {"role": "assistant", "content": self.text}
        calls = [call.to_dict() for call in self.tool_calls]
        return {"role": "assistant", "content": self.text or None, "tool_calls": calls}


class ChatStream(Iterator[ChatChunk], AsyncIterator[ChatChunk]):
    """As `Stream`: read it with `for` or `async for`. Dropping or closing it stops the work."""

    def __init__(
        self,
        stream: Stream,
        end_ids: Collection[int],
        calls: CallReader | None = None,
        marks: Mapping[int, str] | None = None,
        drop_space: bool = False,
    ) -> None:
        """`marks` spells the control tokens that `calls` has to see."""
        self._stream = stream
        self._end_ids = end_ids
        self._calls = calls
        self._marks = marks or {}
        self._drop_space = drop_space
        self._texts: list[str] = []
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
    def text(self) -> str:
        """The text that has been read so far. Any thread may ask for it."""
        return "".join(self._texts)

    def result(self) -> ChatCompletion:
        """Generates whatever is left, and returns the whole."""
        collections.deque(self, maxlen=0)
        done = self._stream.result()
        last = self._last or ChatChunk(text="", tokens=[], finish_reason="cancelled")  # if Ctrl-C took it
        fields = attrs.asdict(done, recurse=False)
        kept = slice(self._n_tokens)  # without an end that the generation itself did not know
        fields.update(tokens=done.tokens[kept], logprobs=done.logprobs and done.logprobs[kept])
        fields.update(text=self.text, finish_reason=last.finish_reason)
        return ChatCompletion(**fields, tool_calls=last.tool_calls)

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
        if self._calls:
            self._take_calls(self._calls, read)
        self._texts.append(read.text)
        self._n_tokens += len(read.tokens)
        if read.finish_reason:
            self._last = read
        return read

    def _take_calls(self, reader: CallReader, chunk: ChatChunk) -> None:
        chunk.text = reader.push(chunk.text + "".join(self._marks.get(token, "") for token in chunk.tokens))
        if chunk.finish_reason:
            held, calls = reader.finish()
            chunk.text, chunk.tool_calls = chunk.text + held, tuple(calls)
            if calls and chunk.finish_reason == "stop":
                chunk.finish_reason = "tool_calls"
