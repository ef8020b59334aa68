"""A response, whole or as events."""

import itertools
import json
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from framework import Completion, TokenLogprob
from framework.server.apis.common.logprobs import entries
from framework.server.apis.common.parts import Part, PartsReply
from framework.server.apis.common.replies import finish_reason
from framework.server.apis.common.transcript import sealed
from framework.server.apis.openai.errors import error_body
from framework.server.apis.openai.responses.fields import ResponseFields
from framework.server.apis.openai.responses.items import Whole, is_usable
from framework.server.apis.openai.responses.store import Store, item_id, listed, new_id
from framework.server.apis.openai.responses.tools import INPUT, Custom, WebSearch, offered
from framework.server.service import Work
from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json, to_json
from framework.server.wire.sending import event

# For each kind of prose: the events' name for its part and for its text, and the key of the part's index.
_PROSE = {
    "output_text": ("content_part", "output_text", "content_index"),
    "reasoning_text": ("content_part", "reasoning_text", "content_index"),
    "summary_text": ("reasoning_summary_part", "reasoning_summary_text", "summary_index"),
}
_REPEATED = (
    *("instructions", "metadata", "parallel_tool_calls", "previous_response_id", "store"),
    *("temperature", "tool_choice", "top_logprobs", "top_p", "truncation"),
)
_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}


class ResponseReply(PartsReply):
    def __init__(
        self, work: Work, fields: ResponseFields, store: Store, history: list[Json], items: list[Whole]
    ) -> None:
        super().__init__(work, fields.stream, fields.parallel_tool_calls)
        self._store = store
        self._tools = {each.name: each for each in offered(fields.tools)}
        self._seals = "reasoning.encrypted_content" in fields.include
        # No model here writes a summary, and a client that asks for one shows nothing else.
        self._is_summary = bool(fields.reasoning and fields.reasoning.summary not in (None, "none"))
        self._head = _head(fields, work.served.name)
        self._asked = (to_json(history), listed(items, self._head["id"])) if fields.store else None
        self._output: list[Json] = []
        self._numbers = itertools.count()

    def whole(self, results: Sequence[Completion]) -> Json:
        [done] = results
        is_cut, n_cached = finish_reason(done.finish_reason) == "length", done.timings.cached_tokens
        response = self._head | {
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "completed_at": None if is_cut else int(time.time()),
            "output": [each for each in self._output if self.streams or is_usable(each)],
            "usage": {
                "input_tokens": done.prompt_tokens,
                "input_tokens_details": {"cached_tokens": n_cached, "cache_write_tokens": 0},
                "output_tokens": len(done.tokens),
                "output_tokens_details": {"reasoning_tokens": self.n_reasoning_tokens},
                "total_tokens": done.prompt_tokens + len(done.tokens),
            },
        }
        if self._asked:  # before the client has it, so that its next request finds it
            self._store.add(response, *self._asked)
        return response

    async def opening(self) -> AsyncIterator[str]:
        yield self._event("created", response=self._head) + self.sign_of_life()

    def sign_of_life(self) -> str:
        return self._event("in_progress", response=self._head)

    def opened(self, part: Part) -> str:
        item = self._item(part, "in_progress")
        frames = self._event("output_item.added", output_index=len(self._output), item=item)
        if part.kind == "call":
            return frames
        name, _, key = _PROSE[self._prose_kind(part)]
        return frames + self._about(part, f"{name}.added", **{key: 0}, part=self._prose_part(part))

    def added(self, part: Part, text: str, logprobs: Sequence[TokenLogprob]) -> str:
        if part.kind == "call":
            is_held = self._is_custom(part)  # its text is inside a JSON string
            return "" if is_held else self._about(part, "function_call_arguments.delta", delta=text)
        _, name, key = _PROSE[self._prose_kind(part)]
        return self._about(part, f"{name}.delta", **{key: 0}, delta=text, **self._scores(part, logprobs))

    def closed(self, part: Part) -> str:
        item = self._item(part, "incomplete" if part.broke_off else "completed")
        if part.kind != "call":
            part_name, name, key = _PROSE[self._prose_kind(part)]
            scores = self._scores(part, part.logprobs)
            frames = self._about(part, f"{name}.done", **{key: 0}, text=part.text, **scores)
            frames += self._about(part, f"{part_name}.done", **{key: 0}, part=self._prose_part(part))
        elif self._is_custom(part):
            frames = self._about(part, "custom_tool_call_input.delta", delta=item["input"])
            frames += self._about(part, "custom_tool_call_input.done", input=item["input"])
        else:
            frames = self._about(part, "function_call_arguments.done", name=item["name"], arguments=part.text)
        frames += self._event("output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)
        return frames

    def closing(self, results: Sequence[Completion]) -> str:
        response = self.whole(results)
        return self._event(response["status"], response=response)

    def failure(self, error: RequestError) -> str:
        """Some clients look for the first of these events, and some for the second."""
        cause = {"code": error.code or "server_error", "message": str(error), "param": error.param}
        first = {"type": "error", "sequence_number": next(self._numbers), **cause, **error_body(error)}
        failed = self._head | {"status": "failed", "error": cause, "output": self._output}
        return event(first, "error") + self._event("failed", response=failed)

    def _event(self, name: str, /, **content: Any) -> str:
        if not self.streams:
            return ""
        kind = f"response.{name}"
        return event({"type": kind, "sequence_number": next(self._numbers), **content}, kind)

    def _about(self, about: Part, name: str, /, **content: Any) -> str:
        return self._event(name, item_id=self._id(about), output_index=len(self._output), **content)

    def _id(self, part: Part) -> str:
        return item_id(_ID_PREFIXES[part.kind], self._head["id"], len(self._output))

    def _is_custom(self, part: Part) -> bool:
        return isinstance(self._tools[part.name].tool, Custom)

    def _prose_kind(self, part: Part) -> str:
        return (
            "output_text" if part.kind == "text" else "summary_text" if self._is_summary else "reasoning_text"
        )

    def _prose_part(self, part: Part) -> Json:
        found = {"type": self._prose_kind(part), "text": part.text}
        return (
            found | {"annotations": [], **self._scores(part, part.logprobs)} if part.kind == "text" else found
        )

    def _scores(self, part: Part, logprobs: Sequence[TokenLogprob]) -> Json:
        return {"logprobs": [*entries(self.work.served.tokenizer, logprobs)]} if part.kind == "text" else {}

    def _item(self, part: Part, status: str) -> Json:
        item: Json = {"id": self._id(part), "status": status}
        if part.kind == "call":
            return item | self._call(part)
        prose = [self._prose_part(part)] if part.pieces else []
        if part.kind == "text":
            return item | {"type": "message", "role": "assistant", "content": prose}
        item |= {"type": "reasoning", "summary": prose if self._is_summary else []}
        item["content"] = [each | {"type": "reasoning_text"} for each in prose]
        return item | {"encrypted_content": sealed(part.text)} if self._seals and prose else item

    def _call(self, part: Part) -> Json:
        called = self._tools[part.name]
        call = {"call_id": part.id, "name": called.tool.name}
        if called.namespace:
            call["namespace"] = called.namespace
        if not self._is_custom(part):
            return call | {"type": "function_call", "arguments": part.text}
        text = "" if part.broke_off else json.loads(part.text).get(INPUT, "")
        return call | {
            "type": "custom_tool_call",
            "input": text if isinstance(text, str) else json.dumps(text),
        }


def _head(fields: ResponseFields, model: str) -> Json:
    """A response that has just begun. Most of it repeats the request."""
    form = fields.text.format.dumped() if fields.text and fields.text.format else {"type": "text"}
    return {
        "id": new_id(),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "in_progress",
        "output": [],
        **dict.fromkeys(("error", "incomplete_details", "usage")),
        **{name: getattr(fields, name) for name in _REPEATED},
        "max_output_tokens": fields.max_tokens,
        "reasoning": fields.reasoning and fields.reasoning.dumped(),
        "text": {"format": form, "verbosity": fields.text.verbosity if fields.text else "medium"},
        "tools": [each.dumped() for each in fields.tools if not isinstance(each, WebSearch)],
    }
