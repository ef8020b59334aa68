"""The tokens that open, separate and close the texts that a model reads in one pass."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

FIRST, SECOND = -1, -2  # in place of a token's id, where a text goes

Slot = tuple[int, int]  # a token's id or a text's place, and its segment


class Framed(NamedTuple):
    ids: list[int]
    segments: list[int]  # for each id; BERT calls them token types


@attrs.frozen
class Framing:
    """What follows the BOS, if the vocabulary adds one."""

    single: tuple[Slot, ...] = ((FIRST, 0),)
    pair: tuple[Slot, ...] = ((FIRST, 0), (SECOND, 1))

    @classmethod
    def around(cls, between: Sequence[int], closing: Sequence[int], second_segment: int) -> "Framing":
        first = [(each, 0) for each in (FIRST, *between)]
        second = [(each, second_segment) for each in (SECOND, *closing)]
        return cls(tuple((each, 0) for each in (FIRST, *closing)), (*first, *second))

    @classmethod
    def by_separator(cls, separator: int, is_doubled: bool) -> "Framing":
        """BERT's, or RoBERTa's, which has two separators in place of segments."""
        return cls.around([separator] * (1 + is_doubled), [separator], int(not is_doubled))

    @property
    def closing(self) -> list[int]:
        ids = [each for each, _ in self.single]
        return ids[ids.index(FIRST) + 1 :]

    @property
    def between(self) -> list[int]:
        ids = [each for each, _ in self.pair]
        return ids[ids.index(FIRST) + 1 : ids.index(SECOND)]

    def closed_by(self, closing: Sequence[int]) -> "Framing":
        return Framing.around(self.between, closing, dict(self.pair)[SECOND])

    def apply(self, bos: Sequence[int], first: Sequence[int], second: Sequence[int] | None) -> Framed:
        ids, segments = list(bos), [0] * len(bos)
        for index, segment in self.single if second is None else self.pair:
            part = first if index == FIRST else second if index == SECOND and second is not None else (index,)
            ids.extend(part)
            segments += [segment] * len(part)
        return Framed(ids, segments)


def read_post_processor(steps: Sequence[Mapping[str, Any]]) -> tuple[int | None, Framing]:
    """The BOS, if it adds one, and the rest."""
    for step in steps:
        match step:
            case {"type": "RobertaProcessing" | "BertProcessing", "cls": [_, bos_id], "sep": [_, separator]}:
                return bos_id, Framing.by_separator(separator, step["type"] == "RobertaProcessing")
            case {"type": "TemplateProcessing"}:
                single, pair = (_slots(step.get(form) or (), step) for form in ("single", "pair"))
                bos_id = single[0][0] if single and single[0][0] >= 0 else None
                single, pair = (
                    each[1:] if each and each[0][0] == bos_id else each for each in (single, pair)
                )
                usual = Framing()
                return bos_id, Framing(
                    single if _places(single) == [FIRST] else usual.single,
                    pair if sorted(_places(pair)) == [SECOND, FIRST] else usual.pair,
                )
    return None, Framing()


def _places(slots: Sequence[Slot]) -> list[int]:
    return [index for index, _ in slots if index < 0]


def _slots(template: Sequence[Mapping[str, Any]], processor: Mapping[str, Any]) -> tuple[Slot, ...]:
    slots: list[Slot] = []
    for part in template:
        ((kind, item),) = part.items()
        ids = (
            {"A": [FIRST], "B": [SECOND]}[item["id"]]
            if kind == "Sequence"
            else processor["special_tokens"][item["id"]]["ids"]
        )
        slots += [(index, int(item.get("type_id", 0))) for index in ids]
    return tuple(slots)
