"""The parts of a reply that are no markup."""

from framework.chat.reading.mark_patterns import without_codes


class Prose:
    """Collects text or reasoning, without the white space that only sets it off from markup."""

    def __init__(self, holds_space: bool) -> None:
        self._holds_space = holds_space
        self._space: list[str] = []
        self._space_before_markup: str | None = None  # None unless markup came last
        self._has_begun = False
        self._given = ""
        self._backticks = 0  # in the last line
        self.is_quoting = False  # the last character opens inline code
        self.last = ""  # character, unless markup came after it
        self.unsent = ""

    def add(self, text: str) -> None:
        if text := without_codes(text):
            self._count_backticks(text)
            self.last = text[-1]
        if self._given:
            given, self._given = self._given, self._given[len(text) :]
            text = text[len(given) :]
        is_after_markup = self._space_before_markup is not None
        body = text.rstrip() if self._holds_space or (is_after_markup and text.isspace()) else text
        if body:
            lead, self._space = "".join(self._space), []
            self.unsent += self._resumed(lead + body) if is_after_markup else lead + body
            self._has_begun = True
        if len(body) < len(text):
            self._space.append(text[len(body) :])

    def _count_backticks(self, text: str) -> None:
        _, line_break, line = text.rpartition("\n")
        self._backticks = line.count("`") + (0 if line_break else self._backticks)
        is_fence = self._backticks == len("```")
        self.is_quoting = line.endswith("`") and self._backticks % 2 == 1 and not is_fence

    def _resumed(self, text: str) -> str:
        before, self._space_before_markup = self._space_before_markup, None
        body = text.lstrip()
        space = text[: len(text) - len(body)]
        if self._has_begun:
            return (before or space or "\n") + body
        return space.rpartition("\n")[2] + body if "\n" in space else body  # an indent stays

    def hold(self, space: str) -> None:
        self._space.append(space)
        self.last = space[-1:] or self.last

    def interrupt(self) -> None:
        self._space_before_markup = self._space_before_markup or "".join(self._space)
        self._space, self._given = [], ""
        self._backticks, self.is_quoting, self.last = 0, False, ""

    def forget(self, undecided: str) -> None:
        """All so far was the prompt's, and so is `undecided`, should that turn out to be prose."""
        self.unsent, self._space, self._given = "", [], undecided

    def close(self) -> None:
        if self._space_before_markup is None:
            self.unsent += "".join(self._space)

    def take(self) -> str:
        text, self.unsent = self.unsent, ""
        return text
