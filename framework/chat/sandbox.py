"""Jinja as transformers sets it up for chat templates, where every step is paid from a budget."""

import contextlib
import datetime
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from framework.chat.limits import budget, limited
from framework.errors import OptionError

_LONGEST_SOURCE = 1 << 18
# No chat template has a use for these, and their cost is hard to foresee.
_REMOVED_FILTERS = ("pprint", "striptags", "urlize", "wordwrap")
_REMOVED_METHODS = ("encode", "expandtabs", "to_bytes", "translate", "fromkeys")
_LIST_CHANGES = ("append", "extend", "insert", "pop")  # of lists that the template has made


class TemplateError(OptionError):
    """A chat template is broken, costs too much, or refuses the conversation."""


class TemplateStoppedError(TemplateError):
    """It went past a limit, so there is no use in trying it on other messages."""


class _GenerationTag(Extension):
    """Marks the assistant's text for training. Here it only prints its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # it changes, so its contents cannot be weighed once


def _listed(value: Any) -> Any:
    """Filters such as `map` give iterators."""
    if not isinstance(value, Iterator):
        raise TypeError(f"tojson cannot write {type(value).__name__}")
    return budget.get().spend(list(value))


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    encoder = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys, default=_listed
    )
    return "".join(map(budget.get().spend, encoder.iterencode(value)))


def _raise_exception(message: Any) -> NoReturn:
    raise jinja2.TemplateError(str(message))


def _strftime_now(pattern: str) -> str:
    budget.get().require(len(pattern) << 10)
    return datetime.datetime.now().strftime(pattern)


def _paid_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    at = int(hasattr(function, "jinja_pass_arg"))  # such a filter is given its environment first

    @functools.wraps(function)
    def paid(*given: Any, **named: Any) -> Any:
        subject, ordered = given[at], given[at + 1 :]
        if name in ("join", "sum"):
            subject = budget.get().spend(list(subject))
        budget.get().check_call(name, subject, ordered, named)
        return budget.get().spend(function(*given[:at], subject, *ordered, **named))

    return paid


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[_GenerationTag, loopcontrols]
        )
        filters: dict[str, Any] = {**self.filters, "tojson": _tojson}
        self.filters = {n: _paid_filter(n, each) for n, each in filters.items() if n not in _REMOVED_FILTERS}
        # Taking the context keeps Jinja from running these once, while it compiles.
        self.filters |= {
            "_made": jinja2.pass_context(lambda _, value: budget.get().spend(value)),
            "_printed": jinja2.pass_context(lambda _, value: budget.get().spend(str(value))),
            "_sliced": jinja2.pass_context(lambda _, value: budget.get().spend(value, len(value))),
        }
        del self.globals["lipsum"]
        self.globals.update(
            namespace=_Namespace, raise_exception=_raise_exception, strftime_now=_strftime_now
        )

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if type(obj) is list and attr in _LIST_CHANGES:
            return True
        return attr not in _REMOVED_METHODS and super().is_safe_attribute(obj, attr, value)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        budget.get().check_operator(operator, left, right)
        return budget.get().spend(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *ordered: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        own = {name: value for name, value in named.items() if name not in ("_loop_vars", "_block_vars")}
        budget.get().spend(None)
        if isinstance(subject := getattr(method, "__self__", None), str):
            if method.__name__ == "join" and ordered:
                ordered = (budget.get().spend(list(ordered[0])),)
                budget.get().check_call("join", ordered[0], [subject], {})
            else:
                budget.get().check_call(method.__name__, subject, ordered, own)
        elif isinstance(subject, list) and method.__name__ in _LIST_CHANGES:
            if method.__name__ == "extend" and ordered:
                ordered = (budget.get().spend(list(ordered[0])),)
            added = {"pop": (), "extend": ordered and ordered[0]}.get(method.__name__, ordered[-1:])
            budget.get().change(subject, added)
        elif isinstance(function, jinja2.runtime.Macro):
            budget.get().require(sum(map(budget.get().weight, (*ordered, *own.values()))))
        return budget.get().spend(super().call(context, function, *ordered, **named))


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Meter(NodeTransformer):
    """Adds a payment to what the environment has no hook for: loops, output, literals, slices and `~`."""

    def generic_visit(self, node: nodes.Node, *_: Any, **__: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.Output | nodes.Concat):
            node.nodes = [_through("_printed", each) for each in node.nodes]
        elif isinstance(node, nodes.For):
            step = _through("_made", nodes.Const(None, lineno=node.lineno))
            node.body.insert(0, nodes.ExprStmt(step, lineno=node.lineno))
            node.test = node.test and _through("_made", node.test)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            return _through("_sliced", node)
        is_target = isinstance(node, nodes.Tuple) and node.ctx != "load"
        if isinstance(node, nodes.List | nodes.Tuple | nodes.Dict | nodes.Concat | nodes.Compare):
            return node if is_target else _through("_made", node)
        return node


_environment = functools.cache(_Environment)


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"the chat template is wrong in line {error.lineno}: {error.message}") from None
    except jinja2.exceptions.SecurityError as error:
        raise TemplateStoppedError(f"the chat template was stopped: {error}") from None
    except Exception as error:
        if type(error) is jinja2.TemplateError:
            raise TemplateError(f"the chat template refuses these messages: {error!s:.500}") from None
        raise TemplateError(f"the chat template failed: {type(error).__name__}: {error!s:.500}") from None


class Program:
    """A compiled template."""

    def __init__(self, source: str) -> None:
        if len(source) > _LONGEST_SOURCE:
            raise TemplateError(f"the chat template has more than {_LONGEST_SOURCE} characters")
        self.source = source
        with _reported(), limited(source):
            tree = _environment().parse(source)
            self.names = frozenset(each.name for each in tree.find_all(nodes.Name))
            self._template = _environment().from_string(_Meter().visit(tree).set_environment(_environment()))

    def tool_variables(self, tools: list[Any] | None) -> dict[str, Any]:
        """The tools, under the names by which this template may know them."""
        if "functions" in self.names and "tools" not in self.names:
            listed = json.dumps([tool["function"] for tool in tools or ()], ensure_ascii=False, indent=4)
            return {"tools": tools, "functions": listed}
        return {"tools": tools}

    def render(self, variables: Mapping[str, Any]) -> str:
        if "datetime" in self.names:
            variables = {"datetime": datetime.date.today().strftime("%b %d %Y"), **variables}
        with _reported(), limited(variables):
            return str(budget.get().spend(self._template.render(variables)))


compile_template = functools.lru_cache(maxsize=16)(Program)
