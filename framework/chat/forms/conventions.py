"""What models write although their templates do not show it."""

from collections.abc import Callable

import attrs

from framework.chat import marks
from framework.plugin.reply_forms import Block, CallForm, Pairs, ReplyForm

THINK = Block("<think>", "</think>")


def _objects(opening: str, end: str = "") -> CallForm:
    return CallForm(
        opening=opening,
        before_name='{"name": "',
        after_name='", "arguments": ',
        closing="}",
        separator=", ",
        end=end,
    )


def _wide(words: str) -> str:
    return "<\uff5c" + words.replace(" ", "\u2581") + "\uff5c>"


def _tagged(before_key: str, opening: str, closing: str) -> Pairs:
    return Pairs(before_key=before_key, string=Block(opening, closing), other=Block(opening, closing))


HERMES = attrs.evolve(
    _objects(""), before_name='<tool_call>\n{"name": "', closing="}\n</tool_call>", separator="\n"
)
BARE = _objects("")
_FUNCTION = CallForm(before_name="<function=", after_name=">", closing="</function>", separator="")
_PARAMETERS = attrs.evolve(_FUNCTION, arguments=_tagged("\n<parameter=", ">\n", "\n</parameter>"))
_SECTION = CallForm(
    opening=_wide("tool calls begin"),
    before_name=_wide("tool call begin"),
    after_name=_wide("tool sep"),
    closing=_wide("tool call end"),
    separator="",
    end=_wide("tool calls end"),
)

# For a model whose template writes no calls, and for one that strays from its own form.
COMMON_CALLS = (
    HERMES,
    _objects("<|tool_call|>[", "]"),
    _objects("<tool_calls>[", "]</tool_calls>"),
    _objects("<TOOLCALL>[", "]</TOOLCALL>"),
    _objects("[TOOL_CALLS][", "]"),
    _objects("<|python_tag|>"),
    _objects("functools[", "]"),
    _objects("```json\n", "\n```"),
    _objects("```\n", "\n```"),
    BARE,
    CallForm(before_name="[TOOL_CALLS]", after_name="${any}[ARGS]", separator=""),
    _FUNCTION,
    _PARAMETERS,
    attrs.evolve(_PARAMETERS, opening="<tool_call>\n", end="\n</tool_call>"),
    CallForm(
        before_name="<tool_call>",
        arguments=_tagged("\n<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>"),
        closing="\n</tool_call>",
    ),
    _SECTION,
    attrs.evolve(
        _SECTION,
        before_name=f"{_SECTION.before_name}function{_SECTION.after_name}",
        after_name="\n```json\n",
        closing=f"\n```{_SECTION.closing}",
    ),
    CallForm(
        opening="<|tool_call_start|>[",
        after_name="(",
        arguments=Pairs(string=Block('="', '"'), other=Block("="), separator=", ", escapes=True),
        closing=")",
        separator=", ",
        end="]<|tool_call_end|>",
    ),
)

_NEXT_MESSAGE = "<|end|><|start|>assistant"
# Templates put the recipient before the channel, and models mostly after it.
_HARMONY = ReplyForm(
    reasoning=Block("<|channel|>analysis<|message|>", _NEXT_MESSAGE),
    texts=(
        Block("<|channel|>final<|message|>", _NEXT_MESSAGE),
        Block("<|channel|>final${any}<|message|>", "<|end|>"),
        Block("<|channel|>commentary<|message|>", _NEXT_MESSAGE),
    ),
    calls=(
        CallForm(
            before_name="<|channel|>commentary to=functions.", after_name=" <|constrain|>json<|message|>"
        ),
        CallForm(before_name=" to=functions.", after_name="<|channel|>commentary json<|message|>"),
        CallForm(before_name="<|channel|>${type} to=functions.", after_name="${any}<|message|>"),
        CallForm(before_name=" to=functions.", after_name="${any}<|message|>"),
    ),
    ends=("<|return|>", "<|call|>"),
)


def with_conventions(form: ReplyForm, source: str) -> ReplyForm:
    """Adds what a template only describes in words, or writes otherwise than its model does."""
    if form.reasoning and form.reasoning == _HARMONY.reasoning and "to=" in source:
        is_same = any("to=functions." in each.opening + each.before_name for each in form.calls)
        return _HARMONY if is_same else attrs.evolve(form, texts=_HARMONY.texts)
    if "[BEGIN FINAL RESPONSE]" in source:
        reasoning = Block("Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n")
        return attrs.evolve(form, reasoning=reasoning, texts=(Block("", "\n[END FINAL RESPONSE]"),))
    if "<response></response>" in source and not form.texts:
        return attrs.evolve(form, texts=(Block(), Block("<response>", "</response>")))
    return form


def suggested_calls(is_known: Callable[[str], bool]) -> list[CallForm]:
    """The common forms whose first mark the template or the vocabulary knows."""
    firsts = {form: marks.pieces(form.opening + form.before_name)[0] for form in COMMON_CALLS}
    return [form for form, first in firsts.items() if first[0] in "<[" and is_known(first)]
