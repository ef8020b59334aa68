"""The fields that Ollama's routes share."""

import math
import re
import time
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator

from framework.server.apis.common.admission import ModelFields
from framework.server.apis.common.logprobs import Alternatives
from framework.server.apis.common.sampling import Effort, Limit, Sampling
from framework.server.generation.conversation import Conversation
from framework.server.generation.reasoning import Reasoning
from framework.server.generation.request import GenerationRequest, Input
from framework.server.served import Served
from framework.server.wire.fields import Fields, Integer, expecting, integer, is_number, unimplemented
from framework.server.wire.rendering import Json

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(rf"(\d+(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[-+]?(\d+|({_SPAN.pattern})+)")
_FOREVER = 1e9  # seconds, from which on there is no need for a timer


def _is_duration(given: Any) -> bool:
    return is_number(given) or (
        isinstance(given, str) and len(given) < 64 and bool(_DURATION.fullmatch(given))
    )


def _seconds(given: float | str) -> float:
    """A negative duration has no end."""
    if isinstance(given, str):
        spans = [float(count) * _UNITS[unit] for count, unit in _SPAN.findall(given)]
        given = float(given) if not spans else -sum(spans) if given.startswith("-") else sum(spans)
    return given if 0 <= given < _FOREVER else math.inf


def _schema(given: Any) -> Any:
    return {"type": "object"} if given == "json" else given or None


def _as_think(given: Any) -> Any:
    return {"effort": given} if isinstance(given, str) else {"switch": given}


Duration = Annotated[float, expecting('seconds, or a duration such as "5m"', _is_duration, _seconds)]
Format = Annotated[
    Json | None,
    expecting(
        '"json" or a JSON Schema', lambda given: given in ("", "json") or isinstance(given, dict), _schema
    ),
]
NoImages = Annotated[None, unimplemented("models read only text")]


class Options(Sampling):
    """Those for threads, batches and devices change no result, and are the operator's."""

    num_predict: Annotated[int, integer(-2)] | None = None  # both negative ones are no limit
    num_ctx: Integer = 0
    num_keep: Limit | None = None

    def context(self, served: Served) -> int:
        """As in Ollama, more than the model has is all that it has."""
        most = served.model.context_length
        return min(self.num_ctx, most) if self.num_ctx > 0 else most


class Think(Fields):
    switch: bool | None = None
    effort: Effort | None = None


class RunningFields(ModelFields):
    options: Options = pydantic.Field(default_factory=Options)
    keep_alive: Duration | None = None
    truncate: bool = False  # unlike in Ollama, no input is cut unless that is asked for
    _arrived: float = pydantic.PrivateAttr(default_factory=time.monotonic)

    @property
    def arrived(self) -> float:
        return self._arrived

    @property
    def idle_seconds(self) -> float | None:
        return self.keep_alive


class GeneratingFields(RunningFields):
    stream: bool = True
    format: Format = None
    think: Annotated[Think, BeforeValidator(_as_think)] | None = None
    shift: bool = False
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    def conversation(self, served: Served, messages: list[Json], tools: list[Any]) -> Conversation:
        reasoning = Reasoning(self.think.switch, self.think.effort) if self.think else Reasoning()
        conversation = Conversation(messages, tools, reasoning=reasoning)
        return conversation.truncated(served, self.options.context(served)) if self.truncate else conversation

    def request_for(self, served: Served, given: Input) -> GenerationRequest:
        own, context = self.options, self.options.context(served)
        options = own.generation_options(served) | {"context_length": context}
        if own.num_predict is not None:
            options["max_tokens"] = own.num_predict if own.num_predict >= 0 else None
        if self.shift or (self.truncate and not isinstance(given, Conversation)):
            options |= {"overflow": "smart", "keep": own.num_keep if own.num_keep != -1 else context // 2}
            if options.get("max_tokens") is None:  # a model that never ends its text would never stop
                options["max_tokens"] = 10 * context
        if self.format is not None:
            options["json_schema"] = self.format
        if self.logprobs or self.top_logprobs:
            options["logprobs"] = self.top_logprobs
        return GenerationRequest([given], options)
