"""The items of a request's input. A response's output is read as the same items in the next turn."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from framework.server.apis.common.transcript import Transcript, unsealed
from framework.server.apis.openai.responses.tools import INPUT, qualified
from framework.server.wire.fields import BY_TYPE, Fields, Many, as_block, named
from framework.server.wire.rendering import Json


class Text(Fields):
    type: Literal["input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text"]
    text: str = named("text", "refusal", default=...)


Texts = Annotated[Many[Annotated[Text, BY_TYPE]], as_block("text", type="text")]


def _joined(texts: list[Text]) -> str:
    return "\n".join(each.text for each in texts)


def _parts(texts: list[Text], kind: str, **more: Any) -> list[Json]:
    return [{"type": kind, "text": each.text, **more} for each in texts]


class _Item(Fields):
    id: str = ""

    def listed(self) -> Json:
        """With all that a request may leave out, but a client expects to get back."""
        return {"status": "completed", **self.dumped()}


class Message(_Item):
    type: Literal["message"]
    role: Literal["user", "assistant", "system", "developer"]
    content: Texts

    def add_to(self, transcript: Transcript) -> None:
        transcript.say("system" if self.role == "developer" else self.role, _joined(self.content))

    def listed(self) -> Json:
        if self.role == "assistant":
            return super().listed() | {"content": _parts(self.content, "output_text", annotations=[])}
        return super().listed() | {"content": _parts(self.content, "input_text")}


class Thought(_Item):
    type: Literal["reasoning"]
    content: Texts = []
    summary: Texts = []
    encrypted_content: str = ""

    def add_to(self, transcript: Transcript) -> None:
        transcript.reason(_joined(self.content) or unsealed(self.encrypted_content) or _joined(self.summary))

    def listed(self) -> Json:
        content, summary = _parts(self.content, "reasoning_text"), _parts(self.summary, "summary_text")
        return super().listed() | {"content": content, "summary": summary}


class Call(_Item):
    type: Literal["function_call", "custom_tool_call"]
    call_id: str
    name: str
    namespace: str = ""
    arguments: str = ""
    input: str = ""

    def add_to(self, transcript: Transcript) -> None:
        arguments = self.arguments if self.type == "function_call" else {INPUT: self.input}
        transcript.call(self.call_id, qualified(self.namespace, self.name), arguments)

    def listed(self) -> Json:
        return {"arguments" if self.type == "function_call" else "input": ""} | super().listed()


class Result(_Item):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str = ""  # Codex reports its own doings as results of no call, with only a name
    name: str = ""
    output: Texts

    def add_to(self, transcript: Transcript) -> None:
        transcript.result(self.call_id, _joined(self.output), self.name)

    def listed(self) -> Json:
        return super().listed() | {"call_id": self.call_id, "output": _joined(self.output)}


class Reference(Fields):
    type: Literal["item_reference"]
    id: str


def _typed(given: Any) -> Any:
    """A message and a reference may leave out their type."""
    if not isinstance(given, dict) or given.get("type"):
        return given
    return given | {"type": "item_reference" if "id" in given and "role" not in given else "message"}


Item = Annotated[Message | Thought | Call | Result | Reference, BY_TYPE, BeforeValidator(_typed)]


Whole = Message | Thought | Call | Result


class _Kept(Fields):
    items: Many[Annotated[Whole, BY_TYPE]]


def is_usable(item: Json) -> bool:
    """A call that broke off is not. What it had come to is in the text."""
    return item["status"] == "completed" or "call_id" not in item


def usable(items: list[Json]) -> list[Whole]:
    """Among those that were kept with an earlier response."""
    return _Kept.checked({"items": [*filter(is_usable, items)]}).items
