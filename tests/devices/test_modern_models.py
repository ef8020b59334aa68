"""Today's architectures, split over two workers, against transformers' logits."""

import json

import numpy as np
import pytest
from support.corpus import MODERN, needs_modern

import framework

CASES = json.loads((MODERN / "models.json").read_text()) if MODERN.is_dir() else [None]


@needs_modern
@pytest.mark.parametrize("case", CASES, ids=lambda case: case and case["file"])
def test_case(case, shared_workers):
    with framework.load(MODERN / case["file"], rpc=shared_workers, context_length=1024, threads=1) as model:
        assert {"RPC0", "RPC1"} <= set(model.runner.engine.devices.values())
        found = model.logits(case["tokens"], all_positions=True)
    expected = np.load(MODERN / case["logits"]).astype(np.float32)
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.mean(errors <= case["tolerance"]) >= 0.9
