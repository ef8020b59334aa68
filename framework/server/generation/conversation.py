"""Messages to answer, with all else that shapes their prompt."""

import bisect
from collections.abc import Mapping
from typing import Any

import attrs

from framework.chat import ChatPrompt, render
from framework.server.generation.reasoning import Reasoning
from framework.server.served import Served
from framework.server.wire.errors import too_long
from framework.server.wire.rendering import Json, to_json

_INSTRUCTING = ("system", "developer")


@attrs.frozen
class Conversation:
    """Messages and tools are in the library's form, which is OpenAI's. The methods belong in a thread."""

    messages: list[Any]
    tools: list[Any] = attrs.field(factory=list)
    tool_choice: Any = None
    reasoning: Reasoning = attrs.field(factory=Reasoning)
    variables: Mapping[str, Any] = attrs.field(factory=dict)  # for the template
    add_generation_prompt: bool = True
    continue_final_message: bool | None = None

    def options(self, served: Served) -> Json:
        """For the library's `chat`."""
        return {
            **served.chat_options,
            **self.reasoning.options(served, self.variables),
            "tools": self.tools or None,
            "tool_choice": self.tool_choice,
            "template_variables": {**served.chat_options.get("template_variables", {}), **self.variables},
            "add_generation_prompt": self.add_generation_prompt,
            "continue_final_message": self.continue_final_message,
        }

    def prompt(self, served: Served) -> ChatPrompt:
        return render(served.model, self.messages, **self.options(served))

    def require_short(self, served: Served) -> None:
        """Refuses what could not fit, without the time that rendering it would take."""
        if (count := len(self.messages)) > (context := served.model.context_length):
            raise too_long(f"there are {count} messages, but the context holds {context} tokens")
        served.require_short(self._n_characters)

    def truncated(self, served: Served, context: int) -> "Conversation":
        """If it fills the context, without its oldest turns, so that a quarter is free. Instructions stay."""

        def since(start: int) -> Conversation:
            kept = [each for each in self.messages[:start] if each["role"] in _INSTRUCTING]
            return attrs.evolve(self, messages=kept + self.messages[start:])

        def fits(start: int, room: int = context - context // 4) -> bool:
            rest = since(start)
            is_short = len(rest.messages) <= room and rest._n_characters <= served.longest_text
            return is_short and len(rest.prompt(served).ids) <= room

        if fits(0, context - 1):
            return self
        turns = [at for at, each in enumerate(self.messages) if each["role"] == "user"] or [0]
        return since(turns[bisect.bisect_left(turns, True, hi=len(turns) - 1, key=fits)])

    @property
    def _n_characters(self) -> int:
        return _length(self.messages) + len(to_json(self.tools))


def _length(content: Any) -> int:
    """Of the text in messages or their parts, however malformed they are."""
    if isinstance(content, list):
        return sum(
            1 + _length(each.get("content") or each.get("text")) for each in content if type(each) is dict
        )
    return len(content) if isinstance(content, str) else 0
