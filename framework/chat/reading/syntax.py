"""The patterns of one model's replies, compiled once."""

import functools
import itertools
import re
from collections.abc import Sequence

from framework.chat import marks
from framework.chat.controls import Controls
from framework.chat.reading.mark_patterns import Patterns
from framework.plugin.reply_forms import Block, CallForm, Pairs, ReplyForm

_OBJECT_START = re.compile(r'\{\s*"')
_OBJECT_KEY = re.compile(r'"(\w+)"\s*:\s*"?$')
_NO_MARK = re.compile(r"\s*(?:```(?:json)?)?[\s\[]*")  # what ordinary text holds as well


class CallSyntax:
    def __init__(self, form: CallForm, patterns: Patterns) -> None:
        self.form = form
        # Where the name is inside a JSON object, that is read as one, whatever its order and spacing.
        start = _OBJECT_START.search(form.before_name) if form.arguments is None else None
        self.is_object = bool(start)
        keys = [_OBJECT_KEY.search(each) for each in (form.before_name, form.after_name)]
        self.name_key, self.arguments_key = (key[1] if key else None for key in keys)
        lead = form.before_name[: start.start()] if start else form.before_name
        self.is_marked = not _NO_MARK.fullmatch(form.opening + lead)
        self.closing = patterns.pieces(form.closing.rpartition("}")[2] if start else form.closing)
        self.end = patterns.pieces(form.end)
        # As much of what follows the arguments as shows that they are complete.
        before_key = "".join(form.arguments.before_key.split()) if isinstance(form.arguments, Pairs) else ""
        starts = itertools.accumulate(self.closing + self.end)
        self.stop = next((each for each in starts if not before_key.startswith(each)), "")

        leads = [
            form.opening + lead,
            *([lead] if marks.TAG.search(lead) or lead.strip().startswith("<") else []),
        ]
        if start:
            leads = [re.sub(r"\[\s*$", "", each) + bracket for each in leads for bracket in ("[", "")]
        self.heads = self._heads(leads)
        separators = [form.separator or "", "", ",", ";"]
        self._patterns = patterns
        self._next_heads = self._heads([separator + lead for separator in separators])

    def _heads(self, leads: Sequence[str]) -> list[str]:
        """All of a call that comes before its arguments."""
        form = self.form
        if self.is_object:
            return [lead + "${rest}{" for lead in leads]
        if form.arguments is None:
            starts = ["{", self.stop]
        elif isinstance(form.arguments, Pairs) and form.arguments.before_key.strip():
            starts = [form.arguments.before_key, self.stop]
        else:
            starts = [" "]
        name = "${name}" + form.after_name + "${rest}"
        return [lead + name + start for lead in leads for start in starts if start]

    @functools.cached_property
    def head(self) -> re.Pattern[str]:
        return self._patterns.any_of(*self.heads)

    @functools.cached_property
    def next_head(self) -> re.Pattern[str]:
        return self._patterns.any_of(*self._next_heads)


class Syntax:
    def __init__(
        self, form: ReplyForm, strays: tuple[CallForm, ...], controls: Controls, name_characters: str
    ) -> None:
        """`strays` are forms that are not the model's own. They count only where a reply begins."""
        self.form = form
        patterns = self.patterns = Patterns(marks.marks_in((form, strays)), controls, name_characters)
        own = [CallSyntax(each, patterns) for each in form.calls]
        self.calls = [*own, *(CallSyntax(each, patterns) for each in strays)]
        self.calls_in_text = [each for each in own if each.is_marked]
        heads = [head for each in self.calls_in_text for head in each.heads]

        reasoning = form.reasoning or Block()
        self.reasoning_opening = patterns.any_of(reasoning.opening)
        self.reasoning_closing = patterns.any_of(reasoning.closing)
        self.reasoning_stop = patterns.any_of(reasoning.closing, *(heads if form.calls_end_reasoning else ()))
        # In the middle of a text, only a token opens reasoning: its spelling may be merely mentioned.
        self.reasons_in_text = patterns.has_control(reasoning.opening)
        self.text_opening = patterns.any_of(*(each.opening for each in form.texts))
        self._closings = sorted((each.closing for each in form.texts), key=len, reverse=True)
        self._stops = [*heads, *([reasoning.opening] if self.reasons_in_text else [])]

    def in_text(self, last_call: CallSyntax | None) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """What interrupts a text, and the part of that which only closes something."""
        left_over = filter(marks.TAG.fullmatch, last_call.closing + last_call.end) if last_call else ()
        closings = [*self._closings, *left_over]
        return self.patterns.any_of(*self._stops, *closings), self.patterns.any_of(*closings)


syntax_of = functools.lru_cache(maxsize=32)(Syntax)
