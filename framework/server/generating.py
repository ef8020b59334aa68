"""The one request for texts that every API translates its own into."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from framework import Json, Stream
from framework.chat import ChatStream, stream_infill
from framework.server.rendering import to_json
from framework.server.responses import too_long
from framework.server.served import Prompt, Served

AnyStream = Stream | ChatStream
Options = dict[str, Any]

_MULTIPLYING = re.compile(r"\$ref|allOf|anyOf|oneOf")
_LONGEST_PLAIN = 2048  # characters of a constraint


@attrs.frozen
class Conversation:
    messages: list[Any]


@attrs.frozen
class Gap:
    prefix: str
    suffix: str


@attrs.frozen
class GenerationRequest:
    """`n` texts for each input. The options are those of the library's `generate`, or of its `chat`."""

    inputs: Sequence[Prompt | Conversation | Gap]
    options: Options
    n: int = 1
    seed: int | None = None  # of each input's first text; the others count on from it
    may_compile_slowly: bool = attrs.field(init=False)

    @may_compile_slowly.default
    def _has_intricate_constraint(self) -> bool:
        options = self.options
        schema = options.get("json_schema")
        text = to_json([schema.schema if isinstance(schema, Json) else schema, options.get("regex")])
        is_intricate = len(text) > _LONGEST_PLAIN or _MULTIPLYING.search(text) or options.get("grammar")
        return bool(is_intricate or (options.get("tools") and options.get("tool_choice") != "none"))

    def streams(self, served: Served) -> Iterator[AnyStream]:
        """Each belongs in a thread, as tokenising, templates and grammars take time."""
        model = served.model
        seeds = [None if self.seed is None else (self.seed + index) % 2**64 for index in range(self.n)]
        choices = [self.options | {"seed": seed} for seed in seeds]
        for given in self.inputs:
            if isinstance(given, Conversation):
                self._require_short(served, given.messages)
                yield from (model.stream_chat(given.messages, **options) for options in choices)
            elif isinstance(given, Gap):
                served.require_short(len(given.prefix) + len(given.suffix))
                yield from (
                    stream_infill(model, given.prefix, given.suffix, **options) for options in choices
                )
            else:
                ids = served.raw_prompt(given)
                yield from (model.stream(ids, **options) for options in choices)

    def _require_short(self, served: Served, messages: list[Any]) -> None:
        if len(messages) > (context := served.model.context_length):
            raise too_long(f"there are {len(messages)} messages, but the context holds {context} tokens")
        served.require_short(_length(messages) + len(to_json(self.options.get("tools") or [])))


def _length(content: Any) -> int:
    """Of the text in messages or their parts, however malformed they are."""
    if isinstance(content, list):
        return sum(
            1 + _length(each.get("content") or each.get("text")) for each in content if type(each) is dict
        )
    return len(content) if isinstance(content, str) else 0
