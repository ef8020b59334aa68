"""What completions and chat completions share: the fields that ask for choices, and the answer."""

import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Literal

import pydantic

from framework import Completion
from framework import Json as Schema
from framework.server.apis.common.admission import MOST_CHOICES
from framework.server.apis.common.replies import finish_reason
from framework.server.apis.common.sampling import Sampling
from framework.server.generation.request import Options
from framework.server.served import Served
from framework.server.wire.fields import Fields, Object, integer, wrong
from framework.server.wire.rendering import Json
from framework.server.wire.sending import event


class NamedSchema(Fields):
    name: str = ""
    body: Object | None = pydantic.Field(None, alias="schema")
    strict: bool = False

    def constraint(self, kind: str, path: str) -> Options:
        if kind == "json_schema" and self.body is None:
            raise wrong(f"{path}.schema", "a JSON Schema")
        schema = (self.body or {"type": "object"}) if kind == "json_object" else self.body or {}
        return (
            {} if kind == "text" else {"json_schema": Schema(schema, strict=True) if self.strict else schema}
        )


class Format(NamedSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None


class StreamOptions(Fields):
    include_usage: bool = False


class ChoiceFields(Sampling):
    n: Annotated[int, integer(1, MOST_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions | None = None
    response_format: Format | None = None

    def generation_options(self, served: Served) -> Options:
        options = super().generation_options(served)
        if form := self.response_format:
            holder = (form.json_schema or form) if form.type == "json_schema" else form
            options |= holder.constraint(form.type, "response_format.json_schema")
        return options


class Choices:
    """Writes an answer around the fields of its choices."""

    def __init__(self, fields: ChoiceFields, model: str, id_prefix: str, kind: str) -> None:
        self._n = fields.n
        self._streams_usage = bool(fields.stream_options and fields.stream_options.include_usage)
        self._head = {
            "id": f"{id_prefix}-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, results: Sequence[Completion], each: Sequence[Json], **usage: Json) -> Json:
        choices = [_choice(at, each[at], done.finish_reason) for at, done in enumerate(results)]
        return {**self._head, "choices": choices, **self._totals(results, usage)}

    def piece(self, index: int, fields: Json, reason: str | None = None) -> Json:
        usage = {"usage": None} if self._streams_usage else {}
        return {**self._head, "choices": [_choice(index, fields, reason)], **usage}

    def closing(self, results: Sequence[Completion], **usage: Json) -> str:
        totals = event({**self._head, "choices": [], **self._totals(results, usage)})
        return (totals if self._streams_usage else "") + "data: [DONE]\n\n"

    def _totals(self, results: Sequence[Completion], more: Json) -> Json:
        prompts, timings = results[:: self._n], results[0].timings
        n_read = sum(each.prompt_tokens for each in prompts)
        n_written = sum(len(each.tokens) for each in results)
        return {
            "usage": {
                "prompt_tokens": n_read,
                "completion_tokens": n_written,
                "total_tokens": n_read + n_written,
                "prompt_tokens_details": {
                    "cached_tokens": sum(each.timings.cached_tokens for each in prompts)
                },
                **more,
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
