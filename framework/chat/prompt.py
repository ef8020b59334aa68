"""From messages to the token ids that the model continues."""

import contextlib
from collections.abc import Mapping
from typing import Any

import attrs

from framework import validation as check
from framework.chat import tools as toolbox
from framework.chat.controls import controls_of, render_guarded
from framework.chat.messages import Message, plain_data, read_messages
from framework.chat.sandbox import Program, TemplateError, compile_template
from framework.chat.templates import choose_template
from framework.loading.registry import Registry
from framework.text.tokenizer import Span, Tokenizer

# How a template's own calls begin, and their key for the arguments, by a sign in its source.
_CALL_FORMS = {
    "<tool_call>": ("<tool_call>\n", "arguments"),
    "[TOOL_CALLS]": ("[TOOL_CALLS][", "arguments"),
    "<|tool_call|>": ("<|tool_call|>[", "arguments"),
    '"parameters": ': ("", "parameters"),
}


@attrs.frozen(kw_only=True)
class ChatOptions:
    template: str | None = attrs.field(default=None, validator=check.instance(str, "a name or Jinja text"))
    template_variables: Mapping[str, Any] | None = attrs.field(
        default=None, validator=check.instance(Mapping, "a dict")
    )
    add_generation_prompt: bool = attrs.field(default=True, validator=check.flag)
    tools: Any = None
    tool_choice: Any = None


@attrs.frozen
class ChatPrompt:
    text: str
    ids: list[int]
    ends: tuple[str, ...]  # the template's marks for the end of a reply
    tools: toolbox.Tools = attrs.field(repr=False)  # those that the reply may call
    schema: dict[str, Any] | None = attrs.field(repr=False)  # of the reply, when it has to be a call


def build_prompt(tokenizer: Tokenizer, registry: Registry, messages: Any, options: ChatOptions) -> ChatPrompt:
    conversation = read_messages(messages)
    tools = {} if options.tools is None else toolbox.read_tools(options.tools)
    required = toolbox.required_tools(tools, options.tool_choice)
    if options.tool_choice == "none":
        tools = {}
    template = choose_template(options.template, tokenizer.vocabulary.chat_template, registry)
    program = compile_template(template.source)
    text, spans = _render(program, tokenizer, _suited(conversation, program), tools, options)
    schema = None
    if required:
        # The reply is begun for the model, so that all that is left is JSON.
        signs = program.source if "tools" in program.names else "<tool_call>"
        opening, key = next((form for sign, form in _CALL_FORMS.items() if sign in signs), ("", "arguments"))
        text, schema = text + opening, toolbox.call_schema(required, key)
    ids = tokenizer.encode(text, special=True, plain_spans=spans)
    return ChatPrompt(text, ids, template.ends, tools, schema)


def _suited(messages: list[Message], program: Program) -> list[Message]:
    """Without what the template would drop or refuse because it has never heard of it."""
    if "developer" not in program.source:
        messages = [{**each, "role": "system"} if each["role"] == "developer" else each for each in messages]
    knows_tools = "tools" in program.names
    if not knows_tools or "tool_calls" not in program.source:
        messages = toolbox.with_calls_as_text(messages)
    return messages if knows_tools else toolbox.with_results_as_text(messages)


def _render(
    program: Program,
    tokenizer: Tokenizer,
    messages: list[Message],
    tools: toolbox.Tools,
    options: ChatOptions,
) -> tuple[str, list[Span]]:
    roles = {"bos": tokenizer.bos_id, "eos": tokenizer.eos_id, "unk": tokenizer.vocabulary.unknown_id}
    trusted: dict[str, Any] = {
        f"{role}_token": "" if token is None else tokenizer.piece(token, True).decode(errors="replace")
        for role, token in roles.items()
    }
    trusted |= {"add_generation_prompt": bool(options.add_generation_prompt), "documents": None}
    variables = plain_data(options.template_variables or {}, "template_variables")

    def render(conversation: list[Message]) -> tuple[str, list[Span]]:
        typed = {**variables, "messages": conversation, "tools": list(tools.values()) or None}
        return render_guarded(program, typed, trusted, controls_of(tokenizer))

    if not tools or "tools" in program.names:
        return render(messages)
    described = toolbox.description(tools)
    first, *rest = messages
    if first["role"] == "system":
        return render([{**first, "content": f"{first['content']}\n\n{described}"}, *rest])
    with contextlib.suppress(TemplateError):  # some templates refuse a system message, and some drop it
        text, spans = render([{"role": "system", "content": described}, *messages])
        if "<tools>" in text:
            return text, spans
    return render([{**first, "content": f"{described}\n\n{first['content']}"}, *rest])
