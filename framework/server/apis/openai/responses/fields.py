"""A request for a response."""

import json
from typing import Annotated, Any, Literal

from framework.server.apis.common.logprobs import Alternatives
from framework.server.apis.common.sampling import Effort, Limit, Sampling
from framework.server.apis.common.transcript import Transcript
from framework.server.apis.openai.choices import Format
from framework.server.apis.openai.responses.items import Item, Reference, Whole, usable
from framework.server.apis.openai.responses.store import Store
from framework.server.apis.openai.responses.tools import Tool, offered
from framework.server.apis.openai.verbosity import Verbosity, instructing
from framework.server.generation.conversation import Conversation
from framework.server.generation.reasoning import Reasoning
from framework.server.generation.request import GenerationRequest
from framework.server.served import Served
from framework.server.wire.fields import Fields, Many, Object, as_block, named, unimplemented, wrong
from framework.server.wire.rendering import Json


class ReasoningFields(Fields):
    effort: Effort | None = None
    summary: str | None = named("summary", "generate_summary")
    context: Literal["auto", "current_turn", "all_turns"] = "auto"
    mode: Literal["standard"] = "standard"


class TextFields(Fields):
    format: Format | None = None
    verbosity: Verbosity = "medium"


class ResponseFields(Sampling):
    input: Annotated[Many[Item], as_block("content", role="user")] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    stream: bool = False
    tools: Many[Tool] = []
    tool_choice: Any = "auto"  # the library knows these forms too
    parallel_tool_calls: bool = True
    max_tokens: Limit | None = named("max_output_tokens", "max_tokens")
    reasoning: ReasoningFields | None = None
    text: TextFields | None = None
    include: Many[str] = []
    top_logprobs: Alternatives = 0
    truncation: Literal["auto", "disabled"] = "disabled"
    metadata: Object = {}
    background: Annotated[None, unimplemented("ask for a stream")] = None
    conversation: Annotated[None, unimplemented("use previous_response_id, or send all the items")] = None
    prompt: Annotated[None, unimplemented("send its text as instructions")] = None
    context_management: Annotated[None, unimplemented('use "truncation": "auto"')] = None
    moderation: Annotated[None, unimplemented("leave it out")] = None

    def items(self, store: Store) -> list[Whole]:
        """The input, with each reference replaced by its item."""
        referred = store.items([each.id for each in self.input if isinstance(each, Reference)])
        return [
            whole
            for each in self.input
            for whole in (usable([referred[each.id]]) if isinstance(each, Reference) else [each])
        ]

    def conversation_of(self, served: Served, store: Store, items: list[Whole]) -> Conversation:
        messages, reasoning = self._messages(store, items), self.reasoning or ReasoningFields()
        if not messages and not self.instructions:
            raise wrong("input", "a text or a list of items")
        if reasoning.context == "current_turn":
            _drop_earlier_reasoning(messages)
        conversation = Conversation(
            self._system + messages,
            [each.definition() for each in offered(self.tools)],
            self.tool_choice,
            Reasoning(effort=reasoning.effort, if_able=True),
            continue_final_message=False,
        )
        is_cut = self.truncation == "auto"
        return conversation.truncated(served, served.model.context_length) if is_cut else conversation

    def request(self, served: Served, conversation: Conversation) -> GenerationRequest:
        options = self.generation_options(served)
        if self.text and (form := self.text.format):
            options |= form.constraint(form.type, "text.format")
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            options["logprobs"] = self.top_logprobs
        return GenerationRequest([conversation], options)

    def history(self, conversation: Conversation) -> list[Json]:
        """What the next response goes on from. It brings its own instructions."""
        return conversation.messages[len(self._system) :]

    @property
    def _system(self) -> list[Json]:
        return instructing(self.text.verbosity if self.text else "medium", self.instructions)

    def _messages(self, store: Store, items: list[Whole]) -> list[Json]:
        transcript = Transcript()
        if self.previous_response_id:
            earlier = store.get(self.previous_response_id, "previous_response_id")
            transcript.messages = json.loads(earlier.messages)
            items = usable(earlier.output) + items
        for item in items:
            item.add_to(transcript)
        return transcript.messages


def _drop_earlier_reasoning(messages: list[Json]) -> None:
    last_turn = max((at for at, each in enumerate(messages) if each["role"] == "user"), default=0)
    for message in messages[:last_turn]:
        if message["role"] == "assistant":
            message["content"] = [each for each in message["content"] if each["type"] != "thinking"]
