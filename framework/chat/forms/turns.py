"""Learns the marks around an assistant's reasoning and text, and those that end its turn."""

import itertools
import re

from framework.chat import marks
from framework.chat.forms import probe as sample
from framework.chat.forms.calls import learn_calls
from framework.chat.forms.habits import Habits
from framework.chat.forms.probe import NAMES, REASONING, TEXT, Probe
from framework.chat.messages import Message
from framework.plugin.reply_forms import Block, CallForm, ReplyForm

_REASONING_TAG = re.compile(r"</((?:\w+:)?(?:think|thinking|thought|reasoning))>")


def learn_form(probe: Probe, habits: Habits) -> ReplyForm:
    return _Turns(probe, habits).form()


def _before(turn: str, word: str) -> str:
    return turn[: max(turn.find(word), 0)]


def _between(turn: str, first: str, second: str) -> str:
    return _before(turn.partition(first)[2], second)


def _is_marked(block: Block) -> bool:
    return bool(block.opening.strip() or marks.TAG.search(block.closing))


class _Turns:
    def __init__(self, probe: Probe, habits: Habits) -> None:
        self._probe = probe
        self._habits = habits
        self._prompt = probe.turn(opened=True)
        self._plain = self._turn(sample.assistant())
        self._reasoned = self._turn(sample.assistant(), REASONING) if habits.carrier else ""
        calling = sample.assistant("", tool_calls=[sample.call()])
        self._reasoned_call = self._turn(calling, REASONING) if habits.carrier and habits.writes_calls else ""
        self._calling = self._turn(calling) if habits.writes_calls else ""
        self._mixed = self._turn({**calling, "content": TEXT}) if habits.writes_calls else ""
        self._earlier = probe.turn(habits.spelt(sample.assistant()), sample.user(sample.FOLLOW_UP))
        self._header = self._find_header()
        self._reasoning = self._find_reasoning()
        self._trail = self._plain.partition(TEXT)[2]
        # What follows any last message, such as a generation prompt that is always written.
        self._epilogue = marks.common_end(probe.turn(), self._trail)
        self._end = self._find_end()
        self._text, self._before_end = self._find_text()
        # Where a turn is several messages, what closes the reasoning begins the next, as the header does.
        closing = self._reasoning.closing if self._reasoning else ""
        begins_message = marks.TAG.search(marks.common_end(self._header.rstrip(), closing.rstrip()))
        self._joint = closing if begins_message else ""

    def form(self) -> ReplyForm:
        calls: tuple[CallForm, ...] = ()
        ends = [self._end]
        if self._habits.writes_calls:
            calls = learn_calls(self._calls_in, self._habits.writes_several_calls)
            ends.append(self._split_end(self._calling)[1])
        if not self._trail.strip():  # the end is written only once another turn follows
            ends += marks.TAG.findall(_between(self._earlier, TEXT, sample.FOLLOW_UP))[:1]
        inner = "".join(marks.marks_in((calls, self._reasoning, self._text)))
        others = [
            Block(_before(self._body(self._mixed), TEXT) if self._text.opening.strip() else ""),
            Block("", self._before_end + (self._end if self._end in inner else "")),
            Block("", self._joint),
        ]
        texts = dict.fromkeys([self._text, *(each for each in others if _is_marked(each))])
        gap = _between(self._reasoned_call, REASONING, NAMES[0])
        return ReplyForm(
            reasoning=self._reasoning,
            texts=tuple(texts) if any(map(_is_marked, texts)) else (),
            calls=calls,
            ends=tuple(end for end in dict.fromkeys(ends) if end not in inner),
            calls_end_reasoning=bool(
                gap and self._reasoning and marks.pieces(self._reasoning.closing)[0] not in gap
            ),
        )

    def _turn(self, message: Message, reasoning: str = "") -> str:
        if self._habits.wants_names_in_ids and "tool_calls" in message:
            calls = enumerate(message["tool_calls"])
            named = [{**call, "id": f"functions.{call['function']['name']}:{at}"} for at, call in calls]
            message = {**message, "tool_calls": named}
        return self._probe.turn(self._habits.spelt(message, reasoning))

    def _find_header(self) -> str:
        """What begins every turn of the assistant's, and is in the prompt already."""
        leads = [_before(self._plain, TEXT), _before(self._earlier, TEXT), _before(self._reasoned, REASONING)]
        # Some templates add a word to the last question only, such as " /think".
        if leads[1] and leads[0].endswith(leads[1]):
            del leads[1]
        shared = marks.common_start(*filter(None, leads))
        starts = itertools.accumulate(marks.atoms(shared), initial="")
        return [*itertools.takewhile(self._prompt.__contains__, starts)][-1]

    def _find_reasoning(self) -> Block | None:
        turn = self._reasoned if REASONING in self._reasoned else self._reasoned_call
        closing = self._reasoning_closing()
        if REASONING not in turn or not closing.strip():
            found = _REASONING_TAG.search(self._probe.program.source + self._prompt.replace("<", "</"))
            return Block(f"<{found[1]}>", found[0]) if found else None
        opening = _before(turn, REASONING).removeprefix(self._header)
        prompted = self._prompt.removeprefix(self._header)
        if not opening.strip() and prompted.strip() != closing.strip():
            opening = prompted
        if not opening.strip():  # every turn has it, so it was taken for the header's end
            word = re.search(r"\w+", marks.TAG.sub(" ", closing))
            upto = self._header.rfind(word[0]) if word and word[0] in self._header else len(self._header)
            start = max((tag.start() for tag in marks.TAG.finditer(self._header, 0, upto)), default=0)
            self._header, opening = self._header[:start], _before(turn, REASONING)[start:]
        tag = self._prompt.removeprefix(self._header).strip()
        if closing.strip() == f"</{opening.strip()[1:]}" and marks.TAG.fullmatch(tag) and tag[1] != "/":
            # The prompt has the last word, as the tag may depend on the effort.
            opening, closing = (
                opening.replace(opening.strip(), tag),
                closing.replace(closing.strip(), f"</{tag[1:]}"),
            )
        return Block(opening, closing) if opening.strip() else None

    def _reasoning_closing(self) -> str:
        """What follows the reasoning, less what opens the text or the call after it."""
        gaps = _between(self._reasoned, REASONING, TEXT), _between(self._reasoned_call, REASONING, NAMES[0])
        for gap, turn, word in zip(gaps, (self._plain, self._calling), (TEXT, NAMES[0]), strict=True):
            if gap.strip():
                lead = _before(turn, word).removeprefix(self._header)
                closing = marks.without_end(gap, lead.strip())
                if closing.strip() and closing != gap:
                    return closing
                if not lead.strip():
                    return gap
                # The template writes the block, or its end, also where there is no reasoning.
                shared = marks.common_start(*filter(None, gaps))
                return shared if all(gaps) and shared.strip() else _through_first_tag(gap)
        return ""

    def _body(self, turn: str) -> str:
        """Without the header, and without reasoning that is empty."""
        turn = marks.without_start(turn, self._header)
        if self._reasoning:
            turn = marks.without_start(turn, self._reasoning.opening)
            turn = marks.without_start(turn, self._reasoning.closing)
        return turn

    def _find_end(self) -> str:
        """The first tag that ends turns of every kind, and if possible has no other use."""
        with_calls: list[str] = marks.TAG.findall(marks.common_end(self._trail, self._calling))
        with_user: list[str] = marks.TAG.findall(self._epilogue)
        # A turn of calls may lack the end, and share only a later message that every prompt has.
        shared = with_user if not with_calls or with_user[:1] == with_calls[-1:] else with_calls
        tags = shared or marks.TAG.findall(self._trail)[-1:]
        if not tags:
            pieces = marks.pieces(self._trail)
            return (
                pieces[0] if len(pieces) == 1 and len(pieces[0]) > 2 and pieces[0] in self._epilogue else ""
            )
        inner = _before(self._body(self._calling), sample.VALUES[0]) + _between(
            self._reasoned, REASONING, TEXT
        )
        return next((tag for tag in tags if tag not in inner), tags[0])

    def _find_text(self) -> tuple[Block, str]:
        """The marks around the text, and what else comes before the end of the turn."""
        closing = whole = self._trail.partition(self._end)[0] if self._end else ""
        if marks.TAG.search(shared := marks.common_start(whole, self._mixed.partition(TEXT)[2])):
            closing = shared
        opening = _before(self._body(self._plain), TEXT)
        return Block(opening, closing if marks.TAG.search(closing) else ""), whole.removeprefix(closing)

    def _split_end(self, turn: str) -> tuple[str, str]:
        """A turn that ends in calls, and the mark that ends it, if that is not the text's."""
        last = max(turn.rfind(word) for word in (*NAMES, *sample.KEYS))
        head, trail = turn[:last], turn[last:]
        if not self._end:
            return turn, ""
        epilogue = marks.common_end(trail, self._epilogue)
        if marks.TAG.search(epilogue) and epilogue.count(self._end) < self._epilogue.count(self._end):
            return head + trail.removesuffix(epilogue), ""
        if self._end in trail:
            return head + trail.partition(self._end)[0].removesuffix(self._before_end), ""
        tags = [*marks.TAG.finditer(trail)]
        if tags and not tags[-1][0].startswith(("</", "[/")):
            return head + trail[: tags[-1].start()], tags[-1][0]
        return turn, ""

    def _calls_in(self, message: Message) -> str:
        """What the model writes for the message's calls: after its text, if it has one."""
        turn = self._split_end(self._turn(message))[0]
        if message["content"]:
            return marks.without_start(turn.partition(TEXT)[2], self._text.closing)
        body = self._body(turn)
        if self._joint and self._text.opening.strip():
            body = marks.without_start(body, self._text.opening + self._joint)
        return marks.without_start(body, self._text.opening + self._text.closing)


def _through_first_tag(gap: str) -> str:
    tag = marks.TAG.search(gap)
    rest = gap[tag.end() :] if tag else ""
    return gap.removesuffix(rest.lstrip())
