"""The options that shape a chat's prompt. docs/chat.md says what each one does."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import attrs

from framework import validation as check

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

_reasoning = partial(check.declare, "Reasoning")


@attrs.frozen(kw_only=True)
class ChatOptions:
    template: str | None = attrs.field(default=None, validator=check.instance(str, "a name or Jinja text"))
    template_variables: Mapping[str, Any] | None = attrs.field(
        default=None, validator=check.instance(Mapping, "a dict")
    )
    add_generation_prompt: bool = attrs.field(default=True, validator=check.flag)
    # None: where the last message is the assistant's, and a reply is wanted.
    continue_final_message: bool | None = attrs.field(default=None, validator=check.flag)
    tools: Any = None
    tool_choice: Any = None
    reasoning: bool | None = _reasoning(
        default=None,
        validator=check.flag,
        help="Whether the model reasons before it answers. Without it, as its template has it.",
        flags="--reasoning/--no-reasoning",
        resembles="enable_thinking think thinking",
    )
    reasoning_effort: str | None = _reasoning(
        default=None, validator=check.one_of(EFFORTS), help=f"One of {', '.join(EFFORTS)}.", metavar="EFFORT"
    )
    reasoning_budget: int | None = _reasoning(
        default=None,
        validator=check.integer(0),
        help="End the reasoning after this many tokens.",
        aliases="thinking_budget thinking_token_budget",
    )
