"""The many ways in which clients of chat completions speak of reasoning."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from framework.server.apis.common.sampling import Effort, Limit
from framework.server.generation.reasoning import THINKING_TYPES, Reasoning
from framework.server.wire.fields import Fields, named, unimplemented


class Group(Fields):
    type: Literal["enabled", "disabled", "adaptive"] = "adaptive"
    enabled: bool | None = None
    effort: Effort | None = None
    budget: Limit = named("max_tokens", "budget_tokens", default=-1)
    exclude: bool = False


def _as_group(given: Any) -> Any:
    """Some clients send only true or false in its place."""
    return {"enabled": given} if isinstance(given, bool) else given


class ReasoningFields(Fields):
    enable_thinking: bool | None = None
    reasoning: Annotated[Group, BeforeValidator(_as_group)] | None = None
    thinking: Annotated[Group, BeforeValidator(_as_group)] | None = None
    reasoning_effort: Effort | None = None
    reasoning_budget: Limit = named(
        "reasoning_budget",
        "reasoning_budget_tokens",
        "thinking_budget_tokens",
        "thinking_token_budget",
        "thinking_budget",
        default=-1,
    )
    include_reasoning: bool = True
    reasoning_format: Literal["auto", "deepseek"] = "auto"  # it is always kept apart
    reasoning_budget_message: Annotated[None, unimplemented("leave it empty")] = None

    @property
    def shows_reasoning(self) -> bool:
        return self.include_reasoning and not (self.reasoning and self.reasoning.exclude)

    def wanted_reasoning(self) -> Reasoning:
        groups = [each for each in (self.reasoning, self.thinking) if each]
        switches = [self.enable_thinking, *(each.enabled for each in groups)]
        switches += (THINKING_TYPES[each.type] for each in groups)
        efforts = [self.reasoning_effort, *(each.effort for each in groups)]
        budgets = [self.reasoning_budget, *(each.budget for each in groups)]
        return Reasoning(
            next((each for each in switches if each is not None), None),
            next(filter(None, efforts), None),
            next((each for each in budgets if each >= 0), None),  # as for llama-server, -1 is none given
        )
