"""The library's messages, from the APIs that send a conversation as a row of blocks or items."""

import base64
from typing import Any

from framework.server.wire.rendering import Json

_SEAL = "plain:"


class Transcript:
    """Whatever the assistant does in a row becomes one message, as templates expect."""

    def __init__(self) -> None:
        self.messages: list[Json] = []

    def say(self, role: str, text: str) -> None:
        self._turn(role)["content"].append({"type": "text", "text": text})

    def reason(self, text: str) -> None:
        if text:
            self._turn("assistant")["content"].append({"type": "thinking", "thinking": text})

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        call = {"id": call_id, "function": {"name": name, "arguments": arguments}}
        self._turn("assistant").setdefault("tool_calls", []).append(call)

    def result(self, call_id: str, text: str, name: str = "") -> None:
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text, "name": name or None})

    def _turn(self, role: str) -> Json:
        if not self.messages or self.messages[-1]["role"] != role:
            self.messages.append({"role": role, "content": []})
        return self.messages[-1]


def sealed(reasoning: str) -> str:
    """Reasoning in the opaque form that clients send back unread. It is no secret."""
    return _SEAL + base64.b64encode(reasoning.encode()).decode()


def unsealed(seal: str) -> str:
    """Nothing for another provider's, which only that one can read."""
    try:
        return base64.b64decode(seal.removeprefix(_SEAL)).decode() if seal.startswith(_SEAL) else ""
    except ValueError:
        return ""
