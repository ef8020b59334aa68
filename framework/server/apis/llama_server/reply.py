"""llama.cpp's answers and errors."""

import collections
from collections.abc import Sequence
from typing import Any

import attrs

from framework import Chunk, Completion
from framework.server.apis.common.logprobs import entries
from framework.server.apis.common.replies import Reply
from framework.server.apis.llama_server.fields import TextFields
from framework.server.apis.llama_server.lines import LineLimits
from framework.server.service import Work
from framework.server.wire.errors import TOO_LONG, RequestError
from framework.server.wire.rendering import Json
from framework.server.wire.sending import event

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    500: "server_error",
    503: "unavailable_error",
}


def error_body(error: RequestError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
    kind = "exceed_context_size_error" if error.code == TOO_LONG else kind
    return {"error": {"code": error.status, "message": str(error), "type": kind}}


class TextReply(Reply):
    def __init__(self, work: Work, fields: TextFields, is_truncated: bool = False) -> None:
        super().__init__(work, fields.stream)
        self.follows = fields.n_indent > 0 or fields.t_max_predict_ms > 0
        self._fields = fields
        self._is_truncated = is_truncated
        self._limits: dict[int, LineLimits] = collections.defaultdict(
            lambda: LineLimits(fields.n_indent, fields.t_max_predict_ms / 1000)
        )
        self._kept: dict[int, list[Chunk]] = collections.defaultdict(list)
        self._n_sent: collections.Counter[int] = collections.Counter()

    def follow(self, index: int, chunk: Chunk) -> None:
        if not self.follows:
            return
        if (limits := self._limits[index]).is_reached:  # the model was already further
            chunk.text, chunk.tokens, chunk.logprobs = "", [], None
            return
        chunk.text = limits.kept(chunk.text)
        self._kept[index].append(chunk)
        if limits.is_reached:
            self.work.streams[index].cancel()

    def whole(self, results: Sequence[Completion]) -> Json | list[Json]:
        answers = []
        for index, done in enumerate(map(self._cut, range(len(results)), results)):
            tokens: Json = {} if self._fields.return_tokens else {"tokens": []}
            answers.append(self._chosen(self._piece(index, done) | tokens | self._totals(done)))
        return answers if len(answers) > 1 else answers[0]

    def frames(self, index: int, chunk: Chunk) -> str:
        self._n_sent[index] += len(chunk.tokens)
        counts = {
            "tokens_predicted": self._n_sent[index],
            "tokens_evaluated": self.work.streams[index].prompt_tokens,
        }
        return event(self._piece(index, chunk) | counts) if chunk.text or chunk.tokens else ""

    def closing(self, results: Sequence[Completion]) -> str:
        return "".join(
            event(self._chosen(self._piece(index, Chunk("", [])) | self._totals(self._cut(index, done))))
            for index, done in enumerate(results)
        )

    def failure(self, error: RequestError) -> str:
        return event(error_body(error))

    def _cut(self, index: int, done: Completion) -> Completion:
        if not self._limits[index].is_reached:
            return done
        text = "".join(chunk.text for chunk in self._kept[index])
        kept = slice(sum(len(chunk.tokens) for chunk in self._kept[index]))
        logprobs = done.logprobs and done.logprobs[kept]
        return attrs.evolve(
            done,
            text=text,
            tokens=done.tokens[kept],
            logprobs=logprobs,
            finish_reason="length",
            stop_string=None,
        )

    def _piece(self, index: int, written: Chunk | Completion) -> Json:
        piece = {"index": index, "content": written.text, "tokens": written.tokens, "stop": False}
        if written.logprobs:
            piece["completion_probabilities"] = entries(
                self.work.served.tokenizer, written.logprobs, ids=True
            )
        return piece

    def _totals(self, done: Completion) -> Json:
        timings, context = done.timings, self.work.served.model.context_length
        return {
            "stop": True,
            "model": self.work.served.name,
            "stop_type": "word" if done.stop_string else "eos" if done.finish_reason == "stop" else "limit",
            "stopping_word": done.stop_string or "",
            "has_new_line": "\n" in done.text,
            "truncated": self._is_truncated or done.prompt_tokens + len(done.tokens) >= context,
            "tokens_predicted": len(done.tokens),
            "tokens_evaluated": done.prompt_tokens,
            "tokens_cached": timings.cached_tokens,
            "generation_settings": {"seed": done.seed, "n_ctx": context},
            "timings": {
                "cache_n": timings.cached_tokens,
                **_pace("prompt", timings.prompt_tokens, timings.prompt_seconds),
                **_pace("predicted", timings.generated_tokens, timings.generation_seconds),
                "predicted_n": len(done.tokens),
            },
        }

    def _chosen(self, answer: Json) -> Json:
        """The request may name the fields that it wants, inner ones as in `timings/prompt_n`."""
        found = {path: _at(answer, path) for path in self._fields.response_fields}
        return {path: value for path, value in found.items() if value is not None} if found else answer


def _pace(name: str, n_tokens: int, seconds: float) -> Json:
    return {
        f"{name}_n": n_tokens,
        f"{name}_ms": 1000 * seconds,
        f"{name}_per_token_ms": 1000 * seconds / max(n_tokens, 1),
        f"{name}_per_second": n_tokens / seconds if seconds else 0.0,
    }


def _at(value: Any, path: str) -> Any:
    for key in path.split("/", 2):
        value = value.get(key) if isinstance(value, dict) else None
    return value
