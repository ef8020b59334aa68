"""The interactive modes of `framework run`: one text, which the model and the user write in turns."""

import sys
from typing import TYPE_CHECKING, Any

import attrs

from framework.cli.generating import Tally
from framework.cli.keyboard import plain_lines, read_turn
from framework.cli.terminal import coloured, note, write
from framework.generation.scoring import continuation_ids

if TYPE_CHECKING:
    from framework.api.model import Model

_INSTRUCTION = "\n\n### Instruction:\n\n"
_RESPONSE = "\n\n### Response:\n\n"


@attrs.frozen(kw_only=True)
class Rules:
    reverse_prompts: tuple[str, ...]
    instruct: bool
    user_first: bool
    turn_tokens: float  # the most that the model writes at a time
    in_prefix: str
    in_suffix: str
    colour: bool


class Dialogue:
    def __init__(self, model: "Model", rules: Rules, settings: dict[str, Any], tally: Tally) -> None:
        self._session = model.session()
        self._rules = rules
        self._settings = {**settings, "stop": (), "overflow": "shift"}
        self._tally = tally
        self._read_line = plain_lines()
        self._decoder = model.tokenizer.decoder()
        self._ends = rules.reverse_prompts + ((_INSTRUCTION.lstrip(),) if rules.instruct else ())
        self._tokens: list[int] = []
        self._tail = ""  # as much of the text's end as a reverse prompt can match

    def run(self, prompt: str, ids: list[int]) -> None:
        """Until the input ends."""
        self._tokens = list(ids)
        self._remember(prompt)
        write(prompt, "yellow" if self._rules.colour else None)
        if not self._rules.user_first:
            self._model_turn()
        while self._user_turn():
            self._model_turn()

    def _user_turn(self) -> bool:
        rules = self._rules
        write(("\n> " if rules.instruct else "") + rules.in_prefix)
        try:
            with coloured("green" if rules.colour else None):
                typed = read_turn(self._read_line)
        except EOFError:
            return False
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            write(typed + "\n")  # no terminal has echoed it there
        if not typed:
            self._tail = ""  # an empty line hands the turn back, and adds nothing
        elif rules.instruct:
            opening = "" if self._tail.endswith(_INSTRUCTION.lstrip()) else _INSTRUCTION
            self._add(opening + rules.in_prefix + typed + rules.in_suffix + _RESPONSE)
        else:
            self._add(rules.in_prefix + typed + "\n" + rules.in_suffix)
            write(rules.in_suffix)
        return True

    def _model_turn(self) -> None:
        left = self._rules.turn_tokens
        try:
            while left > 0 and self._tokens and not self._tail.endswith(self._ends):
                before = len(self._tokens)
                ended = self._generate(left)
                left -= len(self._tokens) - before + ended
                if not ended or self._rules.instruct:
                    break
                stand_in = "\n" + "".join(self._rules.reverse_prompts[:1])
                self._add(stand_in)
                write(stand_in)
        except KeyboardInterrupt:
            write("\n")

    def _generate(self, most: float) -> bool:
        """Writes until a reverse prompt or a limit, and says whether the model ended the text."""
        settings = {
            **self._settings,
            "seed": self._tally.next_seed(),
            "max_tokens": int(min(most, 2**31 - 1)),
        }
        ended = False
        with self._tally.counting(self._session.stream(self._tokens, **settings)) as stream:
            for chunk in stream:
                self._tokens += chunk.tokens
                # One decoder for all turns, as -n may end one within a character.
                text = "".join(map(self._decoder.push, chunk.tokens))
                self._remember(text)
                write(text)
                if self._tail.endswith(self._ends):
                    return False
                ended = chunk.finish_reason == "stop"
        return ended

    def _add(self, text: str) -> None:
        ids = continuation_ids(self._session.runner, self._tokens, text)
        if len(ids) >= self._session.context_length:
            note(f"[that is {len(ids)} tokens, more than the context holds: the model sees only its end]")
        self._tokens += ids
        self._decoder.flush()
        self._remember(text)

    def _remember(self, text: str) -> None:
        self._tail = (self._tail + text)[-max(map(len, self._ends), default=1) :]
