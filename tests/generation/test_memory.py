"""Memory follows the work: it grows to fit a prompt, stays flat over a text, and comes back on closing."""

import mmap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.models import SMOLLM2, random_ids

import framework
from framework.generation import scoring

STATM = Path("/proc/self/statm")


@pytest.mark.skipif(not STATM.exists(), reason="resident memory is read from /proc")
def test_closing_a_model_frees_it_while_its_objects_live_on():
    def resident():
        return int(STATM.read_text().split()[1]) * mmap.PAGESIZE

    model = framework.load(SMOLLM2)
    session = model.session()
    stream = session.stream("Once upon a time")
    next(stream)
    before = resident()
    model.close()
    assert before - resident() > 0.9 * model.info.weight_bytes
    with pytest.raises(framework.EngineError, match="closed"):
        next(stream)


def test_a_long_prompt_in_one_pass_equals_many_small_ones(folders):
    def logits(folder, batch_size):
        with framework.load(folder, context_length=5000, batch_size=batch_size) as model:
            return model.logits(random_ids(5000))

    for folder in folders["rotary"], folders["recurrent"]:
        np.testing.assert_allclose(logits(folder, 5000), logits(folder, 100), atol=1e-3)


def test_perplexity_takes_no_more_memory_for_a_longer_text(tiny, monkeypatch):
    def peak(repeats):
        text = "The river ran past the mill. " * repeats
        tracemalloc.start()
        try:
            tiny.perplexity(text, context_length=128)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(scoring, "_PIECE", 1024)
    peak(10)  # builds the tokenizer's tables
    assert peak(1000) < 1.25 * peak(100)
