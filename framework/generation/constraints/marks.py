"""Finds marks in free text, as it comes."""

import re
from collections.abc import Collection

from framework.generation.constraints.parts import Mark
from framework.generation.constraints.table import TokenTable

Found = tuple[Mark, bytes]  # with the rest of the token in which it ends


class Marks:
    """The state between tokens is the `tail`: the end of the text, as far as it may begin a mark."""

    def __init__(self, table: TokenTable, marks: Collection[Mark]) -> None:
        self._table = table
        self.tokens = {mark for mark in marks if not isinstance(mark, str)}
        self._texts = {mark.encode(): mark for mark in marks if isinstance(mark, str)}
        self._beginnings = {text[:size] for text in self._texts for size in range(1, len(text))}
        self._initials = re.compile(b"|".join(re.escape(text[:1]) for text in self._texts) or b"(?!)")
        self._overrunning: dict[bytes, dict[int, Found]] = {}

    def read(self, tail: bytes, token: int) -> Found | bytes:
        """The first mark that the token ends, or else the new tail."""
        if token in self.tokens:
            return token, b""
        text = tail + self._table.piece(token)
        if not self._initials.search(text):
            return b""
        ends = [(text.index(mark) + len(mark), -len(mark), mark) for mark in self._texts if mark in text]
        if ends:
            end, _, mark = min(ends)
            return self._texts[mark], text[end:]
        return next((text[start:] for start in range(len(text)) if text[start:] in self._beginnings), b"")

    def overrunning(self, tail: bytes) -> dict[int, Found]:
        """The tokens that would end a mark and go on."""
        if tail not in self._overrunning:
            # Such a token holds a mark's last byte before its own end, which few do.
            lasts = frozenset(text[-1] for text in self._texts)
            tokens = (token for last in lasts for token in self._table.tokens_going_past(last))
            results = ((token, self.read(tail, token)) for token in tokens)
            self._overrunning[tail] = {
                token: found for token, found in results if isinstance(found, tuple) and found[1]
            }
        return self._overrunning[tail]
