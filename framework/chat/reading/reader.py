"""The reader of replies."""

import re
from collections.abc import Iterable, Sequence

from framework.chat.calls import ToolCall, ToolCallDelta
from framework.chat.reading.calls import CallReader
from framework.chat.reading.mark_patterns import without_codes
from framework.chat.reading.prose import Prose
from framework.chat.reading.scanner import END, Reading, Scanner
from framework.chat.reading.syntax import CallSyntax, Syntax
from framework.chat.reading.values import MalformedError
from framework.chat.tools import Tools

_BEFORE_MENTION = {*" `'\"(*\u201c\u2018"}


class ReplyReader:
    """Takes a reply a chunk at a time. What is not a sound call to one of the tools stays text."""

    def __init__(self, syntax: Syntax, tools: Tools, begun: Sequence[tuple[str, bool]] = ()) -> None:
        """`begun` is the start of the reply that the prompt holds: texts, and whether each is markup."""
        self._syntax = syntax
        self.patterns = syntax.patterns
        self._codes = syntax.patterns.codes
        self._scanner = Scanner()
        self._calls = CallReader(self._scanner, syntax.patterns, tools)
        self._text = Prose(holds_space=bool(tools or syntax.form.texts))
        self._reasoning = Prose(holds_space=True)
        self._last_call: CallSyntax | None = None
        self.is_reasoning = False
        self._reading = self._read()
        if begun:
            self._feed("".join(syntax.patterns.coded(text) if is_own else text for text, is_own in begun))
            for prose in self._text, self._reasoning:
                prose.forget(without_codes(self._scanner.undecided))

    @property
    def calls(self) -> list[ToolCall]:
        return self._calls.calls

    @property
    def is_in_call(self) -> bool:
        """Past the name of a call, and before the end of its arguments."""
        return self._calls.is_open

    def may_be_call(self, cue: str) -> bool:
        """Of a text just read. What has been let through as prose is none, nor is inline code or a draft."""
        is_drafted = self.is_reasoning and not self._syntax.form.calls_end_reasoning
        return not is_drafted and not self._text.is_quoting and cue in self.undecided

    def may_be_mention(self, tag: str) -> bool:
        """Of a tag just read, which is spelt out in mid-sentence. Only what follows can make it a call."""
        prose = self._reasoning if self.is_reasoning else self._text
        before = self.undecided.rpartition(tag)[0][-1:] or prose.last
        return before in _BEFORE_MENTION and tag[0] not in self._codes.values()

    @property
    def undecided(self) -> str:
        """The end of the reply that may yet be markup or a call."""
        return self._scanner.undecided

    def push(
        self, text: str, tokens: Iterable[int] = (), is_last: bool = False
    ) -> tuple[str, str, tuple[ToolCallDelta, ...]]:
        """The text, the reasoning and the pieces of calls that have become certain."""
        for token in tokens:
            text += self._codes.get(token, "")
        self._feed(text + END if is_last else text)
        deltas = tuple(self._calls.deltas)
        self._calls.deltas.clear()
        return self._text.take(), self._reasoning.take(), deltas

    def _feed(self, text: str) -> None:
        self._scanner.feed(text)
        next(self._reading, None)

    def _read(self) -> Reading[None]:
        while (yield from self._scanner.peek()) != END:
            if not (yield from self._read_start()):
                yield from self._read_text()
        self._text.close()

    def _read_start(self) -> Reading[bool]:
        """Reads what counts only where a part of the reply begins. False if text follows."""
        scanner, syntax = self._scanner, self._syntax
        self._text.hold((yield from scanner.run()))
        if (yield from scanner.take(syntax.reasoning_opening)):
            yield from self._read_reasoning()
            return True
        if (is_call := (yield from self._read_calls(syntax.calls))) is not None:
            return is_call
        if (yield from scanner.take(syntax.reasoning_closing)):
            self._text.interrupt()
            return True
        if (yield from scanner.take(syntax.text_opening)):
            self._text.interrupt()
        return False

    def _read_reasoning(self) -> Reading[None]:
        scanner, syntax = self._scanner, self._syntax
        self._text.interrupt()
        self._reasoning.interrupt()
        self.is_reasoning = True
        yield from scanner.run()
        yield from scanner.take(syntax.reasoning_opening)  # some models repeat the prompt's
        yield from scanner.until(syntax.reasoning_stop, self._reasoning.add)
        self.is_reasoning = False
        yield from scanner.take(syntax.reasoning_closing)
        self._text.interrupt()

    def _read_text(self) -> Reading[None]:
        """Reads up to and through the next markup."""
        scanner, syntax = self._scanner, self._syntax
        stop, closing = syntax.in_text(self._last_call)
        while (yield from scanner.until(stop, self._text.add)):
            if is_call := (
                yield from self._read_calls(() if self._text.is_quoting else syntax.calls_in_text)
            ):
                return
            if is_call is not None:
                continue
            if syntax.reasons_in_text and (yield from scanner.match(syntax.reasoning_opening)):
                return
            if (yield from scanner.take(closing)):
                self._text.interrupt()
                return
            self._text.add((yield from scanner.peek()))
            scanner.skip()

    def _read_calls(self, choices: Sequence[CallSyntax]) -> Reading[bool | None]:
        """Whether what was read ended in a sound call. None if no call begins here."""
        for syntax in choices:
            head = yield from self._scanner.match(syntax.head)
            if head and self._calls.may_begin(head):
                return (yield from self._read_run(syntax, head))
        return None

    def _read_run(self, syntax: CallSyntax, head: re.Match[str] | None) -> Reading[bool]:
        scanner = self._scanner
        while head and self._calls.may_begin(head):
            scanner.record()
            try:
                yield from self._calls.read(syntax, head)
            except MalformedError:
                # It is not read again, so a call that is quoted in its arguments is none.
                self._text.add(scanner.recording())
                return False
            scanner.recording()
            self._text.interrupt()
            self._last_call = syntax
            yield from self._skip(syntax.closing)
            head = yield from scanner.match(syntax.next_head)
        if syntax.is_object and not "".join(syntax.end).startswith("]"):
            yield from self._skip(["]"])
            yield from self._skip(syntax.closing)
        yield from self._skip(syntax.end)
        return True

    def _skip(self, pieces: Sequence[str]) -> Reading[None]:
        """As much of a mark as the model writes, and the space after it."""
        space = yield from self._scanner.run()
        for piece in pieces:
            if not (yield from self._scanner.take(self._syntax.patterns.any_of(piece))):
                break
            self._text.interrupt()
            space = yield from self._scanner.run()
        self._text.hold(space)
