"""KoboldAI's answers and errors."""

import collections
from collections.abc import Sequence

import attrs

from framework import Chunk, Completion
from framework.server.apis.common.logprobs import TextLogprobs, chat_logprobs
from framework.server.apis.common.replies import Reply, finish_reason
from framework.server.apis.kobold.fields import GenerateFields
from framework.server.served import Served
from framework.server.service import Work
from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json, to_json

_MOST_REMEMBERED = 32
_ERROR_TYPES = {401: "unauthorized", 404: "not_found", 500: "server_error", 503: "service_unavailable"}


def error_body(error: RequestError) -> Json:
    detail = {"msg": str(error), "type": _ERROR_TYPES.get(error.status, "bad_input")}
    return {"detail": detail | ({"error": "Unauthorized"} if error.status == 401 else {})}


class Finished(collections.OrderedDict[str, Completion]):
    """The latest generations, by their `genkey`."""

    def remember(self, key: str, done: Completion) -> None:
        self[key] = done
        self.move_to_end(key)
        if len(self) > _MOST_REMEMBERED:
            self.popitem(last=False)


class GenerateReply(Reply):
    def __init__(self, work: Work, streams: bool, fields: GenerateFields, finished: Finished) -> None:
        super().__init__(work, streams)
        self._trims = fields.trim_stop
        self._finished = finished

    def whole(self, results: Sequence[Completion]) -> Json:
        done = self._remembered(*results)
        result: Json = {
            "text": done.text,
            "finish_reason": finish_reason(done.finish_reason),
            "prompt_tokens": done.prompt_tokens,
            "completion_tokens": len(done.tokens),
            "logprobs": logprobs_of(self.work.served, done),
            "tool_calls": [],
        }
        return {"results": [result]}

    def frames(self, index: int, chunk: Chunk) -> str:
        return chunk.text and _event(chunk.text)

    def closing(self, results: Sequence[Completion]) -> str:
        done = self._remembered(*results)
        stop = done.text[len(results[0].text) :]
        return (stop and _event(stop)) + _event("", finish_reason(done.finish_reason))

    def failure(self, error: RequestError) -> str:
        return _event("", "error", f', "error": {to_json(error_body(error)["detail"])}')

    def _remembered(self, done: Completion) -> Completion:
        if done.stop_string and not self._trims:
            done = attrs.evolve(done, text=done.text + done.stop_string)
        if self.work.key:
            self._finished.remember(self.work.key, done)
        return done


def _event(text: str, reason: str | None = None, more: str = "") -> str:
    ending = to_json(reason) if reason else "null"
    return f'event: message\ndata: {{"token": {to_json(text)}, "finish_reason": {ending}{more}}}\n\n'


def logprobs_of(served: Served, done: Completion | None) -> Json | None:
    if done is None or (scores := done.logprobs) is None:
        return None
    return chat_logprobs(served.tokenizer, scores) | TextLogprobs(served.tokenizer)(scores)
