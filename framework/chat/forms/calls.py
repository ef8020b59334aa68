"""Learns the form of calls by comparing turns that differ in one thing."""

import json
import re
from collections.abc import Callable
from typing import Any

import attrs

from framework.chat import marks
from framework.chat.forms import probe as sample
from framework.chat.forms.probe import IDS, KEYS, NAMES, TEXT, VALUES
from framework.chat.messages import Message
from framework.plugin.reply_forms import Block, CallForm, Pairs

_NUMBER = 73519
_ARGUMENTS = re.compile(rf"""\{{\s*["']{KEYS[0]}["']\s*:\s*["']{VALUES[0]}["']\s*\}}""")
_QUOTED_ARGUMENTS = json.dumps(json.dumps({KEYS[0]: VALUES[0]}))
_BETWEEN = rf',\s*(?:"\w+":\s*"(?:{"|".join(IDS)}|function)",\s*)*'
_NAME_LAST = re.compile(rf'("\w+":\s*{_ARGUMENTS.pattern})({_BETWEEN})("\w+":\s*"(?:{"|".join(NAMES)})")')
_SLOTS = {
    re.compile("|".join(IDS)): "${id}",
    re.compile("|".join(NAMES)): "${name}",
    re.compile("|".join(KEYS)): "${key}",
    re.compile(r"(?<![^\W_])[012](?!\w)"): "${index}",
}


class _UnlearnableError(Exception):
    pass


def learn_calls(write: Callable[[Message], str], has_several: bool) -> tuple[CallForm, ...]:
    """`write` gives the text of a message's calls. A second form is for calls that follow text."""

    def written(*calls: dict[str, Any], text: str = "") -> str:
        turn = write(sample.assistant(text, tool_calls=[*calls]))
        turn = turn.replace(_QUOTED_ARGUMENTS, json.loads(_QUOTED_ARGUMENTS))
        return _NAME_LAST.sub(r"\3\2\1", turn)  # a JSON object is read in any order

    try:
        form = _learn(written, has_several)
    except _UnlearnableError:
        return ()
    lead, found, _ = written(sample.call(), text=TEXT).partition(NAMES[0])
    opening = marks.without_end(_slotted(lead), form.before_name)
    if not found or opening.split() == form.opening.split():
        return (form,)
    if opening == _slotted(lead) and form.before_name.strip():
        return form, attrs.evolve(form, opening="", before_name=opening)
    return form, attrs.evolve(form, opening=opening)


def _slotted(mark: str) -> str:
    for word, slot in _SLOTS.items():
        mark = word.sub(slot, mark)
    return mark


def _cut(text: str, *words: str) -> list[str]:
    """The marks around the words, which come in this order."""
    parts = []
    for word in words:
        part, found, text = text.partition(word)
        if not found:
            raise _UnlearnableError
        parts.append(part)
    return [*map(_slotted, [*parts, text])]


def _learn(written: Callable[..., str], has_several: bool) -> CallForm:
    one = written(sample.call())
    pairs = None
    if found := _ARGUMENTS.search(one):
        last = [found[0]]
        lead, after_name, trail = _cut(one, NAMES[0], *last)
        after_value = ""
    else:
        last = [KEYS[0], VALUES[0]]
        lead, to_key, _, trail = _cut(one, NAMES[0], *last)
        pairs = _learn_pairs(lambda arguments: written(sample.call(arguments)), to_key, trail)
        after_name, after_value = to_key.removesuffix(pairs.before_key), pairs.string.closing
    trail = trail.removeprefix(after_value)
    form = CallForm(before_name=lead, after_name=after_name, arguments=pairs, closing=trail)
    if not has_several:
        return form
    parts = _cut(written(sample.call(), sample.call(index=1)), NAMES[0], *last, NAMES[1], *last)
    between, trail = (parts[at].removeprefix(after_value) for at in (len(last) + 1, -1))
    closing = marks.common_start(between, trail)
    before_name = marks.common_end(lead, between.removeprefix(closing))
    return attrs.evolve(
        form,
        opening=lead.removesuffix(before_name),
        before_name=before_name,
        closing=closing,
        separator=between.removeprefix(closing).removesuffix(before_name),
        end=trail.removeprefix(closing),
    )


def _learn_pairs(written: Callable[[dict[str, Any]], str], to_key: str, trail: str) -> Pairs:
    def around(value: Any, spelling: str) -> tuple[str, str]:
        turn = written({KEYS[0]: value, KEYS[1]: VALUES[1]})
        _, opening, to_next, _ = _cut(turn, KEYS[0], spelling, KEYS[1])
        return opening, to_next

    opening, to_next = around(VALUES[0], VALUES[0])
    closing = marks.common_start(to_next, trail)
    before_key = marks.common_end(to_key, to_next.removeprefix(closing))
    separator = to_next.removeprefix(closing).removesuffix(before_key)
    other_opening, to_next = around(_NUMBER, str(_NUMBER))
    other_closing = to_next.removesuffix(separator + before_key)
    # Where the mark names the type, it differs for a fraction or a truth value.
    for_truth = re.split("[Tt]rue(?![\"'])", _cut(written({KEYS[0]: True}), KEYS[0])[1])[0]
    start, end = marks.common_start(other_opening, for_truth), marks.common_end(other_opening, for_truth)
    if other_opening.removeprefix(start).removesuffix(end).isidentifier():
        other_opening = start + "${type}" + end
    pairs = Pairs(
        before_key=before_key,
        string=Block(opening, closing),
        other=Block(other_opening, other_closing),
        separator=separator,
        escapes=f"{VALUES[0]}\\\\" in written({KEYS[0]: f"{VALUES[0]}\\"}),
    )
    return _with_nesting(written, _with_verbatim(written, pairs))


def _with_verbatim(written: Callable[[dict[str, Any]], str], pairs: Pairs) -> Pairs:
    value = f"{VALUES[0]}<&\n{VALUES[1]}"
    if value not in (turn := written({KEYS[0]: value})):
        return pairs
    _, before, after = _cut(turn, KEYS[0], value)
    verbatim = Block(before.removeprefix(pairs.string.opening), after.partition(pairs.string.closing)[0])
    return attrs.evolve(pairs, verbatim=verbatim) if verbatim.opening.strip() else pairs


def _with_nesting(written: Callable[[dict[str, Any]], str], pairs: Pairs) -> Pairs:
    block = pairs.string
    _, to_key, to_value, _ = _cut(written({KEYS[0]: {KEYS[1]: VALUES[0]}}), KEYS[0], KEYS[1], VALUES[0])
    if not pairs.before_key.strip() or to_value != block.opening or not to_key.endswith(pairs.before_key):
        return pairs
    opening = to_key.removeprefix(block.opening).removesuffix(pairs.before_key)
    _, to_item, _ = _cut(written({KEYS[0]: [VALUES[0]]}), KEYS[0], VALUES[0])
    item_key = to_item.removeprefix(to_key).removesuffix(block.opening)
    return attrs.evolve(pairs, nested=Block(opening, block.closing.removeprefix(opening)), item_key=item_key)
