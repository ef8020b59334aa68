"""From messages to the token ids that the model continues."""

import functools
import json
from collections.abc import Callable
from typing import Any

import attrs

from framework.chat import marks, reasoning
from framework.chat import tools as toolbox
from framework.chat.dialect import Dialect, dialect_of
from framework.chat.messages import REASONING, Message, plain_data, read_messages
from framework.chat.options import ChatOptions
from framework.chat.reading.reader import ReplyReader
from framework.chat.rendered import Rendered
from framework.chat.sandbox import TemplateError
from framework.chat.templates import choose_template
from framework.errors import OptionError
from framework.generation.context import shared_length
from framework.loading.registry import Registry
from framework.text.tokenizer import Tokenizer

_OTHER_TEXT = "\u2042"  # how no message begins


@attrs.frozen
class ChatPrompt:
    text: str
    ids: list[int]
    ends: tuple[str, ...]  # the template's marks for the end of a reply
    tools: toolbox.Tools = attrs.field(repr=False)  # those that the reply may call
    must_call: bool = attrs.field(repr=False)
    reasoning_budget: int | None = attrs.field(repr=False)
    dialect: Dialect = attrs.field(repr=False, eq=False)
    begun: tuple[tuple[str, bool], ...] = attrs.field(repr=False)  # see `Rendered.begun`
    is_reasoning: bool = attrs.field(repr=False)
    may_reason: bool = attrs.field(repr=False)  # the model may yet open its reasoning
    is_answering: bool = attrs.field(repr=False)
    _is_exact: bool = attrs.field(repr=False)
    _find_resume_points: Callable[[], tuple[int, ...]] = attrs.field(repr=False, eq=False)

    @functools.cached_property
    def resume_points(self) -> tuple[int, ...]:
        """The numbers of tokens after which a later prompt is likely to part from this one, ascending.

        They are where the first and the last of the user's messages begin, and the assistant's turn.
        """
        return self._find_resume_points()

    @property
    def prefill(self) -> str:
        """The caller's start of the answer."""
        return self.begun[-1][0] if self.is_answering else ""

    def reader(self) -> ReplyReader:
        """For one reply to this prompt."""
        return ReplyReader(self.dialect.syntax(self.tools, self._is_exact), self.tools, self.begun)


def build_prompt(
    tokenizer: Tokenizer,
    registry: Registry,
    messages: Any,
    options: ChatOptions,
    has_schema: bool = False,
) -> ChatPrompt:
    conversation = _after_opening(read_messages(messages), tokenizer.vocabulary.chat_opening)
    offered = {} if options.tools is None else toolbox.read_tools(options.tools)
    tools, must_call = toolbox.chosen_tools(offered, options.tool_choice)
    if options.tool_choice == "none":
        offered = {}
    vocabulary = tokenizer.vocabulary
    own = (offered and vocabulary.tool_use_template) or vocabulary.chat_template
    template = choose_template(options.template, own, registry)
    variables = plain_data(options.template_variables or {}, "template_variables")
    dialect = dialect_of(template, tokenizer, registry, variables)
    if switched := reasoning.reasoning_variables(dialect, options, variables, bool(offered)):
        variables |= switched
        dialect = dialect_of(template, tokenizer, registry, variables)  # marks may depend on the effort
    start = functools.partial(Rendered, dialect, offered, variables)

    rendered = start()
    if _is_continued(conversation[-1], options):
        _continue(rendered, dialect, conversation)
    else:
        rendered.render(conversation, bool(options.add_generation_prompt))
    if options.add_generation_prompt and all(is_markup for _, is_markup in rendered.begun):
        _settle_reasoning(rendered, dialect, reasoning.is_wanted(options), bool(switched))
    ids = tokenizer.encode(rendered.text, special=True, plain_spans=rendered.spans)

    def tokens_before(other: Rendered) -> int:
        return shared_length(tokenizer.encode(other.text, special=True, plain_spans=other.spans), ids)

    def find_resume_points() -> tuple[int, ...]:
        before_turn = start()
        before_turn.text, before_turn.spans = rendered.text, rendered.spans
        before_turn.cut(rendered.turn_start)
        points = {tokens_before(before_turn)}
        users = [at for at, each in enumerate(conversation) if each["role"] == "user"]
        for at in {*users[:1], *users[-1:]}:
            other = [*conversation[:at], {**conversation[at], "content": _OTHER_TEXT}]
            try:
                points.add(tokens_before(start().render(other, is_opened=True)))
            except TemplateError:
                continue
        return tuple(sorted(points - {0}))

    is_settled = rendered.begun or rendered.skips_reasoning or reasoning.is_wanted(options) is False
    return ChatPrompt(
        text=rendered.text,
        ids=ids,
        ends=dialect.ends,
        tools=tools,
        must_call=must_call,
        reasoning_budget=reasoning.budget(options, switched),
        dialect=dialect,
        begun=tuple(rendered.begun),
        is_reasoning=rendered.is_reasoning,
        may_reason=bool(dialect.form.reasoning and not is_settled),
        is_answering=rendered.is_answering,
        is_exact=has_schema or must_call,
        find_resume_points=find_resume_points,
    )


def _after_opening(messages: list[Message], opening: str | None) -> list[Message]:
    """The model's own first messages come before the caller's, whose system message replaces the model's."""
    try:
        own = read_messages(json.loads(opening)) if opening else []
    except (ValueError, RecursionError) as error:
        raise OptionError(f"the model's own first messages are unusable: {error}") from None
    if messages[0]["role"] not in ("system", "developer"):
        return own + messages
    return [messages[0], *(each for each in own if each["role"] != "system"), *messages[1:]]


def _is_continued(last: Message, options: ChatOptions) -> bool:
    can_continue, asked = (
        last["role"] == "assistant" and "tool_calls" not in last,
        options.continue_final_message,
    )
    if asked and not can_continue:
        raise OptionError("continue_final_message needs a last message from the assistant, without calls")
    return can_continue and bool(options.add_generation_prompt if asked is None else asked)


def _continue(rendered: Rendered, dialect: Dialect, messages: list[Message]) -> None:
    """Ends the prompt inside the last message."""
    *earlier, last = messages
    block = dialect.reasoning
    thought, text, is_closed = last.get(REASONING), last["content"], bool(last["content"])
    if thought is None and (inside := marks.without_start(text, block.opening)) != text:
        thought, closing, text = inside.partition(block.closing.strip())
        if is_closed := bool(closing):
            thought, text = thought.rstrip(), text.lstrip("\n")
    if thought is None and text:
        rendered.render(messages, is_opened=False, is_continued=True)
        if rendered.text.endswith(text):  # unless the template has trimmed it
            rendered.cut(len(rendered.text) - len(text))
            rendered.note_reply_start()
            rendered.close_reasoning()
            rendered.add(text, is_markup=False)
        else:
            rendered.turn_start, rendered.begun = max(len(rendered.text) - len(text), 0), [(text, False)]
        rendered.is_answering = True
        return
    # Templates drop reasoning, or close it, so the turn is written here.
    rendered.render(earlier or [{"role": "user", "content": ""}], is_opened=True)
    if thought is not None:
        rendered.open_reasoning()
        rendered.add(thought, is_markup=False)
    if is_closed:
        rendered.close_reasoning()
    if text:
        rendered.open_text()
        rendered.add(text, is_markup=False)


def _settle_reasoning(rendered: Rendered, dialect: Dialect, wanted: bool | None, is_switched: bool) -> None:
    """Where the template has not done what was asked, the reply is begun so that it is."""
    if wanted is None or not dialect.form.reasoning:
        return
    is_skipped = rendered.skips_reasoning
    if wanted and (is_skipped or not is_switched):
        rendered.open_reasoning()
    elif not wanted and not is_skipped and (rendered.is_reasoning or not is_switched):
        rendered.open_reasoning()
        rendered.close_reasoning()
