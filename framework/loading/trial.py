"""Settles a setting that nothing in a file reveals, by running the model each way."""

import logging
import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from framework.formats.codecs import Floats
from framework.loading.finding import FORMAT, read_again
from framework.loading.identify import Identified, blaming_plugin
from framework.loading.info import DroppedReading
from framework.loading.options import ReadOptions
from framework.text.choosing import build_tokenizer

# In nats a token. A wrong graph costs several; rounding costs hundredths.
_CLEAR_MARGIN = 0.5

# Runs a model on texts, and gives the logits at every position of each.
Evaluate = Callable[[Identified, Sequence[Sequence[int]]], Sequence[Floats]]

logger = logging.getLogger(__name__)


def settle(found: Identified, options: ReadOptions, evaluate: Evaluate) -> Identified:
    """`found`, with the value that best predicts the first text on which one is clearly ahead."""
    trial, checkpoint = found.checkpoint.trial, found.checkpoint
    if trial is None:
        return found
    if (vocabulary := checkpoint.read_vocabulary(checkpoint.values)) is None:
        return (
            read_again(found, attrs.evolve(options, format=found.reading.format))
            if trial.key == FORMAT
            else found
        )
    logger.info("the file does not state %s, so the model is run with each value", trial.key)
    tokenizer = build_tokenizer(vocabulary)
    texts = [ids for ids in map(tokenizer.encode, trial.texts) if len(ids) > 1]
    key = checkpoint.full_key(trial.key)
    if trial.key == FORMAT:
        variants = [read_again(found, attrs.evolve(options, format=value)) for value in trial.values]
    else:
        variants = [_with_value(found, key, value) for value in trial.values]
    losses = [list(map(_loss, evaluate(each, [ids[:-1] for ids in texts]), texts)) for each in variants]
    for on_text in zip(*losses, strict=True):
        (least, best), *others = sorted((loss, index) for index, loss in enumerate(on_text))
        # A model that does no better than chance says nothing about its graph.
        if least + _CLEAR_MARGIN < min(others[0][0], math.log(len(vocabulary))):
            grounds = f"the model was run with each value, and this predicts text best (loss {least:.2f})"
            dropped = [
                DroppedReading(
                    found.reading.architecture.name,
                    variants[index].reading.format,
                    f"{key} = {trial.values[index]} predicts text worse (loss {loss:.2f})",
                )
                for loss, index in others
            ]
            settled = _on_grounds(variants[best], key, grounds)
            return attrs.evolve(settled, dropped=(*found.dropped, *dropped))
    advice = f"give format={trial.values[-1]!r}" if trial.key == FORMAT else "override it"
    logger.warning("running the model did not settle %s; if the text is nonsense, %s", key, advice)
    guessed = checkpoint.values[key]
    guess = (
        variants[trial.values.index(guessed)] if guessed in trial.values else _with_value(found, key, guessed)
    )
    return _on_grounds(guess, key, "a guess: running the model did not settle it")


def _with_value(found: Identified, key: str, value: object) -> Identified:
    checkpoint = attrs.evolve(found.checkpoint.stating({key: value}), trial=None)
    with blaming_plugin(found.plugin):
        blueprint = found.reading.architecture.describe(checkpoint)
    return attrs.evolve(found, checkpoint=checkpoint, blueprint=blueprint)


def _on_grounds(found: Identified, key: str, grounds: str) -> Identified:
    assumed = {each: grounds if each == key else why for each, why in found.checkpoint.assumed.items()}
    return attrs.evolve(found, checkpoint=attrs.evolve(found.checkpoint, assumed=assumed))


def _loss(logits: Floats, ids: Sequence[int]) -> float:
    """The mean negative log-probability of each token after the first."""
    if not np.isfinite(logits).all():
        return math.inf
    chosen = logits[np.arange(len(logits)), ids[1:]]
    return float(np.mean(np.logaddexp.reduce(logits, axis=1, dtype=np.float64) - chosen))
