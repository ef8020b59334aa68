"""For tests of generation."""

import contextlib

import pytest

from framework.generation.costs import PassCosts
from framework.generation.speculation.prices import Prices

GREEDY = {"temperature": 0, "ignore_eos": True, "max_tokens": 12}
MEASURING = dict(vars(PassCosts))  # before the suite steadies it


def record_passes(model):
    """A list that gains, for each forward pass, the number of tokens that each sequence fed.

    From then on the model guesses only where a call names a draft, so that the counts are the text's own.
    """
    engine, passes = model.runner.engine, []
    model.runner.drafts.guesses_with = lambda asked: asked not in ("auto", None)
    step = engine.step

    def recording(feeds, *arguments):
        passes.append([len(tokens) for _, tokens, _ in feeds])
        return step(feeds, *arguments)

    engine.step = recording
    return passes


@contextlib.contextmanager
def guessing_for_free():
    """Otherwise a draft that is as large as its model, or seldom right, is soon left out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Prices, "of_passes", lambda *_: 0)
        yield


def evaluated(passes):
    """How many tokens were fed since the last call."""
    total = sum(map(sum, passes))
    passes.clear()
    return total


def writing(ids):
    """Options that make any model write these tokens, and then the one with id 0."""
    remaining = iter(ids)

    def force(logits, _):
        logits[next(remaining, 0)] = 1e4

    return {"samplers": [force], "temperature": 0}
