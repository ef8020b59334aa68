"""The calls that a model and a session have in common. Chat is imported late, as its templates are heavy."""

from typing import TYPE_CHECKING, Any

from framework.generation.generator import Generator
from framework.generation.results import Completion

if TYPE_CHECKING:
    from framework.chat import ChatCompletion, ChatStream, Messages


class Chatting(Generator):
    def chat(self, messages: "Messages", **options: Any) -> "ChatCompletion":
        """The reply to a conversation. The options are those of `generate` and of `framework.chat.chat`."""
        from framework.chat import chat

        return chat(self, messages, **options)

    def stream_chat(self, messages: "Messages", **options: Any) -> "ChatStream":
        """`chat`, a chunk at a time."""
        from framework.chat import stream_chat

        return stream_chat(self, messages, **options)

    def infill(self, prefix: str, suffix: str, **options: Any) -> Completion:
        """The text that belongs between `prefix` and `suffix`."""
        from framework.chat import infill

        return infill(self, prefix, suffix, **options)
