"""A request's tools as the library's functions, and the way back from a function's name."""

from collections.abc import Iterator
from typing import Annotated, Literal

import attrs

from framework.server.wire.fields import BY_TYPE, Fields, Many, Object, wrong
from framework.server.wire.rendering import Json

INPUT = "input"  # the one argument of the function that stands for a custom tool


def qualified(namespace: str, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


class Function(Fields):
    type: Literal["function"]
    name: str
    description: str = ""
    parameters: Object | None = None
    strict: bool = False

    def function(self) -> Json:
        found = {"description": self.description, "parameters": self.parameters}
        return found | {"strict": True} if self.strict else found


class InputFormat(Fields):
    type: Literal["text", "grammar"]
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class Custom(Fields):
    """Takes free text. Models are taught only functions, so it becomes one with a single string."""

    type: Literal["custom"]
    name: str
    description: str = ""
    format: InputFormat | None = None

    def function(self) -> Json:
        text = {"type": "string"}
        if (form := self.format) and form.type == "grammar":
            text["description"] = f"Text that follows this {form.syntax} grammar:\n{form.definition}"
            if form.syntax == "regex":
                text["pattern"] = f"^({form.definition})$"
        parameters = {"type": "object", "properties": {INPUT: text}, "required": [INPUT]}
        return {"description": self.description, "parameters": parameters | {"additionalProperties": False}}


class Namespace(Fields):
    type: Literal["namespace"]
    name: str
    description: str = ""
    tools: Many[Annotated[Function | Custom, BY_TYPE]]


class WebSearch(Fields):
    type: Literal["web_search"]
    external_web_access: bool | None = None


Tool = Annotated[Function | Custom | Namespace | WebSearch, BY_TYPE]


@attrs.frozen
class Offered:
    tool: Function | Custom
    namespace: str = ""

    @property
    def name(self) -> str:
        """The one that the model knows."""
        return qualified(self.namespace, self.tool.name)

    def definition(self) -> Json:
        return {"type": "function", "function": {"name": self.name, **self.tool.function()}}


def offered(tools: list[Tool]) -> Iterator[Offered]:
    for index, tool in enumerate(tools):
        if isinstance(tool, Namespace):
            yield from (Offered(each, tool.name) for each in tool.tools)
        elif not isinstance(tool, WebSearch):
            yield Offered(tool)
        elif tool.external_web_access is None:  # Codex offers a search unasked, and always with this field
            raise wrong(f"tools[{index}]", "one that the client runs, as this server cannot search the web")
