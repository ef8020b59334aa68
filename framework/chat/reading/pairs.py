"""Reads arguments that are written one by one, as in XML or in a Python call."""

import re

import attrs

from framework.chat import marks
from framework.chat.reading.mark_patterns import Patterns
from framework.chat.reading.scanner import Emit, Reading, group_of
from framework.chat.reading.values import DEEPEST, MalformedError, Text, Values, quoted
from framework.chat.schemas import Place
from framework.plugin.reply_forms import Block, Pairs


class PairReader:
    def __init__(self, pairs: Pairs, values: Values, patterns: Patterns) -> None:
        self._pairs = pairs
        self._values = values
        self._scanner = values.scanner
        self._any_of = patterns.any_of
        after_key = marks.common_start(pairs.string.opening, pairs.other.opening)
        openings = [after_key] if after_key.strip() else [pairs.string.opening, pairs.other.opening]
        self._starts = [pairs.before_key + "${key}${rest}" + each for each in openings]

    def read(self, stop: str, place: Place, is_list: bool = False, depth: int = 0) -> Reading[None]:
        """Up to `stop`. They are passed on as the members of an object, or else the items of a list."""
        scanner, any_of = self._scanner, self._any_of
        count = 0
        while True:
            yield from scanner.run()
            if (yield from scanner.match(any_of(stop))):
                return
            yield from scanner.take(any_of(self._pairs.separator))
            yield from scanner.run()
            if not (found := (yield from scanner.take(any_of(*self._starts)))):
                if stop and not (yield from scanner.match(any_of(stop))):
                    raise MalformedError
                return
            key = found[group_of(found, "key") or 0]
            self._values.emit((", " if count else "") + ("" if is_list else f"{quoted(key)}: "))
            yield from scanner.run()
            yield from self._value(key, stop, place.item(count) if is_list else place.member(key), depth)
            count += 1

    def _value(self, key: str, stop: str, place: Place, depth: int) -> Reading[None]:
        pairs, scanner, any_of = self._pairs, self._scanner, self._any_of
        is_string = not pairs.escapes and bool((yield from scanner.take(any_of(pairs.string.opening))))
        if not is_string:
            yield from scanner.take(any_of(pairs.other.opening))
        block = pairs.string if is_string else pairs.other
        if not is_string and (pairs.escapes or (pairs.string.closing.strip() and not block.closing.strip())):
            quote = any_of(pairs.string.closing) if marks.TAG.fullmatch(pairs.string.closing) else None
            yield from attrs.evolve(self._values, quote=quote).value(place)
            yield from scanner.run()
            yield from scanner.take(any_of(block.closing))
            return
        yield from scanner.skip_text(block.opening[len(block.opening.rstrip()) :])
        if pairs.nested and (yield from self._nested(pairs.nested, key, place, depth)):
            return
        if pairs.verbatim and (yield from scanner.take(any_of(pairs.verbatim.opening))):
            text = Text(self._values, place, is_string=True)
            ending = self._ending(pairs.verbatim.closing + block.closing, key, stop)
        else:
            text = Text(self._values, place, None if pairs.string == pairs.other else is_string)
            ending = self._ending(block.closing, key, stop)
        yield from self._through(ending, text.add)
        text.close()

    def _nested(self, nested: Block, key: str, place: Place, depth: int) -> Reading[bool]:
        scanner, any_of = self._scanner, self._any_of
        first = yield from scanner.match(any_of(*(nested.opening + each for each in self._starts)))
        if not first or (place.types == {"string"} and not nested.opening.strip()):
            return False
        if depth > DEEPEST:
            raise MalformedError
        is_list = first[group_of(first, "key") or 0] == self._pairs.item_key and place.types != {"object"}
        closing = nested.closing.replace("${key}", key)
        yield from scanner.take(any_of(nested.opening))
        self._values.emit("[" if is_list else "{")
        yield from self.read(closing, place, is_list, depth + 1)
        yield from scanner.take(any_of(closing))
        self._values.emit("]" if is_list else "}")
        return True

    def _through(self, ending: re.Pattern[str], add: Emit) -> Reading[None]:
        yield from self._scanner.until(ending, add)
        if not (yield from self._scanner.take(ending)):
            raise MalformedError

    def _ending(self, closing: str, key: str, stop: str) -> re.Pattern[str]:
        """Nothing in the value is escaped, so its closing counts only before what may follow one."""
        pairs = self._pairs
        space = closing[: len(closing) - len(closing.lstrip())]
        closing = closing.replace("${key}", key) + "${rest}"
        # Where nothing stands before a key, only a word can be told from the rest of a value.
        following = pairs.separator + (pairs.before_key.strip() or "${type}" + pairs.other.opening)
        return self._any_of(closing + following, closing + stop, before=space)
