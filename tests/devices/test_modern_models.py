"""Today's architectures on devices, against transformers' logits."""

import pytest
from support.corpus import MODERN, check_modern_case, modern_cases
from support.devices import DEVICES, devices_of

import framework


@pytest.mark.parametrize("case", modern_cases())
def test_case(case, on_devices):
    with framework.load(MODERN / case["file"], context_length=1024, threads=1, **on_devices) as model:
        assert set(devices_of(model).values()) >= DEVICES
        check_modern_case(model, case)
