"""A request for a response."""

import json
from typing import Annotated, Any, Literal

from framework.server.apis.common.logprobs import Alternatives
from framework.server.apis.common.sampling import Effort, Limit, Sampling
from framework.server.apis.common.transcript import Transcript
from framework.server.apis.openai.choices import Format
from framework.server.apis.openai.responses.items import Item, Reference, add_output
from framework.server.apis.openai.responses.store import Store
from framework.server.apis.openai.responses.tools import Tool, offered
from framework.server.generation.conversation import Conversation
from framework.server.generation.reasoning import Reasoning
from framework.server.generation.request import GenerationRequest
from framework.server.served import Served
from framework.server.wire.fields import Fields, Many, Object, as_block, named, unimplemented, wrong
from framework.server.wire.rendering import Json


class ReasoningFields(Fields):
    effort: Effort | None = None
    summary: str | None = named("summary", "generate_summary")


class TextFields(Fields):
    format: Format | None = None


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

    def messages(self, store: Store) -> list[Json]:
        """The conversation so far. The instructions are no part of it, as each request brings its own."""
        transcript = Transcript()
        if self.previous_response_id:
            earlier = store.get(self.previous_response_id, "previous_response_id")
            transcript.messages = json.loads(earlier.messages)
            add_output(json.loads(earlier.response)["output"], transcript)
        for item in self.input:
            if isinstance(item, Reference):
                add_output([store.item(item.id)], transcript)
            else:
                item.add_to(transcript)
        if not transcript.messages and not self.instructions:
            raise wrong("input", "a text or a list of items")
        return transcript.messages

    def conversation_of(self, served: Served, messages: list[Json]) -> Conversation:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        conversation = Conversation(
            system + messages,
            [each.definition() for each in offered(self.tools)],
            self.tool_choice,
            Reasoning(effort=self.reasoning.effort if self.reasoning else None, if_able=True),
            continue_final_message=False,
        )
        is_cut = self.truncation == "auto"
        return conversation.truncated(served, served.model.context_length) if is_cut else conversation

    def request(self, served: Served, messages: list[Json]) -> GenerationRequest:
        options = self.generation_options(served)
        if self.text and (form := self.text.format):
            options |= form.constraint(form.type, "text.format")
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            options["logprobs"] = self.top_logprobs
        return GenerationRequest([self.conversation_of(served, messages)], options)
