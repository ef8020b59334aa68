"""Joins neighbouring parts into one grammar for llguidance, so that a token may reach across them."""

import json
from collections.abc import Callable

from framework.generation.constraints.compiling import HEADER
from framework.generation.constraints.parts import Choice, Json, Part, Regex, Repeat, Sequence, Text, Until

Expression = Callable[[Json | Regex], str]


def inner_parts(part: Part) -> tuple[Part, ...]:
    if isinstance(part, Repeat):
        return (part.part,)
    return part.parts if isinstance(part, Sequence | Choice) else ()


def _is_made_of(part: Part, fits: Callable[[Part], bool]) -> bool:
    if isinstance(part, Sequence | Choice | Repeat):
        return all(_is_made_of(inner, fits) for inner in inner_parts(part))
    return fits(part)


def is_regular(part: Part) -> bool:
    return _is_made_of(part, lambda leaf: isinstance(leaf, Text | Regex))


def can_join(part: Part) -> bool:
    return _is_made_of(
        part,
        lambda leaf: (
            isinstance(leaf, Text | Regex | Json)
            or (isinstance(leaf, Until) and all(isinstance(mark, str) for mark in leaf.marks))
        ),
    )


def as_lark(part: Part, expression: Expression) -> str:
    writer = _Writer(expression)
    start = writer.rule(part)
    return "\n".join([f"{HEADER}start: {start}", *writer.lines])


def _quoted(text: object) -> str:
    return json.dumps(text, ensure_ascii=False)


def _has_regex(part: Part) -> bool:
    return isinstance(part, Regex) or any(map(_has_regex, inner_parts(part)))


class _Writer:
    def __init__(self, expression: Expression) -> None:
        self.lines: list[str] = []
        self._expression = expression

    def rule(self, part: Part) -> str:
        # A lexeme never gives back what it took. So a regex shares one with its neighbours, and fixed
        # text has one for each character.
        if is_regular(part) and _has_regex(part):
            return self._define("REGULAR", self._terminal(part))
        match part:
            case Text(text):
                return " ".join(map(_quoted, text)) or '""'
            case Json():
                return self._define("json", self._expression(part))
            case Until(marks):
                return self._define("until", f"/(?s:.*)/ ({' | '.join(map(_quoted, marks))})", "[lazy]")
            case Sequence(parts):
                runs: list[Part] = []
                for each in parts:
                    joins = runs and is_regular(runs[-1]) and is_regular(each)
                    runs.append(Sequence(*_flat(runs.pop()), each) if joins else each)
                part = Sequence(*runs) if len(runs) > 1 else part
        return self._define("rule", _combined(part, self.rule))

    def _terminal(self, part: Part) -> str:
        if isinstance(part, Text):
            return _quoted(part.text)
        return self._expression(part) if isinstance(part, Regex) else f"({_combined(part, self._terminal)})"

    def _define(self, prefix: str, body: str, options: str = "") -> str:
        name = f"{prefix}_{len(self.lines)}"
        self.lines.append(f"{name}{options}: {body}")
        return name


def _flat(part: Part) -> tuple[Part, ...]:
    return part.parts if isinstance(part, Sequence) else (part,)


def _combined(part: Part, write: Callable[[Part], str]) -> str:
    if isinstance(part, Repeat):
        most = "" if part.most is None else part.most
        return f"({write(part.part)}){{{part.least},{most}}}" if most != 0 else '""'
    return (" | " if isinstance(part, Choice) else " ").join(map(write, inner_parts(part))) or '""'
