"""Follows a reply as it is written, and puts on it the constraint that its present part calls for."""

import logging
import re
from collections.abc import Iterator

from framework.chat import marks
from framework.chat.forms.conventions import BARE
from framework.chat.guiding import cues
from framework.chat.guiding.arguments import Arguments, Steps
from framework.chat.guiding.literals import SPACE, Literals, edges
from framework.chat.prompt import ChatPrompt
from framework.chat.reading.scanner import END, group_of
from framework.errors import OptionError
from framework.generation.constraints.constraint import Constraint
from framework.generation.constraints.graph import prepare
from framework.generation.constraints.parts import Choice, Json, Part, Regex, Repeat, Sequence, Text, Token
from framework.generation.constraints.table import Mask, TokenTable
from framework.plugin.reply_forms import CallForm

_BEFORE_ANSWER = Regex(r"\n{0,4}| ")  # only what the reader takes for no part of the text

logger = logging.getLogger(__name__)


def _only(part: Part) -> Steps:
    yield part


class Guide:
    """Stands in for a generation's constraint. `asked` is the caller's, which is for the answer alone."""

    def __init__(self, prompt: ChatPrompt, table: TokenTable, asked: Part | None) -> None:
        self._prompt = prompt
        self._table = table
        self._dialect = dialect = prompt.dialect
        self._reader = prompt.reader()
        self._patterns = patterns = self._reader.patterns
        self._tokens = {code: token for token, code in patterns.codes.items()}
        self._decoder = table.tokenizer.decoder()
        self._literals = Literals(dialect.controls)
        self._budget = prompt.reasoning_budget

        # A regex or a grammar describes the whole answer, with any calls in it.
        holds_calls = bool(prompt.tools) and (asked is None or isinstance(asked, Json))
        self._own_forms = dialect.own_calls if holds_calls else ()
        self._forms = (*self._own_forms, BARE) if holds_calls and asked is None else self._own_forms
        self._opening = cues.Watch(patterns.any_of(*cues.opening_cues(self._own_forms, dialect.form)))
        self._leading = cues.Watch(patterns.any_of(*cues.whole_leads(self._own_forms)))
        self._naming = cues.Watch(
            patterns.any_of(*(cue for form in self._forms for cue in cues.naming_cues(form)))
        )

        self._constraint: Constraint | None = None
        self._steps: Steps | None = None  # those that are left, where the constraint is one of several
        self._written: list[str] = []  # in the present step
        self._called_form = dialect.call_form
        self._is_bound = bool(asked) or prompt.must_call
        self._answer = self._answer_part(asked)
        self._check_schemas()
        # Later, this would run between the passes that other replies wait for.
        prepare(
            schema
            for form in self._own_forms[:1]
            for name in prompt.tools
            for schema in self._arguments(form, name).schemas()
        )
        if self._answer:
            self._begin(self._answer)

    def allowed(self) -> Mask | None:
        return self._constraint.allowed() if self._constraint else None

    def forced(self) -> list[int]:
        return self._constraint.forced() if self._constraint else []

    @property
    def is_satisfied(self) -> bool:
        return not self._constraint or self._constraint.is_satisfied

    def push(self, token: int) -> bool:
        """Whether the reply is now complete."""
        reader = self._reader
        was_in_call, text = reader.is_in_call, self._decoder.push(token)
        reader.push(text, (token,))
        text += self._patterns.codes.get(token, "")
        opened, named = (self._opened_by(text), self._naming.push(text)) if self._forms else (None, None)
        is_complete = self._advance(token, text)
        if not (self._steps or was_in_call):
            if named and reader.may_be_call(named[0].strip()) and self._hold_arguments(named):
                return self._has_ended()
            if opened and not self._constraint and reader.may_be_call(opened[0].strip()):
                self._hold_name(opened)
        if self._budget is not None and reader.is_reasoning and not self._steps:
            self._budget -= 1
            if self._budget <= 0:
                self._end_reasoning()
        return is_complete

    def _opened_by(self, text: str) -> re.Match[str] | None:
        """To hold a model that only speaks of the tag would make it invent a call."""
        tag, lead = self._opening.push(text), self._leading.push(text)
        return lead or (None if tag and self._reader.may_be_mention(tag[0]) else tag)

    def _advance(self, token: int, text: str) -> bool:
        if not (constraint := self._constraint):
            return False
        is_over = constraint.push(token)
        if not self._steps:
            if is_over and not self._answer:
                self._constraint = None
            return is_over and bool(self._answer)
        self._written.append(text)
        if constraint.is_satisfied:
            self._next_step()
        elif is_over:  # a sampler of the caller's has overruled the constraint
            self._constraint = self._steps = self._answer = None
        return self._has_ended()

    def _has_ended(self) -> bool:
        """A call that was required is the whole reply."""
        return bool(self._answer) and not self._constraint

    def _take_steps(self, steps: Steps) -> None:
        self._constraint, self._steps, self._written = None, steps, []
        self._next_step()

    def _next_step(self) -> None:
        assert self._steps
        written, self._written = "".join(self._written), []
        try:
            part = self._steps.send(written) if self._constraint else next(self._steps)
            self._constraint = Constraint(self._table, part)
        except StopIteration:
            self._constraint = self._steps = None
            if self._answer and not self._prompt.must_call:
                self._constraint = Constraint(self._table, self._more_calls(self._called_form))
        except OptionError as error:
            if self._prompt.must_call:
                raise
            logger.info("a call is not held to its schema: %s", error)
            self._constraint = self._steps = self._answer = None

    def _answer_part(self, asked: Part | None) -> Part | None:
        """What has to follow the reasoning, if the model is not free."""
        prompt, texts = self._prompt, self._dialect.form.texts
        if not asked and not prompt.must_call:
            return None
        choices = [self._forced_head(self._own_forms[0])] if self._own_forms else []
        if asked and not prompt.must_call:
            opening = texts[0].opening if texts and not prompt.is_answering else ""
            choices.append(Sequence(self._literals.of(opening), edges(opening)[1], asked))
        return Choice(*choices)

    def _more_calls(self, form: CallForm) -> Part:
        """What may follow a call where free text would pass for the answer."""
        choices: list[Part] = [Sequence(), Sequence(SPACE, self._literals.of(form.end))]
        if form.separator is not None:
            separator = Repeat(self._literals.of(form.separator), 0, 1)  # the last token may have had it
            choices.append(Sequence(SPACE, separator, SPACE, self._head(form, form.before_name)))
        return Choice(*choices)

    def _check_schemas(self) -> None:
        """A schema that has to be enforced is refused now, and not once the model has named its tool."""
        functions = (tool["function"] for tool in self._prompt.tools.values() if self._own_forms)
        needed = [each for each in functions if self._prompt.must_call or each.get("strict") is True]
        if needed:
            Constraint(
                self._table,
                Choice(*(self._arguments(self._own_forms[0], each["name"]).whole() for each in needed)),
            )

    def _begin(self, answer: Part) -> None:
        prompt, block = self._prompt, self._dialect.reasoning
        after_opening = Sequence(self._literals.until(block.closing), _BEFORE_ANSWER, answer)
        if prompt.is_reasoning:
            answer = after_opening
        elif prompt.may_reason:
            answer = Choice(
                Sequence(edges(block.opening)[0], self._literals.of(block.opening), after_opening), answer
            )
        elif prompt.is_answering:
            # The caller's start of the answer may be the start of what the constraint describes.
            self._constraint = Constraint(self._table, answer)
            if self._replay(prompt.prefill) and self._constraint and not self._constraint.is_satisfied:
                return
        self._constraint = Constraint(self._table, answer)

    def _end_reasoning(self) -> None:
        closing = self._dialect.reasoning.closing
        rest = marks.without_start(closing, self._patterns.spelt(self._reader.undecided))
        forced = Sequence(edges(rest)[0], self._literals.of(rest))
        if self._answer:
            self._budget = None
            self._constraint = Constraint(self._table, Sequence(forced, _BEFORE_ANSWER, self._answer))
        elif rest.strip():
            self._take_steps(_only(Sequence(forced, SPACE)))

    def _arguments(self, form: CallForm, name: str) -> Arguments:
        function = self._prompt.tools[name]["function"]
        return Arguments(form, function, self._literals, self._patterns, self._is_bound)

    def _names(self, form: CallForm) -> Iterator[Part]:
        for name in self._prompt.tools:
            after = [form.after_name]
            if not form.after_name.strip():
                arguments, (start, stop) = self._arguments(form, name), cues.after_blank(form)
                after = [start] if arguments.are_possible or not stop else []
                after += [stop] if stop and not arguments.required else []
            ends = (self._literals.of(each, name=name) for each in after)
            yield Sequence(Text(name), edges(form.after_name)[0], Choice(*ends), SPACE)

    def _head(self, form: CallForm, lead: str) -> Part:
        return Sequence(
            self._literals.of(lead), SPACE if lead[-1:].isspace() else Sequence(), Choice(*self._names(form))
        )

    def _forced_head(self, form: CallForm) -> Part:
        """Its first tag is in its usual tokens: a model that had other plans would spell it in any."""
        lead = form.opening + form.before_name
        space, tag = edges(lead)[0], marks.TAG.match(lead.lstrip())
        if not tag or self._dialect.controls.find(lead):
            return Sequence(Choice(space, Sequence()), self._head(form, lead))
        rest = lead.lstrip()[tag.end() :]
        tokens = map(Token, self._table.tokenizer.encode(tag[0], add_bos=False))
        return Sequence(
            Choice(space, Sequence()),
            *tokens,
            SPACE if rest[:1].isspace() else Sequence(),
            self._head(form, rest),
        )

    def _hold_name(self, cue: re.Match[str]) -> None:
        exact = (form for form in self._own_forms if "${any}" not in form.after_name)
        if heads := [self._head(form, lead) for form in exact for lead in cues.leads(form)]:
            self._constraint = Constraint(self._table, Choice(*heads))
            if not self._replay(cue.string.removesuffix(END)):
                self._constraint = None

    def _hold_arguments(self, cue: re.Match[str]) -> bool:
        for form in self._forms:
            found = self._patterns.any_of(*cues.naming_cues(form)).match(cue.string)
            if found and (name := found[group_of(found, "name") or 0]) in self._prompt.tools:
                self._called_form = form
                self._take_steps(self._arguments(form, name).steps())
                for token, text in self._spelling(cue.string[found.start(group_of(found, "rest") or 0) : -1]):
                    self._advance(token, text)
                return True
        return False

    def _replay(self, text: str) -> bool:
        """Gives the constraint what was written before it began. False if that does not fit."""
        assert self._constraint
        is_over = False
        for token, _ in self._spelling(text):
            is_over = self._constraint.push(token)
        return not is_over or self._constraint.is_satisfied

    def _spelling(self, text: str) -> Iterator[tuple[int, str]]:
        """Tokens for a text, each with the character that it completes."""
        for character in text:
            if character in self._tokens:
                yield self._tokens[character], character
                continue
            *first, last = (self._table.byte_tokens.get(byte, 0) for byte in character.encode())
            yield from ((token, "") for token in first)
            yield last, character
