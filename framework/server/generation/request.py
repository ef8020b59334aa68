"""From what is asked to the library's streams."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from framework import Json, Stream
from framework.chat import ChatStream, stream_infill
from framework.server.generation.conversation import Conversation
from framework.server.served import Prompt, Served
from framework.server.wire.rendering import to_json

AnyStream = Stream | ChatStream
Options = dict[str, Any]

_MULTIPLYING = re.compile(r"\$ref|allOf|anyOf|oneOf")
_LONGEST_PLAIN = 2048  # characters of a constraint


@attrs.frozen
class Gap:
    prefix: str
    suffix: str
    files: Sequence[tuple[str, str]] = ()  # the names and texts of others, which go before it


Input = Prompt | Conversation | Gap


@attrs.frozen
class GenerationRequest:
    """`n` texts for each input, with the options of the library's `generate`.

    A seed is that of each input's first text, and the others count on from it.
    """

    inputs: Sequence[Input]
    options: Options
    n: int = 1
    may_compile_slowly: bool = attrs.field(init=False)

    @may_compile_slowly.default
    def _has_intricate_constraint(self) -> bool:
        options = self.options
        schema = options.get("json_schema")
        text = to_json([schema.schema if isinstance(schema, Json) else schema, options.get("regex")])
        is_intricate = len(text) > _LONGEST_PLAIN or _MULTIPLYING.search(text) or options.get("grammar")
        return bool(is_intricate) or any(
            isinstance(each, Conversation) and each.tools and each.tool_choice != "none"
            for each in self.inputs
        )

    def streams(self, served: Served) -> Iterator[AnyStream]:
        """Each belongs in a thread, as tokenising, templates and grammars take time."""
        model = served.model
        seed = self.options.get("seed", model.info.generation_defaults.get("seed"))
        seeds = [None if seed in (None, -1) else (seed + index) % 2**64 for index in range(self.n)]
        choices = [self.options | {"seed": seed} for seed in seeds]
        for given in self.inputs:
            if isinstance(given, Conversation):
                given.require_short(served)
                chat = given.options(served)
                yield from (model.stream_chat(given.messages, **chat | options) for options in choices)
            elif isinstance(given, Gap):
                served.require_short(len(given.prefix) + len(given.suffix))
                yield from (
                    stream_infill(model, given.prefix, given.suffix, files=given.files, **options)
                    for options in choices
                )
            else:
                ids = served.raw_prompt(given)
                yield from (model.stream(ids, **options) for options in choices)
