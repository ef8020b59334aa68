"""What an API has to work out from the chunks of a chat's reply, as they pass."""

import json
from collections.abc import Iterable

from framework.chat import ChatChunk, ToolCallDelta


class ReasoningCount:
    """A token that shows nothing yet counts with what is shown next, so an opening mark is reasoning."""

    def __init__(self) -> None:
        self.n_tokens = 0
        self._n_held = 0

    def add(self, chunk: ChatChunk) -> None:
        self._n_held += len(chunk.tokens)
        if chunk.reasoning:
            self.n_tokens += self._n_held
        if chunk.reasoning or chunk.text or chunk.tool_call_deltas:
            self._n_held = 0


class FirstCall:
    """Lets no call follow one that is whole. One that broke off is no call, so another may follow it."""

    def __init__(self) -> None:
        self._arguments: list[str] = []
        self._is_over = False

    def keep(self, deltas: Iterable[ToolCallDelta]) -> list[ToolCallDelta]:
        kept = []
        for delta in deltas:
            if delta.name is not None and not self._is_over:
                self._is_over, self._arguments = is_json("".join(self._arguments)), []
            if not self._is_over:
                self._arguments.append(delta.arguments)
                kept.append(delta)
        return kept


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
