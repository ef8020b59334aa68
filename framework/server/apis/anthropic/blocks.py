"""The blocks of a request's messages, and its tools."""

from typing import Annotated, Literal

import attrs

from framework.server.apis.common.transcript import Transcript, unsealed
from framework.server.wire.fields import BY_TYPE, Fields, Many, Object, as_block, named, unimplemented
from framework.server.wire.rendering import Json

# Claude Code's first line is for Anthropic's accounts. It varies, and would spoil every cached prefix.
_BILLING = "x-anthropic-billing-header:"


class Cacheable(Fields):
    cache_control: Object | None = None


class Tool(Cacheable):
    type: Literal["custom"] = "custom"  # the others are run or defined by Anthropic
    name: str
    description: str = ""
    input_schema: Object
    input_examples: Many[Object] = []
    strict: bool = False
    defer_loading: bool = False

    def definition(self) -> Json:
        parameters = self.input_schema | ({"examples": self.input_examples} if self.input_examples else {})
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function | {"strict": True} if self.strict else function}


@attrs.define
class Reading:
    """What the blocks add up to. A deferred tool is offered once a block has named it."""

    tools: dict[str, Tool]
    withheld: set[str]
    transcript: Transcript = attrs.field(factory=Transcript)

    @property
    def offered(self) -> list[Json]:
        return [tool.definition() for name, tool in self.tools.items() if name not in self.withheld]


class Text(Cacheable):
    type: Literal["text"]
    text: str

    def words(self, reading: Reading) -> str:
        return self.text


class PlainSource(Fields):
    type: Literal["text"]
    data: str


class Citations(Fields):
    enabled: Annotated[None, unimplemented("ask for quotations in the prompt")] = None


class Document(Cacheable):
    type: Literal["document"]
    source: Annotated[PlainSource, BY_TYPE]
    title: str = ""
    context: str = ""
    citations: Citations | None = None

    def words(self, reading: Reading) -> str:
        return "\n".join(filter(None, (self.title, self.context, self.source.data)))


class ToolReference(Cacheable):
    type: Literal["tool_reference"]
    name: str = named("tool_name", "name", default=...)

    def words(self, reading: Reading) -> str:
        reading.withheld.discard(self.name)
        return f"The tool {self.name} can be called now."


class Thinking(Cacheable):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""
    signature: str = ""


class ToolUse(Cacheable):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Object = {}


class ToolResult(Cacheable):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[
        Many[Annotated[Text | Document | ToolReference, BY_TYPE]], as_block("text", type="text")
    ] = []
    is_error: bool = False

    def words(self, reading: Reading) -> str:
        text = "\n".join(each.words(reading) for each in self.content)
        return f"Error: {text}" if self.is_error else text


class ToolDefinition(Fields):
    type: Literal["tool_definition"]
    definition: Tool


class ToolChange(Cacheable):
    type: Literal["tool_addition", "tool_removal"]
    tool: Annotated[ToolReference | ToolDefinition, BY_TYPE]

    def apply(self, reading: Reading) -> None:
        changed = self.tool.definition if isinstance(self.tool, ToolDefinition) else self.tool
        if isinstance(changed, Tool):
            reading.tools[changed.name] = changed
        (reading.withheld.discard if self.type == "tool_addition" else reading.withheld.add)(changed.name)


Block = Annotated[Text | Document | Thinking | ToolUse | ToolResult | ToolChange, BY_TYPE]
Blocks = Annotated[Many[Block], as_block("text", type="text")]


def read(reading: Reading, role: str, blocks: list[Block]) -> None:
    transcript = reading.transcript
    for block in blocks:
        match block:
            case Thinking():
                transcript.reason(block.thinking or unsealed(block.signature))
            case ToolUse():
                transcript.call(block.id, block.name, block.input)
            case ToolResult():
                transcript.result(block.tool_use_id, block.words(reading))
            case ToolChange():
                block.apply(reading)
            case Text() if role == "system" and block.text.startswith(_BILLING) and "\n" not in block.text:
                pass
            case _:
                transcript.say(role, block.words(reading))
