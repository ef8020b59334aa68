"""A request's tools as the library's functions, and the way back from a function's name."""

import reprlib
from collections.abc import Iterator
from typing import Annotated, Literal

import attrs

from framework.server.apis.openai.responses.lark import as_regex
from framework.server.wire.errors import RequestError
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

    def schema_of_text(self) -> Json:
        if self.type == "text":
            return {}
        if self.syntax == "regex":
            return {"pattern": f"^(?:{self.definition})$"}
        description = f"Text that follows this Lark grammar:\n{self.definition}"
        return {"description": description, "pattern": f"^{as_regex(self.definition)}$"}


class Custom(Fields):
    """Takes free text. Models are taught only functions, so it becomes one with a single string."""

    type: Literal["custom"]
    name: str
    description: str = ""
    format: InputFormat | None = None

    def function(self) -> Json:
        try:
            form = self.format.schema_of_text() if self.format else {}
        except ValueError as error:
            raise RequestError(
                400, f"the grammar of {reprlib.repr(self.name)} {error}", param="tools"
            ) from None
        parameters = {
            "type": "object",
            "properties": {INPUT: {"type": "string", **form}},
            "required": [INPUT],
        }
        found = {"description": self.description, "parameters": parameters | {"additionalProperties": False}}
        return found | {"strict": True} if form else found


class Namespace(Fields):
    type: Literal["namespace"]
    name: str
    description: str = ""
    tools: Many[Annotated[Function | Custom, BY_TYPE]]


class WebSearch(Fields):
    """Codex sends one unasked, for the pages that the server has cached. This server has none."""

    type: Literal["web_search"]
    external_web_access: bool = True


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
        elif tool.external_web_access:
            cause = 'as this server cannot search the web; in Codex, set web_search = "disabled"'
            raise wrong(f"tools[{index}]", f"one that the client runs, {cause}")
