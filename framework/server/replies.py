"""Generations as OpenAI's objects, whole or as events."""

import abc
import collections
import secrets
import time
from collections.abc import Sequence

import attrs
from starlette.responses import Response

from framework import Chunk, Completion, TokenLogprob
from framework.chat import ChatChunk, ChatCompletion
from framework.server.fields import Fields
from framework.server.following import FirstCall, ReasoningCount, joined_by_call
from framework.server.logprobs import TextLogprobs, chat_logprobs, joined
from framework.server.reasoning_fields import shows_reasoning
from framework.server.rendering import Json, slices, to_json
from framework.server.responses import Emit, EventStream, large_response
from framework.server.service import Work, finish_reason

_MOST_CHOICES = 16
_HOLE = "\0"  # marks where a frame takes its text; no other part of one can hold it


def _event(content: Json) -> str:
    return f"data: {to_json(content)}\n\n"


class Reply(abc.ABC):
    """Each prompt has `n` streams in a row."""

    id_prefix: str
    kind: str
    chunk_kind: str
    follows = False

    def __init__(self, work: Work, fields: Fields) -> None:
        self.n = fields.integer("n", 1, 1, _MOST_CHOICES)
        self._work = work
        self._tokenizer = work.served.tokenizer
        self._streams = fields.get("stream", bool)
        self._streams_usage = fields.inner("stream_options").get("include_usage", bool)
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "object": self.chunk_kind if self._streams else self.kind,
            "created": int(time.time()),
            "model": work.served.name,
        }

    @abc.abstractmethod
    def whole(self, index: int, done: Completion) -> Json:
        """The fields of a choice, but for its index and reason."""

    @abc.abstractmethod
    def opening(self, index: int) -> Json | None:
        """Those of its first event, if one goes before the text."""

    @abc.abstractmethod
    def text(self, text: str) -> Json:
        """Those of an event with nothing but text."""

    @abc.abstractmethod
    def details(self, index: int, chunk: Chunk) -> Json | None:
        """Those of a chunk's event, if it has more than text."""

    async def follow(self, index: int, chunk: Chunk) -> None:  # noqa: B027 (most replies need nothing)
        """Sees each chunk, also where the answer is sent whole."""

    def usage_details(self) -> Json:
        return {}

    async def response(self) -> Response:
        if self._streams:
            return EventStream(self._produce, _event)
        results = await self._work.finish(self.follow if self.follows else None)
        choices = [_choice(i, self.whole(i, done), done.finish_reason) for i, done in enumerate(results)]
        return await large_response({**self._head, "choices": choices, **self._totals(results)})

    async def _produce(self, emit: Emit) -> None:
        def content(index: int, fields: Json, reason: str | None = None) -> Json:
            usage = {"usage": None} if self._streams_usage else {}
            return {**self._head, "choices": [_choice(index, fields, reason)], **usage}

        indices = range(len(self._work.streams))
        around = [_event(content(index, self.text(_HOLE))).rsplit(to_json(_HOLE), 1) for index in indices]

        async def on_chunk(index: int, chunk: Chunk) -> None:
            await self.follow(index, chunk)
            if fields := self.details(index, chunk):
                await emit(_event(content(index, fields)))
            elif chunk.text:
                await emit(to_json(chunk.text).join(around[index]))
            if chunk.finish_reason:
                await emit(_event(content(index, self.text(""), chunk.finish_reason)))

        for index in indices:
            if fields := self.opening(index):  # an echo may be large
                await emit("data: ")
                async for text in slices(content(index, fields)):
                    await emit(text)
                await emit("\n\n")
        results = await self._work.finish(on_chunk)
        if self._streams_usage:
            await emit(_event({**self._head, "choices": [], **self._totals(results)}))
        await emit("data: [DONE]\n\n")

    def _totals(self, results: Sequence[Completion]) -> Json:
        prompts, timings = results[:: self.n], results[0].timings
        n_read, n_written = (
            sum(each.prompt_tokens for each in prompts),
            sum(len(each.tokens) for each in results),
        )
        return {
            "usage": {
                "prompt_tokens": n_read,
                "completion_tokens": n_written,
                "total_tokens": n_read + n_written,
                "prompt_tokens_details": {
                    "cached_tokens": sum(each.timings.cached_tokens for each in prompts)
                },
                **self.usage_details(),
            },
            "timings": {
                "prompt_seconds": timings.prompt_seconds,
                "prompt_tokens_per_second": timings.prompt_tokens_per_second,
                "tokens_per_second": timings.tokens_per_second,
            },
        }


def _choice(index: int, fields: Json, reason: str | None) -> Json:
    choice = {"index": index, "logprobs": None, **fields, "finish_reason": finish_reason(reason)}
    return choice | {"cancelled": True} if reason == "cancelled" else choice  # how the page tells a shutdown


@attrs.frozen
class Echo:
    """A prompt that goes before its texts."""

    text: str
    first_token: int
    scores: Sequence[TokenLogprob]  # of the later tokens


class TextReply(Reply):
    id_prefix = "cmpl"
    kind = chunk_kind = "text_completion"

    def __init__(self, work: Work, fields: Fields) -> None:
        super().__init__(work, fields)
        self.echoes: list[Echo] = []  # for each prompt, if the request wants them
        self._has_logprobs = fields.given.get("logprobs") is not None
        self._logprobs: dict[int, TextLogprobs] = {}

    def whole(self, index: int, done: Completion) -> Json:
        rest = self._scored(index, Chunk(done.text, done.tokens, logprobs=done.logprobs))
        if not (start := self.opening(index)):
            return rest
        if self._has_logprobs:
            start["logprobs"] = joined(start["logprobs"], rest["logprobs"])
        return start | {"text": start["text"] + done.text}

    def opening(self, index: int) -> Json | None:
        if not self.echoes:
            return None
        echo = self.echoes[index // self.n]
        logprobs = (
            TextLogprobs(self._tokenizer).prompt(echo.first_token, echo.scores)
            if self._has_logprobs
            else None
        )
        return {"text": echo.text, "logprobs": logprobs}

    def text(self, text: str) -> Json:
        return {"text": text}

    def details(self, index: int, chunk: Chunk) -> Json | None:
        return self._scored(index, chunk) if chunk.logprobs else None

    def _scored(self, index: int, chunk: Chunk) -> Json:
        if index not in self._logprobs:
            offset = len(self.echoes[index // self.n].text) if self.echoes else 0
            self._logprobs[index] = TextLogprobs(self._tokenizer, offset)
        logprobs = None if chunk.logprobs is None else self._logprobs[index](chunk.logprobs)
        return {"text": chunk.text, "logprobs": logprobs}


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"
    follows = True

    def __init__(self, work: Work, fields: Fields) -> None:
        super().__init__(work, fields)
        self._is_parallel = fields.get("parallel_tool_calls", bool, True)
        self._shows_reasoning = shows_reasoning(fields)
        self._first_calls: dict[int, FirstCall] = collections.defaultdict(FirstCall)
        self._counts: dict[int, ReasoningCount] = collections.defaultdict(ReasoningCount)

    async def follow(self, index: int, chunk: Chunk) -> None:
        assert isinstance(chunk, ChatChunk)
        self._counts[index].add(chunk)

    def usage_details(self) -> Json:
        n_tokens = sum(each.n_tokens for each in self._counts.values())
        return {"completion_tokens_details": {"reasoning_tokens": n_tokens}}

    def whole(self, index: int, done: Completion) -> Json:
        assert isinstance(done, ChatCompletion)
        shown = attrs.evolve(
            done,
            tool_calls=done.tool_calls if self._is_parallel else done.tool_calls[:1],
            reasoning=done.reasoning if self._shows_reasoning else None,
        )
        message = shown.message | {"refusal": None}
        logprobs = None if done.logprobs is None else chat_logprobs(self._tokenizer, done.logprobs)
        return {"message": message, "logprobs": logprobs}

    def opening(self, index: int) -> Json:
        return {"delta": {"role": "assistant", "content": ""}}

    def text(self, text: str) -> Json:
        return {"delta": {"content": text} if text else {}}

    def details(self, index: int, chunk: Chunk) -> Json | None:
        assert isinstance(chunk, ChatChunk)
        delta: Json = {}
        if chunk.reasoning and self._shows_reasoning:
            delta["reasoning_content"] = chunk.reasoning
        pieces = chunk.tool_call_deltas
        if pieces and (calls := pieces if self._is_parallel else self._first_calls[index].keep(pieces)):
            delta["tool_calls"] = [each.to_dict() for each in joined_by_call(calls)]
        if not (delta or chunk.logprobs):
            return None
        logprobs = chat_logprobs(self._tokenizer, chunk.logprobs) if chunk.logprobs else None
        return {"delta": self.text(chunk.text)["delta"] | delta, "logprobs": logprobs}
