"""A custom tool's Lark grammar as a regular expression.

The model writes the tool's text inside a call, most often as a JSON string. A schema's `pattern` holds there
through any escapes, which a grammar cannot. So no rule may refer to itself.
"""

import json
import re
import reprlib
from collections.abc import Iterator

_STRING = r'"(?:\\.|[^"\\\n])*"'
_TOKEN = re.compile(
    rf"""(?P<skipped>[ \t\r]+|(?://|\#).*|->[ \t]*\w+)
    |(?P<range>(?P<first>{_STRING})[ \t]*\.\.[ \t]*(?P<last>{_STRING}))
    |(?P<string>(?P<text>{_STRING})(?P<any_case>i\b)?)
    |(?P<regex>/(?P<pattern>(?:\\.|[^/\\\n])+)/(?P<flags>[isux]*))
    |(?P<count>\{{(?P<least>\d+)(?P<most>,\d*)?\}}|~[ \t]*(?P<from>\d+)(?:\.\.(?P<to>\d+))?)
    |(?P<import>%import[ \t]+common(?:\.|[ \t]*\()(?P<names>[\w, ]+)\)?)
    |(?P<head>[?!]?(?P<defined>\w+)(?:\.-?\d+)?[ \t]*:|%ignore)
    |(?P<name>\w+)
    |(?P<sign>[()\[\]|?*+])
    |(?P<newline>\n)
    |(?P<unknown>.+)""",
    re.VERBOSE,
)
_SIGNS = {"(": "(?:", "[": "(?:", "]": ")?"}
_DECIMAL, _EXPONENT = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)", "[eE][+-]?[0-9]+"
_FLOAT = f"(?:[0-9]+{_EXPONENT}|{_DECIMAL}(?:{_EXPONENT})?)"
_COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"{_FLOAT}|[0-9]+",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|[0-9]+)",
    "ESCAPED_STRING": r'"(?:[^"\\]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[A-Za-z]",
    "WORD": "[A-Za-z]+",
    "CNAME": "[A-Za-z_][A-Za-z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
}
_LONGEST = 1 << 15  # characters of a grammar, and of what its rules come to


def as_regex(grammar: str) -> str:
    """For the whole text. Raises `ValueError` with the rest of a sentence about the grammar."""
    if len(grammar) > _LONGEST:
        raise ValueError(f"is over the limit of {_LONGEST:,} characters")
    try:
        return _Grammar(grammar).regex()
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def _escaped(quoted: str) -> str:
    try:
        text = json.loads(re.sub(r"\\x(..)|\\.", lambda it: rf"\u00{it[1]}" if it[1] else it[0], quoted))
    except ValueError:
        raise ValueError(f"has a string that cannot be read: {reprlib.repr(quoted)}") from None
    return re.sub(r"[\\.+*?()|\[\]{}^$-]", r"\\\g<0>", text)


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


class _Grammar:
    def __init__(self, text: str) -> None:
        self._bodies: dict[str, list[re.Match[str]]] = {}
        self._regexes: dict[str, str | None] = {}  # None while it is being worked out
        ignored: list[list[re.Match[str]]] = []
        body: list[re.Match[str]] | None = None
        starts_line = True
        for token in _TOKEN.finditer(text):
            kind = token.lastgroup
            if kind == "import":
                names = token["names"].replace(",", " ").split()
                self._regexes |= {name: f"(?:{_COMMON[name]})" for name in names if name in _COMMON}
            elif kind == "head" and starts_line and token["defined"] not in self._bodies:
                body = []
                if token["defined"]:
                    self._bodies[token["defined"]] = body
                else:
                    ignored.append(body)
            elif kind not in ("skipped", "newline"):
                if body is None or kind in ("head", "unknown") or (starts_line and token[0] != "|"):
                    raise ValueError(f"cannot be read from {reprlib.repr(token[0])} on")
                body.append(token)
            starts_line = kind == "newline" or (starts_line and kind == "skipped")
        self._gap = ""  # what may come between two terminals
        if ignored:
            self._gap = f"(?:{'|'.join(self._body(each, is_terminal=True) for each in ignored)})*"

    def regex(self) -> str:
        return self._named("start") + self._gap

    def _named(self, name: str) -> str:
        if name not in self._regexes:
            if name not in self._bodies:
                raise ValueError(f"does not define {reprlib.repr(name)}")
            self._regexes[name] = None
            self._regexes[name] = self._body(self._bodies[name], _is_terminal(name))
        if (regex := self._regexes[name]) is None:
            raise ValueError(f"cannot be enforced, as {reprlib.repr(name)} refers to itself; use * or +")
        return regex

    def _body(self, tokens: list[re.Match[str]], is_terminal: bool) -> str:
        regex, depth = "", 0
        for token, piece in zip(tokens, self._pieces(tokens, "" if is_terminal else self._gap), strict=True):
            depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
            if depth < 0:
                break
            if len(regex := regex + piece) > _LONGEST:
                raise ValueError(f"comes to over {_LONGEST:,} characters with its rules written out")
        if depth:
            raise ValueError("has brackets that do not match")
        return f"(?:{regex})"

    def _pieces(self, tokens: list[re.Match[str]], gap: str) -> Iterator[str]:
        for token in tokens:
            match token.lastgroup:
                case "sign":
                    yield _SIGNS.get(token[0], token[0])
                case "count" if token["least"]:
                    yield token[0]
                case "count":
                    yield f"{{{token['from']},{token['to'] or token['from']}}}"
                case "name" if not (gap and _is_terminal(token[0])):
                    yield self._named(token[0])
                case "name":
                    yield f"(?:{gap}{self._named(token[0])})"
                case "range":
                    yield f"(?:{gap}[{_escaped(token['first'])}-{_escaped(token['last'])}])"
                case _:
                    flags = token["flags"] or token["any_case"] or ""
                    terminal = f"(?{flags}:{token['pattern'] or _escaped(token['text'])})"
                    yield f"(?:{gap}{terminal})" if gap else terminal
