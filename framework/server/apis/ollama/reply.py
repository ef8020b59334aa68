"""Ollama's answers: one object, or a line for each piece."""

import abc
import time
from collections.abc import Sequence

from framework import Chunk, Completion
from framework.chat import ChatChunk, ChatCompletion
from framework.server.apis.common.logprobs import entries
from framework.server.apis.common.replies import Reply, finish_reason
from framework.server.apis.ollama.fields import GeneratingFields
from framework.server.service import Work
from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json, timestamp, to_json


def error_body(error: RequestError) -> Json:
    return {"error": str(error)}


def _nanoseconds(seconds: float) -> int:
    """Never 0, as clients divide by it."""
    return max(round(seconds * 1e9), 1)


def durations(arrived: float, loaded: float) -> Json:
    return {
        "total_duration": _nanoseconds(time.monotonic() - arrived),
        "load_duration": _nanoseconds(loaded - arrived),
    }


def head(model: str) -> Json:
    return {"model": model, "created_at": timestamp(time.time())}


class LinesReply(Reply):
    media_type = "application/x-ndjson"

    def __init__(self, work: Work, fields: GeneratingFields) -> None:
        super().__init__(work, fields.stream)
        self._arrived, self._loaded = fields.arrived, time.monotonic()

    @abc.abstractmethod
    def said(self, written: Chunk | Completion) -> Json:
        """The fields that hold its text, reasoning and calls."""

    def last_words(self, done: Completion) -> Json:
        """What only the last object has, beside the counts."""
        return {}

    def whole(self, results: Sequence[Completion]) -> Json:
        [done] = results
        return self._piece(done) | self._totals(done)

    def frames(self, index: int, chunk: Chunk) -> str:
        has_more = isinstance(chunk, ChatChunk) and (chunk.reasoning or chunk.tool_calls)
        return to_json(self._piece(chunk)) + "\n" if chunk.text or chunk.logprobs or has_more else ""

    def closing(self, results: Sequence[Completion]) -> str:
        return to_json(self._piece(Chunk("", [])) | self._totals(*results)) + "\n"

    def failure(self, error: RequestError) -> str:
        return to_json(error_body(error)) + "\n"

    def _piece(self, written: Chunk | Completion) -> Json:
        piece = {**head(self.work.served.name), **self.said(written), "done": False}
        if written.logprobs:
            piece["logprobs"] = entries(self.work.served.tokenizer, written.logprobs)
        return piece

    def _totals(self, done: Completion) -> Json:
        return {
            "done": True,
            "done_reason": "length" if finish_reason(done.finish_reason) == "length" else "stop",
            **self.last_words(done),
            **durations(self._arrived, self._loaded),
            "prompt_eval_count": done.prompt_tokens,
            "prompt_eval_duration": _nanoseconds(done.timings.prompt_seconds),
            "eval_count": len(done.tokens),
            "eval_duration": _nanoseconds(done.timings.generation_seconds),
        }


def thinking(written: Chunk | Completion) -> Json:
    reasoning = written.reasoning if isinstance(written, ChatChunk | ChatCompletion) else None
    return {"thinking": reasoning} if reasoning else {}
