"""Chooses one text's guesses: each is made only if its chance is worth what it costs."""

import logging
import time
from collections.abc import Callable
from typing import Protocol

from framework.errors import CancelledError, Error, OutOfMemoryError
from framework.formats.codecs import Floats
from framework.generation.context import Context
from framework.generation.hints import Guide
from framework.generation.jobs import NO_GUESSES, Guesses, Offer
from framework.generation.speculation.drafts import Draft, Drafter
from framework.generation.speculation.logits import DraftLogits
from framework.generation.speculation.lookup import Lookup
from framework.generation.speculation.odds import Odds
from framework.generation.speculation.prices import Choice, Prices
from framework.runtime.engine import Engine

_PROBING = 0.01  # the share of the time that a draft which does not pay may take
_PROBE_ROUNDS = 4  # at least, since it may first have to read the text

logger = logging.getLogger(__name__)


class Imitator(Protocol):
    def imitate(self, logits: Floats, guesses: list[int]) -> tuple[int, int, float]:
        """The token that would be chosen after these guesses, the runner-up, and the first one's lead."""


class Speculator:
    """`find_draft` is given how many tokens the text may still get, or 0 if it must take no time."""

    def __init__(
        self,
        lookup: Lookup,
        make_logits: Callable[[Engine], DraftLogits],
        sampler: Imitator,
        constraint: Guide | None,
        find_draft: Callable[[float], Draft | None] | None,
        should_stop: Callable[[], bool],
    ) -> None:
        self._make_logits = make_logits
        self._sampler = sampler
        self._constraint = constraint
        self._find_draft = find_draft
        self._should_stop = should_stop
        self._lookup = lookup
        # A forced text's last token may join with what follows it.
        self._forced_inner, self._forced_last = Odds(0.9), Odds(0.7)
        self._following: tuple[Draft, Drafter, DraftLogits] | None = None
        self._scored: list[list[tuple[int, Odds]]] = []  # for each next position, while the first was right
        self._tokens = self._passes = 1.0  # in a usual round
        self._draft_gain = 0.5  # of a usual round with the draft
        self._drafting = 0.0  # the passes that this round has spent on it
        self._forgone = 1.0  # the passes that it could have saved by now, had it read its backlog
        self._is_probing = False
        self._look_for_draft(0)

    @property
    def n_states(self) -> int:
        return self._following[1].n_states if self._following else 0

    def take_states(self, position: int, states: Floats) -> None:
        if self._following:
            self._following[1].take_states(position, states)

    def observe(self, token: int) -> bool:
        """Whether `guess` is worth asking."""
        is_hopeful = self._lookup.observe(token)
        if self._scored:
            guesses = self._scored.pop(0)
            for guess, odds in guesses:
                odds.record(guess == token)
            if guesses[0][0] != token:
                self._scored = []
        if is_hopeful or self._following or self._find_draft or self._constraint:
            return True
        self._learn_rate(1, 1)
        return False

    def close(self) -> None:
        if self._following:
            self._following[1].close()
        self._following = self._find_draft = None

    def guess(self, context: Context, tokens: list[int], offer: Offer, most: int, n_left: float) -> Guesses:
        if self._find_draft:
            self._look_for_draft(n_left if offer.n_texts == 1 else 0)
        prices, self._drafting, self._scored = Prices(offer, self._tokens / self._passes), 0, []
        choice = prices.choose(*self._lookup.guesses(most))
        if self._constraint and (forced := self._constraint.forced()):
            choice = _better(choice, self._forced(forced, prices, most))
        if self._following and (choice.gain < self._draft_gain or not choice.n_rows):
            choice = _better(choice, self._try_draft(context, tokens, prices, most, n_left))
        self._learn_rate(1 + choice.expected, 1 + self._drafting + prices.costs.of_guesses(1, choice.n_rows))
        return choice.guesses

    def _learn_rate(self, tokens: float, passes: float) -> None:
        self._tokens += 0.1 * (tokens - self._tokens)
        self._passes += 0.1 * (passes - self._passes)

    def _look_for_draft(self, n_left: float) -> None:
        if self._find_draft and (draft := self._find_draft(n_left)):
            self._find_draft = None
            if not draft.is_broken:
                logits = self._make_logits(draft.engine)
                self._following = draft, draft.follow(draft, self._should_stop), logits

    def _forced(self, tokens: list[int], prices: Prices, most: int) -> Choice:
        odds = [*[self._forced_inner] * (len(tokens) - 1), self._forced_last][:most]
        self._scored = [[pair] for pair in zip(tokens, odds, strict=False)]
        return prices.choose(*self._with_lookup(tokens[:most], [each.chance for each in odds], most))

    def _with_lookup(
        self, tokens: list[int], chances: list[float], most: int
    ) -> tuple[list[int], list[float]]:
        """Goes on by lookup, if that agrees so far."""
        found, own = self._lookup.guesses(most)
        return (found, chances + own[len(tokens) :]) if found[: len(tokens)] == tokens else (tokens, chances)

    def _try_draft(
        self, context: Context, tokens: list[int], prices: Prices, most: int, n_left: float
    ) -> Choice:
        assert self._following
        draft, drafter, _ = self._following
        try:
            draft.engine.require_open()
            if not self._may_draft(draft, drafter.backlog(tokens) * draft.cost, prices, n_left):
                return Choice(NO_GUESSES)
            self._draft_chain(context, tokens, prices, min(most, drafter.most_guesses))
        except (CancelledError, OutOfMemoryError):  # guesses are not worth anyone's memory
            return Choice(NO_GUESSES)
        except Error as error:
            if not draft.is_optional:
                raise type(error)(f"draft: {error}") from None
            logger.info("the model's own draft has failed, and is no longer used: %s", error)
            draft.is_broken, self._following = True, None
            return Choice(NO_GUESSES)
        finally:
            drafter.end()
        guesses = [token for (token, _), *_ in self._scored]
        chances = [odds.chance for (_, odds), *_ in self._scored]
        runners_up = [(token, odds.chance) for *_, (token, odds) in self._scored if context.engine.is_exact]
        choice = prices.choose(*self._with_lookup(guesses, chances, most), runners_up)
        if self._is_probing:
            draft.allowance -= prices.costs.of_guesses(1, choice.n_rows)
        self._draft_gain += 0.1 * (choice.gain - prices.of_passes(self._drafting) - self._draft_gain)
        return choice

    def _may_draft(self, draft: Draft, backlog: float, prices: Prices, n_left: float) -> bool:
        """`backlog` is in passes. It is read once waiting has cost as much, if the rest may repay it."""
        gain = draft.odds.chance - prices.of_passes(draft.cost) - prices.of_guesses(1)
        if gain > 0:
            self._forgone += gain
            self._is_probing = False
            return backlog <= min(self._forgone, gain * n_left)
        draft.allowance += _PROBING / prices.of_passes(1)
        # One round would teach too little for what the backlog costs.
        needed = backlog + draft.cost if self._is_probing else 2 * backlog + _PROBE_ROUNDS * draft.cost
        self._is_probing = draft.allowance >= needed
        if self._is_probing:
            draft.allowance -= backlog + draft.cost
        return self._is_probing

    def _draft_chain(self, context: Context, tokens: list[int], prices: Prices, most: int) -> None:
        """Fills `_scored`. It stops where the draft has grown too unsure for another guess to pay."""
        assert self._following
        draft, drafter, logits = self._following
        guesses: list[int] = []
        all_right, self._scored, is_usual = 1.0, [], drafter.backlog(tokens) < 1
        while True:
            start = time.perf_counter()
            if guesses:
                drafter.advance(guesses[-1], logits.to_fill())
            else:
                drafter.begin(context, tokens, logits.to_fill())
            token, runner_up, lead = self._sampler.imitate(logits.whole, guesses)
            if guesses or is_usual:
                draft.cost = prices.costs.revised(draft.cost, time.perf_counter() - start)
            self._drafting += draft.cost
            if token < 0:
                draft.odds.record(False)
                break
            odds = draft.by_lead[lead]
            self._scored.append([(token, odds), (token, draft.odds), (runner_up, draft.runner_up[lead])])
            guesses.append(token)
            all_right *= odds.chance
            count = len(guesses)
            if count == most or all_right * draft.odds.chance <= (
                prices.of_passes(draft.cost) + prices.of_guesses(count + 1) - prices.of_guesses(count)
            ):
                break


def _better(a: Choice, b: Choice) -> Choice:
    return b if b.gain > a.gain else a
