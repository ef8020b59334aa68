"""Ollama's chat templates, which are written in Go's text/template, as Jinja that gives the same prompts."""

import itertools
import json
import re
from collections.abc import Callable, Iterator

import attrs

_STRING = r'"(?:\\.|[^"\\])*"|`[^`]*`'
_ACTION = re.compile(rf'\{{\{{(-\s)?(/\*.*?\*/|(?:{_STRING}|[^"`])*?)(\s-)?\}}\}}', re.DOTALL)
_TOKEN = re.compile(rf"{_STRING}|:=|\)[.\w]*|[-$.\w]+|\S")
_SPACE = " \t\r\n"
_LONGEST = 1 << 17

# The others are Go's names in snake case, which are OpenAI's.
_FIELDS = {"Thinking": "reasoning_content", "ToolName": "name", "ID": "id", "ToolCallID": "tool_call_id"}
_CONSTANTS = {"true": "true", "false": "false", "nil": "none"}
_FUNCTIONS: dict[str, Callable[..., str]] = {
    "eq": lambda first, second, *rest: f"{first} in [{', '.join((second, *rest))}]",
    "ne": "{} != {}".format,
    "lt": "{} < {}".format,
    "le": "{} <= {}".format,
    "gt": "{} > {}".format,
    "ge": "{} >= {}".format,
    "not": "not {}".format,
    "and": lambda *values: " and ".join(values),
    "or": lambda *values: " or ".join(values),
    "len": "{} | length".format,
    "index": lambda value, *keys: value + "".join(f"[{key}]" for key in keys),
    "slice": lambda value, start, *stop: f"{value}[{start}:{''.join(stop)}]",
    "json": "{} | tojson(separators=(',', ':'))".format,
    "print": lambda *values: " ~ ".join(f"shown({each})" for each in values),
    "printf": lambda form, *values: _formatted(form, values),
    "currentDate": lambda *_: "strftime_now('%Y-%m-%d')",
}

_PRELUDE = """
{%- macro shown(value) -%}
  {{ value if value is string or value is undefined else value | tojson(separators=(',', ':')) }}
{%- endmacro -%}
{%- set turns = [] -%}
{%- for message in messages -%}
  {%- if turns and turns[-1].role == message.role != 'tool' and not message.tool_calls -%}
    {%- set last = turns.pop() -%}
    {%- set _ = turns.append(dict(last, content=last.content ~ '\\n\\n' ~ message.content)) -%}
  {%- else -%}
    {%- set _ = turns.append(message) -%}
  {%- endif -%}
{%- endfor -%}
"""
# A template that reads `.Messages` is run once.
_WHOLE = """
{%- set system = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join('\\n\\n') -%}
{{- body(dict(common, system=system, messages=turns, response=''), true) -}}
"""
# Any other is run for each exchange, and the last one ends where the response goes.
_BY_EXCHANGE = """
{%- set at = namespace(system='', prompt='', response='') -%}
{%- macro exchange(whole) -%}
  {{- body(dict(common, system=at.system, prompt=at.prompt, response=at.response), whole) -}}
  {%- set at.system = '' %}{% set at.prompt = '' %}{% set at.response = '' -%}
{%- endmacro -%}
{%- for turn in turns -%}
  {%- if turn.role == 'system' -%}
    {{- exchange(true) if at.prompt or at.response }}{% set at.system = turn.content -%}
  {%- elif turn.role == 'user' -%}
    {{- exchange(true) if at.response }}{% set at.prompt = turn.content -%}
  {%- elif turn.role == 'assistant' -%}
    {%- set at.response = turn.content -%}
  {%- endif -%}
{%- endfor -%}
{{- exchange(at.response and not add_generation_prompt) -}}
"""
# What a template is given, if it asks. Ollama lets a model reason unless it is told not to.
_GIVEN = {
    "tools": "tools or []",
    "think": "enable_thinking is undefined or enable_thinking",
    "is_think_set": "true",
    "think_level": "reasoning_effort or ''",
}


class _UntranslatableError(Exception):
    pass


def as_jinja(source: str) -> str:
    """What cannot be translated gives a template that refuses every chat, since all else can still work."""
    try:
        if len(source) > _LONGEST:
            raise _UntranslatableError(f"more than {_LONGEST} characters")
        return _Translation(source).text
    except (_UntranslatableError, RecursionError) as error:
        cause = "too much nesting" if isinstance(error, RecursionError) else f"{error!s:.100}"
        return refusal(f"Ollama's template for this model has {cause}, which is not implemented")


def refusal(reason: str) -> str:
    return f"{{{{ raise_exception({reason + '; give another as template (--template)'!r}) }}}}"


def _pieces(source: str) -> Iterator[str | list[str]]:
    """Texts, and the tokens of the actions between them."""
    at, trims = 0, False
    while True:
        start = source.find("{{", at)
        text = source[at:] if start < 0 else source[at:start]
        text = text.lstrip(_SPACE) if trims else text
        if start < 0:
            yield text
            return
        if not (action := _ACTION.match(source, start)):
            raise _UntranslatableError("an action without an end")
        yield text.rstrip(_SPACE) if action[1] else text
        if not action[2].startswith("/*"):
            yield _TOKEN.findall(action[2])
        at, trims = action.end(), bool(action[3])


def _formatted(form: str, values: tuple[str, ...]) -> str:
    if not form.startswith(("'", '"')) or re.search("%[^sdv]", form.replace("%%", "")):
        raise _UntranslatableError(f"the format {form}")
    plain = re.sub("%[%sdv]", lambda verb: "%%" if verb[0] == "%%" else "%s", form)
    return f"{plain} | format({', '.join(f'shown({each})' for each in values)})"


@attrs.frozen
class _Scope:
    dot: str
    end: str = ""
    variables: dict[str, str] = attrs.Factory(dict)


class _Translation:
    def __init__(self, source: str) -> None:
        self._scopes = [_Scope("root", variables={"$": "root"})]
        self._numbers = itertools.count()
        self._fields: set[str] = set()
        self._is_past_response = False
        body = "".join(
            self._output(repr(each)) if isinstance(each, str) else self._action(each)
            for each in _pieces(source)
            if each != ""
        )
        if self._scopes[1:]:
            raise _UntranslatableError("a block without an end")
        if not self._fields & {"messages", "response"}:
            body += self._output("root.response")
        given = ", ".join(f"{name}={value}" for name, value in _GIVEN.items() if name in self._fields)
        self.text = (
            f"{_PRELUDE}{{% set common = dict({given}) %}}"
            f"{{% macro body(root, whole) %}}{{% set own = namespace() %}}{body}{{% endmacro %}}"
            + (_WHOLE if "messages" in self._fields else _BY_EXCHANGE)
        )

    def _output(self, value: str) -> str:
        return f"{{{{ {value} if whole }}}}" if self._is_past_response else f"{{{{ {value} }}}}"

    def _action(self, tokens: list[str]) -> str:
        match tokens:
            case ["if", *rest]:
                return self._open(f"{{% if {self._whole(rest)} %}}", self._scopes[-1].dot, "endif")
            case ["with", *rest]:
                names, value = self._declaration(rest)
                dot = f"dot{next(self._numbers)}"
                opening = self._open(f"{{% set {dot} = {value} %}}{{% if {dot} %}}", dot, "endif")
                return opening + "".join(self._declare(name, dot) for name in names)
            case ["range", *rest]:
                return self._range(*self._declaration(rest))
            case ["else", *rest] if self._scopes[1:] and rest[:1] in ([], ["if"]):
                end = self._scopes.pop().end
                tag = f"elif {self._whole(rest[1:])}" if rest else "else"
                return self._open(f"{{% {tag} %}}", self._scopes[-1].dot, end)
            case ["end"] if self._scopes[1:]:
                return f"{{% {self._scopes.pop().end} %}}"
            case ["break" | "continue" as word]:
                return f"{{% {word} %}}"
            case [name, ":=", *rest]:
                return self._declare(name, self._whole(rest))
            case [name, "=", *rest]:
                return f"{{% set {self._variable(name)} = {self._whole(rest)} %}}"
        output = self._output(f"shown({self._whole(tokens)})")
        self._is_past_response |= ".Response" in tokens
        return output

    def _open(self, tag: str, dot: str, end: str) -> str:
        self._scopes.append(_Scope(dot, end))
        return tag

    def _range(self, names: list[str], value: str) -> str:
        over, each, dot = (f"{name}{next(self._numbers)}" for name in ("over", "each", "dot"))
        opening = self._open(
            f"{{% set {over} = {value} %}}"
            f"{{% for {each} in ({over} | dictsort(true) if {over} is mapping else {over} or []) %}}"
            f"{{% set {dot} = {each}[1] if {over} is mapping else {each} %}}",
            dot,
            "endfor",
        )
        values = dot, f"{each}[0] if {over} is mapping else loop.index0"
        return opening + "".join(map(self._declare, reversed(names), values))

    def _declaration(self, tokens: list[str]) -> tuple[list[str], str]:
        at = tokens.index(":=") if ":=" in tokens else -1
        return tokens[: max(at, 0) : 2], self._whole(tokens[at + 1 :])

    def _declare(self, name: str, value: str) -> str:
        """In a namespace, as Jinja would forget at a loop's end what was assigned in it."""
        self._scopes[-1].variables[name] = variable = f"own.v{next(self._numbers)}"
        return f"{{% set {variable} = {value} %}}"

    def _variable(self, name: str) -> str:
        for scope in reversed(self._scopes):
            if name in scope.variables:
                return scope.variables[name]
        raise _UntranslatableError(f"the unknown variable {name}")

    def _whole(self, tokens: list[str]) -> str:
        value = self._pipeline(rest := tokens[::-1])
        if rest:
            raise _UntranslatableError("a stray bracket")
        return value

    def _pipeline(self, rest: list[str], *piped: str) -> str:
        """`rest` is a stack of tokens."""
        function = rest.pop() if rest and rest[-1] in _FUNCTIONS else None
        operands = []
        while rest and rest[-1][0] not in "|)":
            operands.append(self._operand(rest))
        try:
            [value] = [f"({_FUNCTIONS[function](*operands, *piped)})"] if function else [*operands, *piped]
        except (TypeError, ValueError, IndexError):
            raise _UntranslatableError(f"such a call of {function or 'a method'}") from None
        return self._pipeline(rest, value) if rest and rest[-1] == "|" and rest.pop() else value

    def _operand(self, rest: list[str]) -> str:
        token = rest.pop()
        if token == "(":
            value = self._pipeline(rest)
            if not rest:
                raise _UntranslatableError("a bracket without an end")
            return self._with_fields(value, rest.pop()[1:])
        if token[0] in "$.":
            name = token.partition(".")[0]
            return self._with_fields(
                self._variable(name) if name else self._scopes[-1].dot, token[len(name) :]
            )
        if token[0] == "`" and token[1:]:
            return repr(token[1:-1])
        if token in _CONSTANTS or token == "currentDate":
            return _CONSTANTS.get(token) or _FUNCTIONS[token]()
        try:
            return repr(json.loads(token))
        except ValueError:
            raise _UntranslatableError(token) from None

    def _with_fields(self, value: str, path: str) -> str:
        for field in filter(None, path.split(".")):
            name = _FIELDS.get(field) or re.sub("(?<=[a-z])(?=[A-Z])", "_", field).lower()
            self._fields.add(name)
            value += f"[{name!r}]"
        return value
