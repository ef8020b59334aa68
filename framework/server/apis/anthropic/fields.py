"""A request for a message."""

from typing import Annotated, Literal

from framework import Json as Schema
from framework.server.apis.anthropic.blocks import Blocks, Cacheable, Reading, Tool, read
from framework.server.apis.common.sampling import Effort, Limit, Sampling
from framework.server.generation.conversation import Conversation
from framework.server.generation.reasoning import THINKING_TYPES, Reasoning
from framework.server.generation.request import GenerationRequest
from framework.server.served import Served
from framework.server.wire.fields import Fields, Many, Object, integer, named, unimplemented, wrong


class Message(Fields):
    role: Literal["user", "assistant", "system"]
    content: Blocks


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False

    def choice(self) -> object:
        return {"name": self.name} if self.type == "tool" else self.type.replace("any", "required")


class ThinkingFields(Fields):
    type: Literal["enabled", "disabled", "adaptive"]
    budget_tokens: Annotated[int, integer(1)] | None = None
    display: str = "summarized"


class Format(Fields):
    type: Literal["json_schema"]
    body: Object = named("schema", default=...)


class OutputConfig(Fields):
    effort: Effort | None = None
    format: Format | None = None
    task_budget: Annotated[None, unimplemented("use max_tokens")] = None


class Edit(Fields):
    """Only the one that changes nothing, which Claude Code sends with every request."""

    type: Literal["clear_thinking_20251015"]
    keep: Literal["all"]


class ContextManagement(Fields):
    edits: Many[Edit] = []


class PromptFields(Sampling, Cacheable):
    messages: Many[Message]
    system: Blocks = []
    tools: Many[Tool] = []
    tool_choice: ToolChoice | None = None
    thinking: ThinkingFields | None = None
    output_config: OutputConfig | None = None
    context_management: ContextManagement | None = None
    mcp_servers: Annotated[None, unimplemented("connect to them in the client")] = None
    container: Annotated[None, unimplemented("this server runs no code")] = None
    compaction: Annotated[None, unimplemented("shorten the messages in the client")] = None
    thread: Annotated[None, unimplemented("send all the messages")] = None

    def conversation(self) -> Conversation:
        if not self.messages:
            raise wrong("messages", 'a list such as [{"role": "user", "content": "Hi"}]')
        if len(tools := {each.name: each for each in self.tools}) < len(self.tools):
            raise wrong("tools", "of different names")
        reading = Reading(tools, {each.name for each in self.tools if each.defer_loading})
        read(reading, "system", self.system)
        for message in self.messages:
            read(reading, message.role, message.content)
        choice = self.tool_choice.choice() if self.tool_choice else None
        return Conversation(reading.transcript.messages, reading.offered, choice, self._reasoning())

    def _reasoning(self) -> Reasoning:
        thinking, effort = self.thinking, self.output_config.effort if self.output_config else None
        switch, budget = (THINKING_TYPES[thinking.type], thinking.budget_tokens) if thinking else (None, None)
        return Reasoning(switch, effort, budget, if_able=True)


class MessageFields(PromptFields):
    max_tokens: Limit
    stream: bool = False
    output_format: Format | None = None  # the place that it had at first

    @property
    def asks_for_caching(self) -> bool:
        blocks = (block for message in self.messages for block in message.content)
        return any(each.cache_control for each in (self, *self.system, *self.tools, *blocks))

    def request(self, served: Served) -> GenerationRequest:
        options = self.generation_options(served)
        if form := (self.output_config and self.output_config.format) or self.output_format:
            options["json_schema"] = Schema(form.body, strict=True)
        return GenerationRequest([self.conversation()], options)
