"""A call to a tool, whole and in the pieces that a stream yields."""

import json
import secrets
import string
from typing import Any

import attrs

ID_LENGTH = 9  # Mistral's templates take nine letters or digits, and nothing else


def new_id() -> str:
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(ID_LENGTH))


@attrs.frozen
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str = attrs.field(factory=new_id, eq=False)

    def to_dict(self) -> dict[str, Any]:
        """As in an OpenAI message, where the arguments are JSON text."""
        function = {"name": self.name, "arguments": json.dumps(self.arguments, ensure_ascii=False)}
        return {"id": self.id, "type": "function", "function": function}


@attrs.define
class ToolCallDelta:
    """More of a call's arguments, as JSON text. The first of each call has its `name` and `id`."""

    index: int
    arguments: str
    name: str | None = None
    id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """As in a chunk of OpenAI's."""
        if self.name is None:
            return {"index": self.index, "function": {"arguments": self.arguments}}
        function = {"name": self.name, "arguments": self.arguments}
        return {"index": self.index, "id": self.id, "type": "function", "function": function}
