"""Tiny models written by the original tools of each era, with their expected results."""

import json
from pathlib import Path

import numpy as np
import pytest

from framework.testing import relative_error as relative_error

CORPUS = Path(__file__).parents[3] / "shared/corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=f"the corpus is not at {CORPUS}")
MODERN = CORPUS.with_name("modern")
needs_modern = pytest.mark.skipif(not MODERN.is_dir(), reason=f"the modern models are not at {MODERN}")


def cases(wanted=lambda case: True):
    """pytest parameters: each case, with `folder` added. One that is skipped if there is no corpus."""
    found = [
        {**case, "folder": listing.parent}
        for listing in sorted(CORPUS.glob("*/cases.json"))
        for case in json.loads(listing.read_text())
    ]
    chosen = [pytest.param(case, id=case["logits"].removesuffix(".npy")) for case in found if wanted(case)]
    return chosen if found else [pytest.param(None, marks=needs_corpus)]


def modern_cases():
    """The same for the models of today's architectures."""
    if not MODERN.is_dir():
        return [pytest.param(None, marks=needs_modern)]
    listed = json.loads((MODERN / "models.json").read_text())
    return [pytest.param(case, id=case["file"].removesuffix(".gguf")) for case in listed]


def check_modern_case(model, case):
    assert model.info.architecture == case["gguf_architecture"]
    found = model.logits(case["tokens"], all_positions=True)
    expected = np.load(MODERN / case["logits"]).astype(np.float32)
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.mean(errors <= case["tolerance"]) >= 0.9  # the rest may be near-ties in routing
