"""Turns schemas and regular expressions into llguidance's Lark dialect, and explains what it refuses."""

import functools
import json
import math
import re
from typing import Any, NamedTuple

import llguidance

from framework.generation.constraints import ecma
from framework.generation.constraints.schemas import Rewriting, Schema

# Left to itself, llguidance tokenises fixed text and allows only those tokens. The model chooses instead.
HEADER = '%llguidance {"no_forcing": true}\n'
LIMITS = llguidance.LLParserLimits(verbose_errors=False)

_JSON_STYLE = {
    "whitespace_flexible": False,  # where any is allowed, a small model may never stop writing it
    "item_separator": ", ?",
    "key_separator": ": ?",
    # Or else a model that begins to write ö as \u00f6 has to finish a control character.
    "json_allow_general_unicode_escapes": True,
}
# llguidance enforces these only in some schemas.
_FRAGILE = [
    "pattern",
    "format",
    "multipleOf",
    "minProperties",
    "maxProperties",
    "patternProperties",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "oneOf",
    "allOf",
]
_OWN_PLACES = re.compile(r"^at \d+\(\d+\): (failed to compile JSON schema: )?|^ *\d+ \| .*", re.M | re.S)
_NEVER = "Unsatisfiable schema: "


class Source(NamedTuple):
    kind: str  # "json_schema" or "regex"
    text: str
    strict: bool = False


class Result(NamedTuple):
    lark: str = ""  # an expression
    error: str = ""
    omissions: str = ""  # what is not enforced


def compile_source(source: Source) -> Result:
    try:
        return _from_regex(source.text) if source.kind == "regex" else _from_schema(source)
    except ValueError as error:
        return Result(error=str(error))
    except RecursionError:
        return Result(error="it is nested too deeply")


def explained(error: str) -> str:
    """llguidance's error, without its places in a grammar that the user never saw."""
    error = _OWN_PLACES.sub("", re.split("<backtrace>|<state>|<non-verbose/>", error)[0])
    if error.startswith("NoExtension"):
        return "no text that this vocabulary can write would satisfy it"
    if found := re.search(r"regex parse error:\n    (.*)\n    ( *)\^+\nerror: (.*)", error):
        return f"{found[3]}, at {found[1][len(found[2]) :][:30]!r}"
    return error[:500].strip()


@functools.cache
def _bytes() -> llguidance.LLTokenizer:
    return llguidance.LLTokenizer("byte")


def _problem(lark: str, run: bool = False) -> str:
    matcher = llguidance.LLMatcher(_bytes(), f"{HEADER}start: {lark}", log_level=0, limits=LIMITS)
    if run:
        matcher.compute_bitmask()
    return explained(matcher.get_error())


def _from_regex(pattern: str) -> Result:
    pattern.encode()
    grammar = json.loads(llguidance.LLMatcher.grammar_from_regex(pattern))["grammars"][0]["lark_grammar"]
    lark = grammar.removeprefix("start: ")
    return Result(lark, _problem(lark, run=True))


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"the number {text[:30]} is too large")
    return number


def _from_schema(source: Source) -> Result:
    document = json.loads(source.text, parse_float=_finite)
    if not isinstance(document, dict):
        raise ValueError("it must be a JSON object")
    style = document.get("x-guidance", {})
    if not isinstance(style, dict):
        raise ValueError("at #: x-guidance must be an object")
    fitting = _Fitting(Rewriting(document, source.strict), _JSON_STYLE | style)
    return Result(fitting.fitted(), omissions="; ".join(fitting.schema.omissions))


class _Fitting:
    """Finds the keywords that llguidance refuses, by trying each part of a schema without them."""

    def __init__(self, schema: Rewriting, style: Schema) -> None:
        self.schema = schema
        self._style = style

    def fitted(self) -> str:
        schema = self.schema
        if self._problem(schema.root, follow=True, run=True):
            if problem := self._problem({}, follow=False):
                raise ValueError(f"at #/x-guidance: {problem}")
            for place, node in schema.nodes:
                self._loosen(place, node)
            self._loosen_references()
            if problem := self._problem(schema.root, follow=True, run=True):
                raise self._located(problem)
        return self._lark(schema.root, follow=True)

    def _lark(self, node: Any, follow: bool) -> str:
        """Unless it is to `follow` them, references stand for anything."""
        definitions = self.schema.definitions if follow else dict.fromkeys(self.schema.definitions, True)
        whole = {"allOf": [node], "$defs": definitions, "x-guidance": self._style}
        return f"%json {json.dumps(whole, allow_nan=False)}"

    def _problem(self, node: Any, follow: bool, run: bool = False) -> str:
        return _problem(self._lark(node, follow), run)

    def _loosen(self, place: str, node: Schema, follow: bool = False) -> None:
        while node.keys() & _FRAGILE and (problem := self._problem(node, follow)):
            if problem.startswith(_NEVER):
                return
            for key, looser in _looser(node):
                if self._problem(looser, follow) != problem:
                    self.schema.omit(place, key if key == "oneOf" else f"{key} ({problem[:200]})")
                    node.clear()
                    node |= looser
                    break
            else:
                return

    def _loosen_references(self) -> None:
        """Whether the members of a `oneOf` are apart, or a reference is circular, shows only in the whole."""
        for place, node in self.schema.nodes:
            if "$ref" in node and len(node) > 1 and "circular" in self._problem(node, follow=True):
                self.schema.omit(place, "a keyword beside a recursive $ref")
                for key in node.keys() - {"$ref"}:
                    del node[key]
        for place, node in self.schema.nodes:
            if "oneOf" in node and "oneOf" in self._problem(node, follow=True):
                self.schema.omit(place, "oneOf")
                looser = _as_any_of(node)
                node.clear()
                node |= looser
        for place, node in self.schema.nodes:
            self._loosen(place, node, follow=True)

    def _located(self, problem: str) -> ValueError:
        """At the innermost part that fails as the whole does."""
        failing = ((place, node) for place, node in self.schema.nodes if self._problem(node, True) == problem)
        place, node = next(failing, ("#", {}))
        if not problem.startswith(_NEVER):
            return ValueError(f"at {place}: {problem}")
        places = {id(node): place for place, node in self.schema.nodes}
        while cause := self._impossible_part(node):
            node, place = cause[0], places.pop(id(cause[0]), "")
            if not place:
                break
            problem = cause[1]
        return ValueError(f"at {place or '#'}: no value can satisfy it ({problem.removeprefix(_NEVER)})")

    def _impossible_part(self, node: Schema) -> tuple[Schema, str] | None:
        parts = [node.get("properties", {}).get(name) for name in node.get("required", ())]
        parts += [self.schema.definitions[node["$ref"].rpartition("/")[2]]] if "$ref" in node else []
        problems = ((part, self._problem(part, follow=True)) for part in parts if isinstance(part, dict))
        return next((each for each in problems if each[1].startswith(_NEVER)), None)


def _as_any_of(node: Schema) -> Schema:
    rest = {key: value for key, value in node.items() if key != "oneOf"}
    if "anyOf" in rest:
        return rest | {"allOf": [*rest.get("allOf", ()), {"anyOf": node["oneOf"]}]}
    return rest | {"anyOf": node["oneOf"]}


def _looser(node: Schema) -> list[tuple[str, Schema]]:
    """The schema with less of one keyword, in each way."""
    found = []
    if "pattern" in node and (plain := ecma.without_assertions(node["pattern"])) != node["pattern"]:
        found.append(("a part of pattern", node | {"pattern": plain}))
    for key in _FRAGILE:
        if key in node:
            # Without its patterns, an object's other properties are no longer told from theirs.
            dropped = {key, "additionalProperties"} if key == "patternProperties" else {key}
            rest = {name: value for name, value in node.items() if name not in dropped}
            found.append((key, _as_any_of(node) if key == "oneOf" else rest))
    return found
