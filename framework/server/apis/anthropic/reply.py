"""A message, whole or as events."""

import json
import secrets
from collections.abc import AsyncIterator, Sequence
from typing import Any

from framework import Completion, TokenLogprob
from framework.server.apis.anthropic.errors import error_body
from framework.server.apis.anthropic.fields import MessageFields
from framework.server.apis.common.parts import Part, PartsReply
from framework.server.apis.common.replies import finish_reason
from framework.server.apis.common.transcript import sealed
from framework.server.service import Work
from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json
from framework.server.wire.sending import event


class MessageReply(PartsReply):
    """A call is sent once it is whole, as clients would mend one that broke off, and run it."""

    def __init__(self, work: Work, fields: MessageFields) -> None:
        choice = fields.tool_choice
        super().__init__(work, fields.stream, not (choice and choice.disable_parallel_tool_use))
        self._fields = fields
        self._shows_thinking = not (fields.thinking and fields.thinking.display == "omitted")
        self._content: list[Json] = []
        self._head: Json = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": work.served.name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
        }

    def whole(self, results: Sequence[Completion]) -> Json:
        return self._head | {"content": self._content, **self._stop(*results), "usage": self._usage(*results)}

    async def opening(self) -> AsyncIterator[str]:
        usage = {"input_tokens": self.work.streams[0].prompt_tokens, "output_tokens": 0}
        yield self._event("message_start", message=self._head | {"usage": usage})

    def sign_of_life(self) -> str:
        return self._event("ping")

    def opened(self, part: Part) -> str:
        if part.kind == "text":
            return self._start(type="text", text="")
        return self._start(type="thinking", thinking="", signature="") if part.kind == "reasoning" else ""

    def added(self, part: Part, text: str, logprobs: Sequence[TokenLogprob]) -> str:
        if part.kind == "text":
            return self._delta(type="text_delta", text=text)
        is_shown = part.kind == "reasoning" and self._shows_thinking
        return self._delta(type="thinking_delta", thinking=text) if is_shown else ""

    def closed(self, part: Part) -> str:
        block: Json
        if part.kind == "text":
            block, frames = {"type": "text", "text": part.text}, ""
        elif part.kind == "reasoning":
            # Thinking that is not shown comes back in its signature.
            shown, signature = (part.text, sealed("")) if self._shows_thinking else ("", sealed(part.text))
            block = {"type": "thinking", "thinking": shown, "signature": signature}
            frames = self._delta(type="signature_delta", signature=signature)
        elif part.broke_off:
            return ""
        else:
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
            frames = self._start(**block) + self._delta(type="input_json_delta", partial_json=part.text)
            block["input"] = json.loads(part.text)
        frames += self._event("content_block_stop", index=len(self._content))
        self._content.append(block)
        return frames

    def closing(self, results: Sequence[Completion]) -> str:
        delta = self._event("message_delta", delta=self._stop(*results), usage=self._usage(*results))
        return delta + self._event("message_stop")

    def failure(self, error: RequestError) -> str:
        return event(error_body(error), "error")

    def _event(self, name: str, **content: Any) -> str:
        return event({"type": name, **content}, name) if self.streams else ""

    def _start(self, **block: Any) -> str:
        return self._event("content_block_start", index=len(self._content), content_block=block)

    def _delta(self, **delta: Any) -> str:
        return self._event("content_block_delta", index=len(self._content), delta=delta)

    def _stop(self, done: Completion) -> Json:
        # A template may end a turn with a stop string of its own.
        sequence = done.stop_string if done.stop_string in (self._fields.stop or ()) else None
        if finish_reason(done.finish_reason) == "length":
            is_full = done.finish_reason == "length" and len(done.tokens) != self._fields.max_tokens
            reason = "model_context_window_exceeded" if is_full else "max_tokens"
        elif any(block["type"] == "tool_use" for block in self._content):
            reason, sequence = "tool_use", None
        else:
            reason = "stop_sequence" if sequence else "end_turn"
        return {"stop_reason": reason, "stop_sequence": sequence}

    def _usage(self, done: Completion) -> Json:
        """The cached tokens count apart only for a client that has asked for caching, and so adds them up."""
        n_cached = done.timings.cached_tokens if self._fields.asks_for_caching else 0
        return {
            "input_tokens": done.prompt_tokens - n_cached,
            "cache_read_input_tokens": n_cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": len(done.tokens),
            "output_tokens_details": {"thinking_tokens": self.n_reasoning_tokens},
        }
