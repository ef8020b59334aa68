"""Lists and objects in a form that does not write them as JSON."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from framework.chat import marks
from framework.chat.guiding.literals import Literals
from framework.chat.guiding.strings import regex_of
from framework.chat.schemas import Place
from framework.generation.constraints.parts import Choice, Part, Regex, Repeat, Sequence, Text
from framework.plugin.reply_forms import Pairs

# Past these a value has to be JSON, whose grammar does not grow with them.
_DEEPEST = 3
_MOST_COUNTED = 16
_ANY_SCALAR = {"type": ["number", "boolean", "null"]}
_PYTHON_CONSTANTS = {"boolean": ("True", "False"), "null": ("None",)}
_PYTHON_STRING = Regex(r"""'(?:[^'\\\n]|\\[\\'"nrt])*'|"(?:[^"\\\n]|\\[\\'"nrt])*["]""")
_BARE_KEY = Regex(r"[\w$@][\w $@./-]{0,63}")
_COMMA, _COLON = Regex(", ?"), Regex(": ?")


def python_constants(place: Place) -> list[Part]:
    """As Jinja prints them."""
    kinds = () if place.choices else sorted(place.types or _PYTHON_CONSTANTS)
    return [Text(each) for kind in kinds for each in _PYTHON_CONSTANTS.get(kind, ())]


@attrs.frozen
class Containers:
    json: Callable[[Any], Part]
    string: Callable[[Place], Part | None]  # None where it has to be JSON
    key: Callable[[str], str]
    any_key: Part
    ordered: Callable[[Iterable[str]], list[str]]

    def of(self, place: Place, depth: int = _DEEPEST) -> list[Part]:
        found: list[Part] = []
        kinds = (place.types or {"array", "object"}) if depth else set()
        least, most = place.item_counts
        is_short = max(least, most or 0) <= _MOST_COUNTED
        if is_short and "array" in kinds and (item := self._value(place.item(0), depth - 1)):
            found.append(Sequence(Text("["), _listed(item, least, most), Text("]")))
        if "object" in kinds and (members := self._members(place, depth - 1)):
            found.append(Sequence(Text("{"), members, Text("}")))
        return found

    def _members(self, place: Place, depth: int) -> Part | None:
        if place.takes_any_keys:
            value = self._value(place.member(""), depth)
            return value and _listed(Sequence(self.any_key, _COLON, value), 0, None)
        if not 0 < len(keys := place.keys) <= _MOST_COUNTED:
            return None
        members: list[tuple[Part, bool]] = []
        for key in self.ordered(keys):
            if not (value := self._value(place.member(key), depth)):
                return None
            members.append((Sequence(Text(self.key(key)), _COLON, value), keys[key]))
        return _with_commas(members)

    def _value(self, place: Place, depth: int) -> Part | None:
        choices = self.of(place, depth) + python_constants(place)
        if not place.types or "string" in place.types:
            choices.append(self.string(place) or self.json(place.string_schema))
        choices += map(self.json, place.scalar_schemas if place.types else [_ANY_SCALAR])
        return Choice(*choices) if choices else None


def containers_in(
    pairs: Pairs, literals: Literals, json: Callable[[Any], Part], unescaped: Callable[[Place, str], Part]
) -> Containers | None:
    """`unescaped` gives a string through its closing."""
    quote = pairs.string.closing
    if pairs.other.closing:
        return None
    if marks.TAG.fullmatch(quote):  # such templates sort the keys, and leave them bare
        return Containers(
            json, lambda place: Sequence(literals.of(quote), unescaped(place, quote)), str, _BARE_KEY, sorted
        )
    return Containers(json, _python_string, repr, _PYTHON_STRING, list) if quote == "'" else None


def _python_string(place: Place) -> Part | None:
    if texts := [Text(repr(each)) for each in place.choices or () if isinstance(each, str)]:
        return Choice(*texts)
    return None if regex_of(place) else _PYTHON_STRING  # a pattern knows nothing of escapes


def _listed(item: Part, least: int, most: int | None) -> Part:
    more = Repeat(Sequence(_COMMA, item), max(least - 1, 0), most and most - 1)
    return Repeat(Sequence(item, more), min(least, 1), 0 if most == 0 else 1)


def _with_commas(members: list[tuple[Part, bool]]) -> Part:
    """Each comes with whether it is required."""
    choices: list[Part] = []
    for at, (first, is_required) in enumerate(members):
        later = (Repeat(Sequence(_COMMA, part), int(is_needed), 1) for part, is_needed in members[at + 1 :])
        choices.append(Sequence(first, *later))
        if is_required:
            return Choice(*choices)
    return Choice(Sequence(), *choices)
