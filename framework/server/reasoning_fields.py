"""What a request says about reasoning, in any API's spelling, as the options of the library's `chat`."""

from framework import OptionError
from framework.chat import ChatOptions
from framework.server.fields import Fields
from framework.server.generating import Options
from framework.server.responses import RequestError
from framework.server.served import Served

_BUDGETS = (
    "reasoning_budget",
    "reasoning_budget_tokens",
    "thinking_budget_tokens",
    "thinking_token_budget",
    "thinking_budget",
)
_THINKING_TYPES = {"enabled": True, "disabled": False, "adaptive": None}
_SWITCHES = ("enable_thinking", "thinking")  # in `chat_template_kwargs`
_DEGREES = ("reasoning_effort", "thinking_budget")  # there too, and only the template knows their values


def reasoning_options(fields: Fields, served: Served, defaults: Options) -> Options:
    """`defaults` are the operator's. They hold where the request neither replaces nor contradicts them."""
    if fields.get("reasoning_format", str, "auto") not in ("auto", "deepseek"):
        raise fields.wrong("reasoning_format", "auto or deepseek, as reasoning is always kept apart")
    if fields.get("reasoning_budget_message", str):
        raise fields.wrong("reasoning_budget_message", "empty, as it is not implemented")
    variables = fields.inner("chat_template_kwargs")
    switch, effort, budget = _switch(fields), _effort(fields), _budget(fields)
    if switch is None and isinstance(variable := variables.given.get(variables.first(*_SWITCHES)), bool):
        # Clients send it to every model, and it means nothing to one that cannot reason.
        switch = variable if served.can_reason(defaults.get("template")) else None
    if switch is False:  # clients go on sending the effort that was last chosen
        return {"reasoning": False, "reasoning_effort": None, "reasoning_budget": None}
    options = {"reasoning": switch, "reasoning_effort": effort, "reasoning_budget": budget}
    if not (switch or effort or budget == 0 or variables.given.keys() & _DEGREES):
        return {name: value for name, value in options.items() if value is not None}
    if budget is None:
        options["reasoning_budget"] = defaults.get("reasoning_budget") or None
    if switch and not effort and defaults.get("reasoning_effort") != "none":
        del options["reasoning_effort"]
    return options


def shows_reasoning(fields: Fields) -> bool:
    return fields.get("include_reasoning", bool, True) and not _group(fields, "reasoning").get(
        "exclude", bool
    )


def _group(fields: Fields, name: str) -> Fields:
    """Some clients send only true or false in its place."""
    value = fields.given.get(name)
    return Fields({"enabled": value}) if isinstance(value, bool) else fields.inner(name)


def _switch(fields: Fields) -> bool | None:
    thinking = _group(fields, "thinking")
    if (kind := thinking.get("type", str, "adaptive")) not in _THINKING_TYPES:
        raise thinking.wrong("type", "enabled, disabled or adaptive")
    given = (
        fields.flag("enable_thinking"),
        _group(fields, "reasoning").flag("enabled"),
        thinking.flag("enabled"),
        _THINKING_TYPES[kind],
    )
    return next((each for each in given if each is not None), None)


def _effort(fields: Fields) -> str | None:
    effort = fields.get("reasoning_effort", str) or _group(fields, "reasoning").get("effort", str)
    try:
        return ChatOptions(reasoning_effort=effort or None).reasoning_effort
    except OptionError as error:
        raise RequestError(400, str(error), param="reasoning_effort") from None


def _budget(fields: Fields) -> int | None:
    """As for llama-server, -1 is the same as none given."""
    given = (
        fields.integer(fields.first(*_BUDGETS), -1, -1),
        _group(fields, "reasoning").integer("max_tokens", -1, -1),
        _group(fields, "thinking").integer("budget_tokens", -1, -1),
    )
    return next((each for each in given if each >= 0), None)
