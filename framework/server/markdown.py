"""Markdown as plain data, which the page turns into elements. No HTML is read or written.

A block has its `start` in the text, and `items`. Each of those opens an element (`tag`), closes one
(`end`), or is `text`, with its place in the block (`at`) where it is spelt as in the source. Places count
UTF-16 units, as browsers do.
"""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from framework.server.wire.rendering import Json

_DEEPEST = 48
_MOST_WORK = 1 << 17  # steps and tokens. Nesting multiplies the first, and a table's short rows the second
_MATHS_MARKS = ("\\(", "\\)", "\\[", "\\]")  # models mean these as LaTeX, and not as escapes
_END = {"end": True}


class _TooIntricateError(Exception):
    pass


def _require_simple(state: StateBlock | StateInline, *_: object) -> bool:
    if state.level > _DEEPEST or next(state.env["steps"]) + len(state.tokens) > _MOST_WORK:
        raise _TooIntricateError
    return False


@functools.cache
def _parser() -> MarkdownIt:
    # Without references, no block depends on another, so a growing text need not be parsed from its start.
    parser = MarkdownIt("js-default").disable(["reference", "text_join"])
    parser.block.ruler.before("table", "bounds", _require_simple, {"alt": ["blockquote"]})
    parser.inline.ruler.before("text", "bounds", _require_simple)
    return parser


class _Source:
    """Finds where pieces of text came from, in their order. The parser tells only the lines of a block."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = [0, *(each.end() for each in re.finditer(r"\r\n?|\n", text)), len(text)]
        self._wide = [each.start() for each in re.finditer("[\U00010000-\U0010ffff]", text)]
        self._at = self._end = self._block = 0

    def _units(self, index: int) -> int:
        return index + bisect.bisect_left(self._wide, index)

    def begin_block(self, line: int) -> int:
        self._block = self._units(self._lines[line])
        return self._block

    def enter(self, first_line: int, end_line: int) -> None:
        self._at = max(self._at, self._lines[first_line])
        self._end = self._lines[min(end_line, len(self._lines) - 1)]

    def skip(self, spelling: str) -> int:
        if (found := self._text.find(spelling, self._at, self._end)) >= 0:
            self._at = found + len(spelling)
        return found

    def skip_address(self) -> None:
        if self._text.startswith("](", self._at):
            self.skip(")")

    def item(self, text: str) -> Json:
        found = self.skip(text)
        return {"text": text} if found < 0 else {"text": text, "at": self._units(found) - self._block}


def _code(token: Token, source: _Source) -> Iterator[Json]:
    assert token.map
    source.enter(token.map[0] + (token.type == "fence"), token.map[1])
    yield {"tag": "pre", "language": next(iter(token.info.split()), "")}
    yield from map(source.item, re.findall(r"[^\n]*\n|[^\n]+", token.content.removesuffix("\n")))
    yield _END


def _opening(token: Token) -> Json:
    alignment = str(token.attrs.get("style", "")).removeprefix("text-align:")
    found = {"href": token.attrs.get("href"), "first": token.attrs.get("start"), "align": alignment or None}
    return {"tag": token.tag} | {name: value for name, value in found.items() if value is not None}


def _items(token: Token, source: _Source) -> Iterator[Json]:
    match token.type:
        case "inline":
            assert token.map
            source.enter(*token.map)
            for child in token.children or []:
                yield from _items(child, source)
        case "fence" | "code_block":
            yield from _code(token, source)
        case "code_inline":
            yield from ({"tag": "code"}, source.item(token.content), _END)
        case "image":  # as a link, so that nothing is fetched
            address = token.attrs["src"]
            yield from ({"tag": "a", "href": address}, source.item(token.content or str(address)), _END)
            source.skip_address()
        case "text_special":
            source.skip(token.markup)
            yield {"text": token.markup if token.markup in _MATHS_MARKS else token.content}
        case "softbreak" | "hardbreak":
            yield {"text": "\n"}
        case "hr":
            yield from ({"tag": "hr"}, _END)
        case "list_item_open":
            assert token.map
            source.enter(*token.map)
            source.skip(token.info + token.markup)
            yield _opening(token)
        case _ if token.nesting > 0:
            yield _opening(token)
        case _ if token.nesting < 0:
            source.skip_address()
            yield _END
        case _ if token.content:
            yield source.item(token.content)


def parse(text: str) -> list[Json] | None:
    """None for a text that is too intricate, and better shown as it is."""
    try:
        tokens = _parser().parse(text, {"steps": itertools.count()})
    except (_TooIntricateError, RecursionError):
        return None
    source = _Source(text)
    blocks: list[Json] = []
    for token in tokens:
        if token.level == 0 and token.map:
            blocks.append({"start": source.begin_block(token.map[0]), "items": []})
        blocks[-1]["items"] += _items(token, source)
    return blocks
