"""Today's architectures, split over two workers, against transformers' logits."""

import pytest
from support.corpus import MODERN, check_modern_case, modern_cases

import framework


@pytest.mark.parametrize("case", modern_cases())
def test_case(case, shared_workers):
    with framework.load(MODERN / case["file"], rpc=shared_workers, context_length=1024, threads=1) as model:
        assert {"RPC0", "RPC1"} <= set(model.runner.engine.devices.values())
        check_modern_case(model, case)
