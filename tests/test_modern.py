"""Random models of today's architectures, from llama.cpp's converter, against transformers' logits."""

import pytest
from support.corpus import MODERN, check_modern_case, modern_cases

import framework
from framework.runtime.start import kernel_sets


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("case", modern_cases())
def test_case(case, kernels):
    with framework.load(MODERN / case["file"], kernels=kernels, context_length=1024) as model:
        check_modern_case(model, case)
