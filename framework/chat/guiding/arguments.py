"""Holds a call's arguments to the tool's schema, in the model's own form.

They are held one at a time, so that the model may give them in any order. A grammar for all of them
fixes one, and then an optional argument is lost once the model has passed its place.
"""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any

from framework.chat import marks
from framework.chat.guiding.containers import containers_in, python_constants
from framework.chat.guiding.literals import SPACE, Literals, edges
from framework.chat.guiding.strings import regex_of
from framework.chat.reading.mark_patterns import Patterns
from framework.chat.reading.scanner import END, group_of
from framework.chat.schemas import Place, part_of
from framework.generation.constraints.parts import Choice, Json, Part, Regex, Sequence, Text
from framework.plugin.reply_forms import Block, CallForm, Pairs

# Yields the constraint on each step, and is sent the text that satisfied it.
Steps = Generator[Part, str, None]

_JSON = Pairs(before_key='"', string=Block('":'), other=Block('":'), separator=",", escapes=True)
_NOT_BY_KEY = {
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "enum",
    "const",
    "patternProperties",
    "minProperties",
    "maxProperties",
}
# A model that may not break the line after "[" closes the list instead.
_ANY_LAYOUT = {"whitespace_pattern": r"[ \t\n]{1,40}", "item_separator": ",", "key_separator": ":"}
_ANY_KEY = Regex(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
_GOES_ON = r" ?[^\s<]"
_AFTER_CALL = Regex(r"[ \n,\]]{0,4}")  # lets the last token go on, as it would


class Arguments:
    def __init__(
        self,
        form: CallForm,
        function: dict[str, Any],
        literals: Literals,
        patterns: Patterns,
        is_forced: bool,
    ) -> None:
        self._form = form
        self._name = function["name"]
        self._literals = literals
        self._patterns = patterns
        self._is_forced = is_forced
        self._is_strict = function.get("strict") is True
        self._schema = {"type": "object", **(function.get("parameters") or {"properties": {}})}
        properties, required = self._schema.get("properties"), self._schema.get("required")
        self._is_by_key = isinstance(properties, dict) and not self._schema.keys() & _NOT_BY_KEY
        if self._is_by_key:
            self._schema.setdefault("additionalProperties", False)  # a function takes no others
        self._root = Place.of(self._schema)
        self._takes_others = not self._is_by_key or self._schema["additionalProperties"] is not False
        self._properties = properties if isinstance(properties, dict) else {}
        self.required = (
            {each for each in required if isinstance(each, str)} if isinstance(required, list) else set()
        )
        self.are_possible = bool(self._properties or self._takes_others)
        self._pairs = form.arguments if isinstance(form.arguments, Pairs) else _JSON
        has_unknown_keys = self._takes_others or not self.required <= self._properties.keys()
        self._is_whole = self._pairs is _JSON and has_unknown_keys
        self._containers = containers_in(self._pairs, literals, self._json, self._string)

    def whole(self) -> Json:
        return self._json(self._schema)

    def schemas(self) -> Iterator[Json]:
        """Those that `steps` is built from."""
        if self._is_whole:
            yield self.whole()
        else:
            yield from (self._json(self._schema_of(key)) for key in self._properties)

    def steps(self) -> Steps:
        """From the end of `after_name` through the call's closing."""
        form, pairs = self._form, self._pairs
        closing = form.closing if form.closing.strip() or pairs is _JSON else form.end
        end = Sequence(SPACE, self._literals.of(closing, name=self._name), _AFTER_CALL)
        if callable(form.arguments):
            yield self._literals.until(closing) if closing.strip() else Sequence()
            return
        lead: Part = SPACE
        if self._is_whole:
            yield Sequence(SPACE, self.whole(), end)
            return
        if pairs is _JSON:
            lead, end = Sequence(SPACE, Text("{"), SPACE), Sequence(SPACE, Text("}"), end)
        left = {key: None for key, schema in self._properties.items() if schema is not False}
        left |= dict.fromkeys(sorted(self.required))
        separator, may_end = pairs.separator.strip(), True
        more_text: list[Part] = []
        while True:
            missing = self.required & left.keys()
            choices: list[Part] = [end] if may_end and not missing else []
            for key in [*left, None] if self._takes_others else left:
                tails: list[Part] = [end] if missing <= {key} else []
                if len(left) > 1 or self._takes_others:
                    tails.append(self._literals.of(separator))
                tail = Sequence(Choice(*tails) if separator else Sequence(), SPACE)
                if self._lets_go(key):
                    choices.append(self._head(key, pairs.string))
                choices += (Sequence(pair, tail) for pair in self._ways_to_write(key))
            # Each is followed apart: in one grammar, a lexer commits to one of two that begin alike.
            step = Choice(*(Sequence(lead, each) for each in choices), *more_text)
            text = yield step
            while more_text and re.match(_GOES_ON, self._patterns.spelt(text)):
                text = yield step
            key = self._key_in(text, left)
            if key is None or (separator and not text.rstrip().endswith(separator)):
                return
            if self._lets_go(key) and text.endswith(pairs.string.opening):
                return
            left.pop(key, None)
            more_text = self._more_text(key, closing)
            lead, may_end = SPACE, not separator

    def _more_text(self, key: str, end: str) -> list[Part]:
        """A string may spell its own closing. As for the reader, it goes on if no tag follows that."""
        pairs, place = self._pairs, self._place(key)
        are_tags = all(each.strip().startswith("<") for each in (pairs.string.closing, pairs.before_key, end))
        may_be_text = place.takes_any_text and (pairs.string == pairs.other or place.types == {"string"})
        if not (are_tags and may_be_text) or regex_of(place):
            return []
        return [Sequence(Regex(_GOES_ON), self._literals.until(pairs.string.closing, key=key), SPACE)]

    def _key_in(self, text: str, left: dict[str, None]) -> str | None:
        """That of the pair which a step has written."""
        pairs = self._pairs
        if pairs is _JSON:
            text = text.lstrip("{ \n")
            return next((key for key in left if text.startswith(json.dumps(key, ensure_ascii=False))), None)
        after_key = marks.common_start(pairs.string.opening, pairs.other.opening)
        found = self._patterns.any_of(pairs.before_key + "${key}" + after_key).match(text.lstrip() + END)
        return found[group_of(found, "key") or 0] if found else None

    def _lets_go(self, key: str | None) -> bool:
        """Where quotes in a string are not escaped, no grammar can tell its end. Guessing would cut it."""
        is_ambiguous = not self._pairs.escapes and self._pairs.string.closing in ("'", '"')
        place = self._place(key)
        return is_ambiguous and not self._is_forced and place.takes_any_text and not regex_of(place)

    def _place(self, key: str | None) -> Place:
        return self._root.member(key or "")

    def _schema_of(self, key: str | None) -> Any:
        return part_of(self._schema, "properties", key) if key and key in self._properties else {}

    def _head(self, key: str | None, block: Block) -> Part:
        pairs, literal = self._pairs, self._literals.of
        spelt = json.dumps(key, ensure_ascii=False)[1:-1] if pairs is _JSON else key or ""
        return Sequence(
            literal(pairs.before_key), _ANY_KEY if key is None else Text(spelt), literal(block.opening)
        )

    def _ways_to_write(self, key: str | None) -> list[Part]:
        pairs, place, schema = self._pairs, self._place(key), self._schema_of(key)
        slots = {} if key is None else {"key": key}
        choices: list[Part] = []
        has_own_quotes = not pairs.escapes and (not place.types or "string" in place.types)
        if has_own_quotes and not self._lets_go(key):
            string = self._string(place, pairs.string.closing, **slots)
            choices.append(Sequence(self._head(key, pairs.string), edges(pairs.string.opening)[1], string))
        if not has_own_quotes or place.types != {"string"}:
            values: list[Part] = [self._json(schema)]
            if pairs is not _JSON and place.choices is None:
                values += python_constants(place)
            if self._containers:
                values += self._containers.of(place)
            closing = Sequence(SPACE, self._literals.of(pairs.other.closing, **slots))
            ending = closing if pairs.other.closing.strip() else Sequence()
            choices += (Sequence(self._head(key, pairs.other), SPACE, value, ending) for value in values)
        return choices

    def _json(self, schema: Any) -> Json:
        given = {"x-guidance": _ANY_LAYOUT, **(schema if isinstance(schema, dict) else {})}
        return Json(given, self._is_strict, name=f"the parameters of {self._name}")

    def _string(self, place: Place, closing: str, **slots: str) -> Part:
        """One that is not escaped, with its closing."""
        ending = Sequence(edges(closing)[0], self._literals.of(closing, **slots))
        if texts := [Text(each) for each in place.choices or () if isinstance(each, str)]:
            return Sequence(Choice(*texts), ending)
        if pattern := regex_of(place):
            return Sequence(Regex(pattern, name=f"the parameters of {self._name}"), ending)
        return self._literals.until(closing, **slots)
