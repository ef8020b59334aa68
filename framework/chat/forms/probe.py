"""Renders made-up conversations, whose words can be found again in what a template writes."""

import time
from collections.abc import Mapping
from typing import Any

from framework.chat.messages import Message
from framework.chat.sandbox import Program, TemplateError, TemplateStoppedError

QUESTION, FOLLOW_UP, SYSTEM = "Zqquestion", "Zqfollowup", "Zqsystem"
TEXT, REASONING, RESULT = "Zqtext", "Zqreasoning", "Zqresult"
NAMES = ("zqfirst", "zqsecond")
KEYS = ("zqkeya", "zqkeyb")
VALUES = ("Zqvaluea", "Zqvalueb")
IDS = ("zqcallida", "zqcallidb")  # nine letters, which every template takes

_SECONDS = 4.0  # of this thread's CPU time, for all the probes of one template
_LONGEST_TURN = 1 << 14


def user(content: str = QUESTION) -> Message:
    return {"role": "user", "content": content}


def assistant(content: Any = TEXT, **more: Any) -> Message:
    return {"role": "assistant", "content": content, **more}


def call(arguments: dict[str, Any] | None = None, index: int = 0) -> dict[str, Any]:
    arguments = {KEYS[0]: VALUES[0]} if arguments is None else arguments
    return {"type": "function", "id": IDS[index], "function": {"name": NAMES[index], "arguments": arguments}}


def result(index: int = 0) -> Message:
    return {"role": "tool", "tool_call_id": IDS[index], "name": NAMES[index], "content": RESULT}


def _tool(name: str) -> dict[str, Any]:
    properties = {key: {"type": "string", "description": "A value"} for key in KEYS}
    parameters = {"type": "object", "properties": properties, "required": []}
    return {"type": "function", "function": {"name": name, "description": "A tool", "parameters": parameters}}


class Probe:
    def __init__(self, program: Program, variables: Mapping[str, Any]) -> None:
        self.program = program
        self.variables = dict(variables)
        self._deadline = time.thread_time() + _SECONDS

    def render(self, *messages: Message, opened: bool = False, **variables: Any) -> str:
        """Nothing, if the template refuses."""
        if time.thread_time() > self._deadline:
            raise TemplateStoppedError("the chat template was stopped: it takes too long")
        given = {**self.variables, **self.program.tool_variables([*map(_tool, NAMES)]), **variables}
        try:
            return self.program.render({**given, "messages": [*messages], "add_generation_prompt": opened})
        except TemplateStoppedError:
            raise
        except TemplateError:
            return ""

    def turn(self, *messages: Message, opened: bool = False, **variables: Any) -> str:
        """What follows the text of a user's question."""
        _, found, rest = self.render(user(), *messages, opened=opened, **variables).rpartition(QUESTION)
        return rest[:_LONGEST_TURN] if found else ""
