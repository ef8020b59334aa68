"""Random models of today's architectures, from llama.cpp's converter, against transformers' logits."""

import json

import numpy as np
import pytest
from support.corpus import MODERN, needs_modern

import framework
from framework.runtime.start import kernel_sets


def cases():
    """Those that the installed plugins are for."""
    if not MODERN.is_dir():
        return [pytest.param(None, marks=needs_modern)]
    implemented = {
        (name, model_type)
        for each in framework.architectures().values()
        for name in each.gguf_names
        for translation in each.huggingface
        for model_type in (*translation.model_types, *translation.multimodal)
    }
    return [
        pytest.param(case, id=case["file"].removesuffix(".gguf"))
        for case in json.loads((MODERN / "models.json").read_text())
        if (case["gguf_architecture"], case["model_type"]) in implemented
    ]


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("case", cases())
def test_case(case, kernels):
    with framework.load(MODERN / case["file"], kernels=kernels, context_length=1024) as model:
        assert model.info.architecture == case["gguf_architecture"]
        found = model.logits(case["tokens"], all_positions=True)
    expected = np.load(MODERN / case["logits"]).astype(np.float32)
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.mean(errors <= case["tolerance"]) >= 0.9  # the rest may be near-ties in routing
