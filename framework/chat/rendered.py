"""The text of a prompt, while the start of the reply is added to it."""

from collections.abc import Mapping
from typing import Any

from framework.chat import history
from framework.chat.controls import OwnMarks, render_guarded
from framework.chat.dialect import Dialect
from framework.chat.messages import Message
from framework.chat.sandbox import TemplateError, TemplateStoppedError
from framework.chat.tools import Tools, completed
from framework.text.tokenizer import Span


class Rendered:
    def __init__(self, dialect: Dialect, tools: Tools, variables: Mapping[str, Any]) -> None:
        self._dialect = dialect
        self._tools = tools
        self._variables = variables
        self.text = ""
        self.spans: list[Span] = []  # of what can hold no control token
        self.begun: list[tuple[str, bool]] = []  # the reply so far: texts, and whether each is markup
        self.turn_start = 0  # of the assistant's, in the text
        self.is_reasoning = self.skips_reasoning = self.is_answering = False

    def render(self, messages: list[Message], is_opened: bool, is_continued: bool = False) -> "Rendered":
        """With `is_continued`, the text ends where that of the last message does."""
        own = OwnMarks()
        messages = history.suited(messages, self._dialect, self._tools, own)
        if is_continued:
            messages[-1] = {**messages[-1], "content": messages[-1]["content"] + own.cut}
        self.text, self.spans = self._render_somehow(messages, is_opened, own)
        if is_continued:
            if own.cut not in self.text:
                raise TemplateError(
                    "the chat template does not write the last message, so it cannot be continued"
                )
            self.cut(self.text.index(own.cut))
        else:
            self.note_reply_start()
        return self

    def _render_somehow(
        self, messages: list[Message], is_opened: bool, own: OwnMarks
    ) -> tuple[str, list[Span]]:
        """As given, so that the prompt is that of transformers. Only if that fails is anything changed."""
        dialect, tools = self._dialect, list(self._tools.values())
        trusted = {**dialect.tokens, "add_generation_prompt": is_opened}
        refusals = []
        for arrange in list, history.alternating:
            for offered in tools or None, [*map(completed, tools)]:
                typed = {**self._variables, **dialect.program.tool_variables(offered)}
                typed["messages"] = history.spelt(arrange(messages), dialect.habits)
                try:
                    return render_guarded(dialect.program, typed, trusted, dialect.controls, own)
                except TemplateStoppedError:
                    raise
                except TemplateError as error:
                    refusals.append(error)
        raise refusals[0]

    def cut(self, length: int) -> None:
        self.text = self.text[:length]
        self.spans = [(start, min(end, length)) for start, end in self.spans if start < length]

    def add(self, text: str, is_markup: bool) -> None:
        if not text:
            return
        if not is_markup:
            self.spans.append((len(self.text), len(self.text) + len(text)))
        self.text += text
        self.begun.append((text, is_markup))

    def note_reply_start(self) -> None:
        """Finds the assistant's turn, with any reasoning that the template has opened or skipped."""
        self.turn_start, state = self._dialect.reply_start(self.text)
        self.is_reasoning, self.skips_reasoning = state == "open", state == "skipped"
        self.begun = [(self._dialect.reasoning.opening, True)] if self.is_reasoning else []

    def open_reasoning(self) -> None:
        if not self.is_reasoning:
            self.cut(self.turn_start)
            self.add(self._dialect.reasoning.opening, is_markup=True)
            self.is_reasoning = True

    def close_reasoning(self) -> None:
        if self.is_reasoning:
            self.add(self._dialect.reasoning.closing, is_markup=True)
            self.is_reasoning = False

    def open_text(self) -> None:
        self.close_reasoning()
        if not self.is_answering:
            self.add("".join(each.opening for each in self._dialect.form.texts[:1]), is_markup=True)
            self.is_answering = True
