"""The messages of `framework chat`: which of them fit the context, and their file."""

import bisect
import json
from collections.abc import Callable
from pathlib import Path

from framework import atomic
from framework.chat.messages import Message, read_messages
from framework.cli.texts import read_text
from framework.errors import Error, FormatError, OptionError


class Conversation:
    def __init__(self) -> None:
        self.system: str | None = None
        self.messages: list[Message] = []
        self._forgotten = 0  # messages at the start that the model no longer sees. A file still gets them.

    def seen(self, start: int | None = None) -> list[Message]:
        """What the model is given."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        return system + self.messages[self._forgotten if start is None else start :]

    def clear(self) -> None:
        self.messages, self._forgotten = [], 0

    def undo(self) -> str | None:
        """Removes the user's last message and all after it, and returns its text."""
        if not (starts := self._turns(0)):
            return None
        text: str = self.messages[starts[-1]]["content"]
        del self.messages[starts[-1] :]
        self._forgotten = min(self._forgotten, starts[-1])
        return text

    def fit(self, measure: Callable[[list[Message]], int], wanted: int, most: int) -> int:
        """Forgets the oldest turns if there are more than `wanted` tokens, and says how many.

        Nothing is forgotten for a last turn that has more than `most` even alone.
        """
        starts = self._turns(self._forgotten)
        if measure(self.seen()) <= wanted:
            return 0
        if (alone := measure(self.seen(starts[-1]))) > most:
            raise OptionError(
                f"that message makes a prompt of {alone} tokens, but the context holds {most}; "
                "shorten it, or give a larger -c"
            )
        # More than has to go, since all that stays is evaluated again each time.
        count = bisect.bisect(starts[:-1], False, key=lambda at: measure(self.seen(at)) <= wanted * 3 // 4)
        self._forgotten = starts[count]
        return count

    def _turns(self, start: int) -> list[int]:
        return [at for at in range(start, len(self.messages)) if self.messages[at]["role"] == "user"]

    def load(self, path: Path) -> None:
        messages = _read(path)
        has_system = bool(messages) and messages[0]["role"] == "system"
        self.system = messages.pop(0)["content"] if has_system else None
        self.messages, self._forgotten = messages, 0

    def save(self, path: Path) -> None:
        """Replaces only an earlier conversation, and either wholly or not at all."""
        atomic.check_target(path, overwrite=True)
        if path.exists():
            try:
                _read(path)
            except Error:
                raise OptionError(f"{path} exists and is not a conversation; choose another name") from None
        text = json.dumps({"messages": self.seen(0)}, ensure_ascii=False, indent=2) + "\n"
        with atomic.new_file(path, len(text), overwrite=True) as stream:
            stream.write(text.encode())


def _read(path: Path) -> list[Message]:
    try:
        saved = json.loads(read_text(path))
        messages = saved.get("messages") if isinstance(saved, dict) else saved
        return [] if messages == [] else read_messages(messages)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not a saved conversation: {error}") from None
