"""All that is known of one model's way to chat: its template, what that takes, and the form of replies."""

import functools
import json
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from framework.chat import marks
from framework.chat.controls import Controls, controls_of
from framework.chat.forms import conventions
from framework.chat.forms.habits import Habits, learn_habits
from framework.chat.forms.probe import Probe
from framework.chat.forms.turns import learn_form
from framework.chat.reading.syntax import Syntax, syntax_of
from framework.chat.sandbox import Program, compile_template
from framework.chat.templates import Template
from framework.chat.tools import Tools
from framework.loading.registry import Registry
from framework.plugin.reply_forms import Block, CallForm, ReplyForm
from framework.text.tokenizer import Tokenizer

_TAIL = 512  # characters, in which to look for the marks that end a prompt
# The variables by which templates turn reasoning on and off, with the values for each.
SWITCHES: dict[str, dict[bool, Any]] = {
    **{
        name: {True: True, False: False}
        for name in ("enable_thinking", "thinking", "enable_reasoning", "reasoning", "think")
    },
    "thinking_mode": {True: "enabled", False: "disabled"},
    "thinking_budget": {True: -1, False: 0},
}


@attrs.frozen
class Dialect:
    program: Program
    tokens: Mapping[str, Any]  # the variables that spell the vocabulary's own tokens
    controls: Controls
    habits: Habits
    form: ReplyForm  # as far as the template or a plugin tells it
    call_form: CallForm  # the model's own, or else the one that it is told to use
    ends: tuple[str, ...]

    @property
    def reasoning(self) -> Block:
        """Models that were tuned on a plain template mostly reason in the common way."""
        return self.form.reasoning or conventions.THINK

    @property
    def own_calls(self) -> tuple[CallForm, ...]:
        return self.form.calls or (self.call_form,)

    def reply_start(self, prompt: str) -> tuple[int, Literal["open", "skipped"] | None]:
        """Where the assistant's turn begins, and what the prompt has made of its reasoning."""
        opening, closing = self.reasoning.opening.strip(), self.reasoning.closing.strip()
        tail = prompt[-_TAIL:]
        unclosed = marks.without_end(tail, closing)
        unopened = marks.without_end(unclosed, opening)
        # What closes one message may be what begins every turn.
        is_header = unopened == unclosed and any(each.closing.strip() == closing for each in self.form.texts)
        if unopened == tail or is_header:
            return len(prompt), None
        return len(prompt) - len(tail) + len(unopened), "open" if unclosed == tail else "skipped"

    def syntax(self, tools: Tools, is_exact: bool) -> Syntax:
        """With `is_exact`, only the model's own form makes a call, since an answer may look like another."""
        own = self.own_calls
        # Forms that the template mentions are the model's too.
        is_mentioned = self.program.source.__contains__
        likely = conventions.suggested_calls(is_mentioned) if self.form.calls else conventions.COMMON_CALLS
        others = [each for each in likely if each not in own]
        calls = () if not tools else own if is_exact else (*own, *others)
        strays = tuple(
            each for each in conventions.COMMON_CALLS if tools and not is_exact and each not in calls
        )
        form = attrs.evolve(self.form, reasoning=self.reasoning, calls=calls)
        unusual = {each for name in tools for each in name if not each.isalnum()} - {*"_.-"}
        return syntax_of(form, strays, self.controls, "".join(sorted(unusual)))


def dialect_of(
    template: Template, tokenizer: Tokenizer, registry: Registry, variables: Mapping[str, Any]
) -> Dialect:
    program, controls = compile_template(template.source), controls_of(tokenizer)
    roles = {"bos": tokenizer.bos_id, "eos": tokenizer.eos_id, "unk": tokenizer.vocabulary.unknown_id}
    tokens: dict[str, Any] = {
        f"{role}_token": "" if token is None else tokenizer.piece(token, True).decode(errors="replace")
        for role, token in roles.items()
    }
    tokens["documents"] = None
    used = {name: value for name, value in variables.items() if name in program.names and name != "documents"}
    habits, learnt = _learn(program, json.dumps({**tokens, **used}))
    offered = (form for _, form in registry.ask("reply_form", template=template.source, learnt=learnt))
    form = next(offered, learnt)

    def is_known(mark: str) -> bool:
        return habits.lists_tools and (mark in program.source or mark in controls.added)

    call_form = next(iter(form.calls or conventions.suggested_calls(is_known)), conventions.HERMES)
    inner = "".join(marks.marks_in(attrs.evolve(form, ends=())))
    ends = tuple(end for end in dict.fromkeys((*template.ends, *form.ends)) if end not in inner)
    return Dialect(program, tokens, controls, habits, form, call_form, ends)


@functools.lru_cache(maxsize=32)
def _learn(program: Program, variables: str) -> tuple[Habits, ReplyForm]:
    # Some templates write reasoning only while it is on.
    probe = Probe(
        program,
        json.loads(variables) | {name: SWITCHES[name][True] for name in program.names & SWITCHES.keys()},
    )
    habits = learn_habits(probe)
    return habits, conventions.with_conventions(learn_form(probe, habits), program.source)
