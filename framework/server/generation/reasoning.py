"""What a request says about reasoning, and how that meets what the operator said."""

from collections.abc import Mapping
from typing import Any

import attrs

from framework.server.served import Served

THINKING_TYPES = {"enabled": True, "disabled": False, "adaptive": None}  # Anthropic's words for the switch

_SWITCHES = ("enable_thinking", "thinking")  # among a template's variables
_DEGREES = ("reasoning_effort", "thinking_budget")  # there too, and only the template knows their values


@attrs.frozen
class Reasoning:
    switch: bool | None = None
    effort: str | None = None
    budget: int | None = None
    if_able: bool = False  # some clients ask it of every model, as leave to reason and not as an order

    def options(self, served: Served, variables: Mapping[str, Any]) -> dict[str, Any]:
        """For `chat`, over the operator's. Those hold where these neither replace nor contradict them."""
        switch, effort, budget, defaults = self.switch, self.effort, self.budget, served.chat_options
        if self.if_able and (switch or effort) and not served.can_reason(defaults.get("template")):
            return {}
        variable = next((variables[name] for name in _SWITCHES if variables.get(name) is not None), None)
        if switch is None and isinstance(variable, bool):
            # Clients send it to every model, and it means nothing to one that cannot reason.
            switch = variable if served.can_reason(defaults.get("template")) else None
        if switch is False:  # clients go on sending the effort that was last chosen
            return {"reasoning": False, "reasoning_effort": None, "reasoning_budget": None}
        options = {"reasoning": switch, "reasoning_effort": effort, "reasoning_budget": budget}
        if not (switch or effort or budget == 0 or variables.keys() & _DEGREES):
            return {name: value for name, value in options.items() if value is not None}
        if budget is None:
            options["reasoning_budget"] = defaults.get("reasoning_budget") or None
        if switch and not effort and defaults.get("reasoning_effort") != "none":
            del options["reasoning_effort"]
        return options
