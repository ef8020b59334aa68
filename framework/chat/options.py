"""The options that shape a chat's prompt. docs/chat.md says what each one does."""

from collections.abc import Mapping
from typing import Any

import attrs

from framework import validation as check

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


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
    # None: as the template has it.
    reasoning: bool | None = attrs.field(default=None, validator=check.flag)
    reasoning_effort: str | None = attrs.field(default=None, validator=check.one_of(EFFORTS))
