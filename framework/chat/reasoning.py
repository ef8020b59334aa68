"""Puts the options on reasoning in the terms of a template."""

from collections.abc import Mapping
from typing import Any

from framework.chat.dialect import SWITCHES, Dialect
from framework.chat.forms import probe as sample
from framework.chat.forms.probe import Probe
from framework.chat.options import ChatOptions
from framework.errors import OptionError

_BUDGETS = {"minimal": 256, "low": 1024, "medium": 4096}
_EFFORT_VARIABLES = ("reasoning_effort", "thinking_effort", "reasoning_strength", "reasoning_level", "effort")


def is_wanted(options: ChatOptions) -> bool | None:
    """None leaves it to the template."""
    said = {
        "reasoning": None if options.reasoning is None else bool(options.reasoning),
        "reasoning_effort": options.reasoning_effort and options.reasoning_effort != "none",
        "reasoning_budget": False if options.reasoning_budget == 0 else None,
    }
    given = {name: bool(wanted) for name, wanted in said.items() if wanted is not None}
    if len({*given.values()}) > 1:
        raise OptionError(" contradicts ".join(f"{name}={getattr(options, name)!r}" for name in given))
    return next(iter(given.values()), None)


def budget(options: ChatOptions, variables: Mapping[str, Any]) -> int | None:
    """In tokens. An effort that the template was not given as one of its `variables` becomes a budget."""
    effort = options.reasoning_effort
    if options.reasoning_budget is not None or effort is None or effort in variables.values():
        return options.reasoning_budget
    return _BUDGETS.get(effort)


def reasoning_variables(
    dialect: Dialect, options: ChatOptions, given: Mapping[str, Any], has_tools: bool
) -> dict[str, Any]:
    """What to give the template besides the `given` variables. Only what has an effect on it is included."""
    wanted = is_wanted(options)
    if wanted is None:
        return {}
    probe, names = Probe(dialect.program, {**dialect.tokens, **given}), dialect.program.names

    def prompt(**variables: Any) -> str:
        plain = "" if has_tools else probe.render(sample.user(), opened=True, **variables, tools=None)
        return plain or probe.render(sample.user(), opened=True, **variables)

    def with_effort(effort: str) -> dict[str, str]:
        found = {}
        for name in names & {*_EFFORT_VARIABLES}:
            text, ignoring = (prompt(**variables, **{name: each}) for each in (effort, sample.TEXT))
            # A template may take a word that it does not know for its default, which it names.
            is_named = any(f"{quote}{effort}{quote}" in dialect.program.source for quote in "'\"")
            if text and (text != ignoring or is_named):
                found[name] = effort
        return found

    variables = {
        name: values[wanted]
        for name, values in SWITCHES.items()
        if name in names and prompt(**{name: values[True]}) != prompt(**{name: values[False]})
    }
    if wanted:
        effort = options.reasoning_effort
        graded = with_effort(effort) if effort else {}
        # Where the effort is the template's only switch, or is above all that it knows.
        if not graded and (
            effort in ("xhigh", "max") or dialect.reply_start(prompt(**variables))[1] == "skipped"
        ):
            graded = with_effort("high")
        variables |= graded
        if not variables and not dialect.form.reasoning:
            raise OptionError("reasoning cannot be turned on: this model's chat template knows of none")
    for name in variables.keys() & given.keys():
        if given[name] != variables[name]:
            raise OptionError(
                f"template_variables has {name}={given[name]!r}, against the option on reasoning"
            )
    return variables
