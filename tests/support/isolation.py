"""One sequence's NaN against the others, for any engine that attends with ggml's operations."""

import numpy as np
import torch

from support.corpus import relative_error
from support.models import random_checkpoint, random_ids

POISON = 299  # the token whose embedding is NaN; `random_ids` never gives it


def poisoned_checkpoint(folder, config, write=random_checkpoint):
    model = write(folder, config | {"tie_word_embeddings": False})
    with torch.no_grad():
        model.get_input_embeddings().weight[POISON] = np.nan
    model.save_pretrained(folder)
    return folder


def expect_isolation(engine, reference, tolerance, n_turns=30):
    """Sound sequences share passes with poisoned ones, branch off them, and take over their pages."""
    rng, texts, poisoned = np.random.default_rng(0), {}, []

    def spoil(sequence):
        poisoned.append(sequence)
        return sequence, [POISON] * int(rng.choice([1, 3, 70])), 1

    for turn in range(n_turns):
        feeds = []
        if turn % 5 == 0:
            for sequence in *poisoned, *list(texts)[:-1]:
                engine.release(sequence)
            texts, poisoned[:] = dict(list(texts.items())[-1:] if turn % 10 else []), []
        if turn % 5 in (0, 3):
            texts[engine.create()] = []
        elif turn % 5 == 1:
            feeds.append(spoil(engine.create()))
        else:
            # The copy writes to the page that the two share.
            source = int(rng.choice(list(texts)))
            engine.step([spoil(engine.copy(source))])
            if turn % 5 == 4 and not engine.forgets:
                texts[heir := engine.copy(poisoned[-1])] = list(texts[source])
                engine.trim(heir, len(texts[heir]))
        count = int(
            rng.choice([1, 1, 3, 70])
        )  # ggml's CPU skips hidden cells for few tokens, but not for many
        sound = list(texts)[-int(rng.integers(1, 4)) :]
        sound += [each for each in texts if not texts[each] and each not in sound]
        fed = [(each, random_ids(count, turn + each), 1) for each in sound]
        rows = engine.step([*fed, *feeds])
        assert np.isnan(rows[len(fed) :]).all()
        for (sequence, tokens, _), found in zip(fed, rows, strict=False):
            texts[sequence] += tokens
            expected = reference.step([(fresh := reference.create(), texts[sequence], 1)])[0]
            reference.release(fresh)
            assert relative_error(found, expected) < tolerance, turn
