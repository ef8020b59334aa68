"""How a model marks up its replies: the data that the `reply_form` hook is given and returns.

A mark is text as a template writes it, control tokens included. White space in it is optional when reading.
It may hold slots for what varies: `${id}`, `${index}`, `${name}`, `${key}` and `${type}` each stand for a
word, and `${any}` for a short stretch of a line.
"""

from collections.abc import Callable
from typing import Any

import attrs
from attrs.validators import deep_iterable, instance_of, is_callable, optional, or_

_text = instance_of(str)


def _tuple_of(kind: type) -> Any:
    return deep_iterable(instance_of(kind), instance_of(tuple))


@attrs.frozen
class Block:
    opening: str = attrs.field(default="", validator=_text)
    closing: str = attrs.field(default="", validator=_text)


@attrs.frozen(kw_only=True)
class Pairs:
    """Arguments that are written one by one: `before_key`, the key, then the value in its block."""

    before_key: str = attrs.field(default="", validator=_text)
    string: Block = attrs.field(validator=instance_of(Block))
    other: Block = attrs.field(validator=instance_of(Block))  # the same, where only the schema tells
    separator: str = attrs.field(default="", validator=_text)
    escapes: bool = False  # strings are literals, as in JSON or Python
    verbatim: Block | None = None  # around a string that holds markup, as XML's CDATA
    nested: Block | None = None  # after a value's opening and in place of its closing, around more pairs
    item_key: str = ""  # of the nested pairs that make a list


@attrs.frozen(kw_only=True)
class CallForm:
    """`opening`, then calls with `separator` between them, then `end`.

    A call is `before_name`, the name, `after_name`, the arguments and `closing`.
    """

    opening: str = attrs.field(default="", validator=_text)
    before_name: str = attrs.field(default="", validator=_text)
    after_name: str = attrs.field(default="", validator=_text)
    # None for a JSON object. A function is given the text up to `closing`, and may raise ValueError.
    arguments: Pairs | Callable[[str], dict[str, Any]] | None = attrs.field(
        default=None, validator=optional(or_(instance_of(Pairs), is_callable()))
    )
    closing: str = attrs.field(default="", validator=_text)
    separator: str | None = attrs.field(default=None, validator=optional(_text))  # None: one call a turn
    end: str = attrs.field(default="", validator=_text)


@attrs.frozen(kw_only=True)
class ReplyForm:
    """Where there are several ways to write a part, the usual one is first."""

    reasoning: Block | None = attrs.field(default=None, validator=optional(instance_of(Block)))
    texts: tuple[Block, ...] = attrs.field(default=(), validator=_tuple_of(Block))
    calls: tuple[CallForm, ...] = attrs.field(default=(), validator=_tuple_of(CallForm))
    ends: tuple[str, ...] = attrs.field(default=(), validator=_tuple_of(str))  # of the turn
    calls_end_reasoning: bool = False  # the model calls tools without closing its reasoning
