"""Conversations, tool calls and filling in the middle, for a model or a session."""

from collections.abc import Mapping, Sequence
from typing import Any

from framework.chat.batch import chat_batch
from framework.chat.calls import ToolCall, ToolCallDelta
from framework.chat.middle import Files, middle_prompt, with_middle_sampler
from framework.chat.options import ChatOptions
from framework.chat.prompt import ChatPrompt, build_prompt
from framework.chat.reply import ChatChunk, ChatCompletion, ChatStream
from framework.chat.request import Request
from framework.chat.sandbox import TemplateError
from framework.generation.generator import Generator
from framework.generation.results import Completion
from framework.loading.registry import default_registry
from framework.text.tokenizer import Tokenizer
from framework.validation import parse_options

__all__ = [
    "ChatChunk",
    "ChatCompletion",
    "ChatOptions",
    "ChatPrompt",
    "ChatStream",
    "TemplateError",
    "ToolCall",
    "ToolCallDelta",
    "chat",
    "chat_batch",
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
    return Request(target, options).prepare(messages)()


def infill(target: Generator, prefix: str, suffix: str, **options: Any) -> Completion:
    """The text that belongs between the two. The options are `files` and those of `generate`."""
    with stream_infill(target, prefix, suffix, **options) as stream:
        return stream.result()


def stream_infill(
    target: Generator, prefix: str, suffix: str, *, files: Files = (), **options: Any
) -> ChatStream:
    """`infill`, a chunk at a time."""
    ids, end_ids = middle_prompt(target.runner, target.info.metadata, prefix, suffix, files)
    if options.get("samplers"):
        options["samplers"] = with_middle_sampler(
            target.runner, target.generation_options(**options), end_ids
        )
    return ChatStream(target.stream(ids, **options), () if options.get("ignore_eos") else end_ids)
