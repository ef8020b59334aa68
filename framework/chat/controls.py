"""Renders a template so that only its own text can hold control tokens.

What users typed goes in with stand-ins for some of its characters. No filter turns a stand-in into markup,
so every control token that comes out is the template's. The characters are then put back, as plain text.
"""

import json
import re
import secrets
import string
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from framework.chat.messages import ROLES
from framework.chat.sandbox import Program, TemplateError
from framework.errors import OptionError
from framework.text._pieces import Matcher
from framework.text.tokenizer import Span, Tokenizer
from framework.text.vocabulary import TokenType

# Rare ideographs: they have no case, and `repr` leaves them alone.
_STAND_INS = range(0x20000, 0x2A6D0)
_PUNCTUATION = string.punctuation + string.whitespace + "\uff5c"


class Controls:
    """What a vocabulary's control tokens look like."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokens = tokenizer.vocabulary.of_type(TokenType.CONTROL, TokenType.UNKNOWN)
        texts = {index: token.decode(errors="replace") for index, token in tokens.items() if token}
        self.ids = {text: index for index, text in texts.items()}
        added = tokenizer.vocabulary.of_type(TokenType.USER_DEFINED).values()
        self.added = {*self.ids, *(token.decode(errors="replace") for token in added)}
        self.find = Matcher(tokens).find
        self.find_reserved = Matcher(tokens | tokenizer.marks).find  # what only a template may write
        reserved = {*self.ids, *(mark.decode(errors="replace") for mark in tokenizer.marks.values())}
        edges = {edge for text in reserved for edge in (text[0], text[-1])}
        self.brackets = {edge for edge in edges if not edge.isalnum() and not edge.isspace()}
        self.words = {_word(text) for text in reserved} - {"", *ROLES}

    def sequence(self, text: str) -> list[int]:
        return [token for _, _, token in self.find_reserved(text)]


_controls: "weakref.WeakKeyDictionary[Tokenizer, Controls]" = weakref.WeakKeyDictionary()


def controls_of(tokenizer: Tokenizer) -> Controls:
    if tokenizer not in _controls:
        _controls[tokenizer] = Controls(tokenizer)
    return _controls[tokenizer]


def _word(text: str) -> str:
    return text.strip(_PUNCTUATION).lower()


def _with_texts(value: Any, change: Callable[[str], str], change_key: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change_key(key): _with_texts(each, change, change_key) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_texts(each, change, change_key) for each in value]
    return change(value) if isinstance(value, str) else value


class _Mask:
    def __init__(self, controls: Controls, source: str, typed: Any) -> None:
        self._controls = controls
        self._source = source
        taken = {*source, *json.dumps(typed, ensure_ascii=False)}
        self._free = (each for each in map(chr, _STAND_INS) if each not in taken)
        self._stand_ins: dict[str, str] = {}

    def _hide(self, character: str) -> str:
        if character not in self._stand_ins:
            if (free := next(self._free, None)) is None:
                raise OptionError("the messages hold too many different characters")
            self._stand_ins[character] = free
        return self._stand_ins[character]

    def tokens(self, text: str) -> str:
        """Hides the control tokens that are spelt out."""
        parts: list[str] = []
        done = 0
        for start, _, _ in self._controls.find_reserved(text):
            parts += text[done:start], self._hide(text[start])
            done = start + 1
        return "".join(parts) + text[done:]

    def brackets(self, text: str) -> str:
        """Also hides all that a filter, or a neighbour, could make into one."""
        text = self.tokens(text)
        for bracket in self._controls.brackets:
            if bracket in text:
                text = text.replace(bracket, self._hide(bracket))
        return text

    def words(self, text: str) -> str:
        """Also hides a word that the template may put in brackets, as `'<|' + role + '|>'` does."""
        is_known = f"'{text}'" in self._source or f'"{text}"' in self._source
        if not is_known and _word(text) in self._controls.words:
            text = re.sub(r"[^\W_]", lambda letter: self._hide(letter[0]), text, count=1)
        return self.brackets(text)

    def unescaped(self, text: str) -> str:
        """Undoes what `tojson(ensure_ascii=true)` does to stand-ins."""
        for stand_in in self._stand_ins.values():
            text = text.replace(json.dumps(stand_in)[1:-1], stand_in)
        return text

    def restored(self, text: str) -> str:
        for character, stand_in in reversed(self._stand_ins.items()):
            text = text.replace(stand_in, character)
        return text


class OwnMarks:
    """Carries markup of ours through a message, as words that nobody can guess."""

    def __init__(self) -> None:
        self._prefix = f"Q{secrets.token_hex(8)}q"
        self._numbers: dict[str, int] = {}
        self.cut = f"{self._prefix}Q"  # the prompt ends here

    def __call__(self, mark: str) -> str:
        return mark and f"{self._prefix}{self._numbers.setdefault(mark, len(self._numbers))}Q"

    def restored(self, text: str) -> str:
        known = list(self._numbers)
        return re.sub(rf"{self._prefix}(\d+)Q", lambda word: known[int(word[1])], text)


def render_guarded(
    program: Program, typed: Mapping[str, Any], trusted: Mapping[str, Any], controls: Controls, own: OwnMarks
) -> tuple[str, list[Span]]:
    """The text, and all of it that is not one of the template's own control tokens."""
    mask = _Mask(controls, program.source, typed)
    lightly = _with_texts(typed, mask.tokens, mask.tokens)
    fully = _with_texts(typed, mask.words, mask.brackets)
    text = program.render({**trusted, **lightly})
    if fully != lightly:
        # Templates look for markup such as </think>, so the full mask stands only if it makes a difference.
        try:
            guarded = program.render({**trusted, **fully})
        except TemplateError as error:
            raise type(error)(f"{error} (with the markup in the messages taken as text)") from None
        if controls.sequence(guarded) != controls.sequence(text):
            text = guarded
    text = own.restored(mask.unescaped(text))
    edges = [0, *(edge for start, end, _ in controls.find_reserved(text) for edge in (start, end)), len(text)]
    return mask.restored(text), list(zip(edges[::2], edges[1::2], strict=True))
