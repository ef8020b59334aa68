"""Conversations, tool calls and filling in the middle, for a model or a session."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from framework.chat.calls import MARKS, CallReader, ToolCall
from framework.chat.controls import controls_of
from framework.chat.middle import middle_prompt
from framework.chat.prompt import ChatOptions, ChatPrompt, build_prompt
from framework.chat.reply import ChatChunk, ChatCompletion, ChatStream
from framework.chat.sandbox import TemplateError
from framework.errors import OptionError
from framework.generation.generator import Generator
from framework.generation.options import GenerationOptions
from framework.generation.results import Completion
from framework.loading.registry import default_registry
from framework.text.tokenizer import Tokenizer
from framework.validation import parse_options, require_known

__all__ = [
    "ChatChunk",
    "ChatCompletion",
    "ChatOptions",
    "ChatPrompt",
    "ChatStream",
    "TemplateError",
    "ToolCall",
    "chat",
    "infill",
    "render",
    "stream_chat",
    "stream_infill",
]

Messages = Sequence[Mapping[str, Any]]


def render(target: Generator | Tokenizer, messages: Messages, **options: Any) -> ChatPrompt:
    """The prompt that `chat` would give the model. The options are the fields of `ChatOptions`."""
    parsed = parse_options(ChatOptions, options)
    if isinstance(target, Tokenizer):
        return build_prompt(target, default_registry(), messages, parsed)
    return build_prompt(target.tokenizer, target.runner.registry, messages, parsed)


def chat(target: Generator, messages: Messages, **options: Any) -> ChatCompletion:
    """The assistant's reply. The options are those of `render` and of `generate`."""
    with stream_chat(target, messages, **options) as stream:
        return stream.result()


def stream_chat(target: Generator, messages: Messages, **options: Any) -> ChatStream:
    """`chat`, a chunk at a time."""
    require_known(options, attrs.fields_dict(ChatOptions) | attrs.fields_dict(GenerationOptions))
    own = {name: options.pop(name) for name in attrs.fields_dict(ChatOptions) if name in options}
    prompt = render(target, messages, **own)
    asked = parse_options(GenerationOptions, options)
    if prompt.schema and asked.constraints:
        raise OptionError(
            f"{asked.constraints[0]} cannot be combined with a tool_choice that requires a call"
        )
    controls = controls_of(target.tokenizer).ids
    is_free = not prompt.schema and not asked.constraints
    if prompt.schema:
        options["json_schema"] = prompt.schema
    elif is_free:  # a constraint ends the reply itself, and may well allow a stop string
        options["stop"] = (*asked.stop, *(end for end in prompt.ends if end not in controls))
    ends = () if asked.ignore_eos else prompt.ends
    return ChatStream(
        target.stream(prompt.ids, **options),
        end_ids={controls[end] for end in ends if end in controls},
        calls=CallReader(prompt.tools) if prompt.tools else None,
        marks={controls[mark]: mark for mark in MARKS if mark in controls},
        # After "ASSISTANT:" or "[/INST]", the first space belongs to the template.
        drop_space=is_free and not prompt.text[-1:].isspace(),
    )


def infill(target: Generator, prefix: str, suffix: str, **options: Any) -> Completion:
    """The text that belongs between the two. The options are those of `generate`."""
    with stream_infill(target, prefix, suffix, **options) as stream:
        return stream.result()


def stream_infill(target: Generator, prefix: str, suffix: str, **options: Any) -> ChatStream:
    """`infill`, a chunk at a time."""
    ids, end_ids = middle_prompt(target.runner, target.info.metadata, prefix, suffix)
    return ChatStream(target.stream(ids, **options), () if options.get("ignore_eos") else end_ids)
