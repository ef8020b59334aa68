"""Notices, as a reply is written, that the model has opened a call, and that it has named the tool."""

import itertools
import re
from collections.abc import Sequence

from framework.chat import marks
from framework.chat.reading.scanner import END
from framework.plugin.reply_forms import CallForm, Pairs, ReplyForm


class Watch:
    """Unlike the reader, it tells of a mark with the very token that completes it."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._held = ""

    def push(self, text: str) -> re.Match[str] | None:
        """A match in a text that begins with the mark and ends with `END`."""
        begun = self._pattern.search(held := self._held + text)
        self._held = held[begun.start() :] if begun else ""
        found = self._pattern.match(self._held + END) if self._held else None
        if found:
            self._held = self._held[found.end() :]
        return found


def leads(form: CallForm) -> list[str]:
    """What comes before the name, in the first call and in later ones."""
    return list(dict.fromkeys([form.opening + form.before_name, form.before_name]))


def opening_cues(forms: Sequence[CallForm], reply: ReplyForm) -> list[str]:
    """For each form, as little of its start as can only be a call's."""
    others = "".join("".join(marks.marks_in((reply.reasoning, reply.texts, reply.ends))).split())
    cues = []
    for lead in (lead for form in forms for lead in leads(form) if marks.TAG.search(lead) or "<" in lead):
        starts = itertools.accumulate(marks.pieces(lead))
        cues += [each for each in starts if each not in others and not marks.SLOT.search(each)][:1]
    return [cue for cue in cues if marks.TAG.search(cue) or cue.startswith("<")]


def whole_leads(forms: Sequence[CallForm]) -> list[str]:
    """Those that go on past their first tag, as no mention of the tag does."""
    found = (lead for form in forms for lead in leads(form))
    return [lead for lead in found if marks.TAG.search(lead) and len(marks.pieces(lead)) > 1]


def after_blank(form: CallForm) -> tuple[str, str]:
    """Where nothing marks the end of the name: what begins arguments, and what shows that there are none."""
    start = form.arguments.before_key if isinstance(form.arguments, Pairs) else "{"
    return start, "".join(marks.pieces(form.closing)[:1]) if isinstance(form.arguments, Pairs) else ""


def naming_cues(form: CallForm) -> list[str]:
    head = form.before_name + "${name}" + form.after_name + "${rest}"
    return [head] if form.after_name.strip() else [head + each for each in after_blank(form) if each.strip()]
