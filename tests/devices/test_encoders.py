"""An encoder on devices."""

import pytest
from support.corpus import relative_error
from support.encoders import CONFIGS
from support.models import random_checkpoint, random_ids

import framework


@pytest.mark.parametrize("family", CONFIGS)
def test_an_encoder_on_a_device_equals_one_here(on_devices, tmp_path, family):
    random_checkpoint(tmp_path, CONFIGS[family], auto_class="AutoModel")
    texts = [random_ids(length, seed) for seed, length in enumerate((5, 5, 70, 1))]
    with framework.load(tmp_path, device="cpu", threads=1) as local:
        expected = local.embed(texts)
    for layers in None, 2:
        with framework.load(tmp_path, **on_devices, gpu_layers=layers, threads=1) as split:
            # ggml's GELU, which Gemma has, looks its values up in an F16 table.
            assert relative_error(split.embed(texts), expected) < (2e-3 if family == "gemma" else 1e-4)


@pytest.mark.parametrize("family", CONFIGS)
def test_an_encoder_crosses_to_a_device_once(on_one_device, tmp_path, family):
    random_checkpoint(tmp_path, CONFIGS[family], auto_class="AutoModel")
    with framework.load(tmp_path, threads=1, **on_one_device) as model:
        model.embed([random_ids(20)])
        engine = model.runner.engine
        cost = engine.counts()
        assert cost.n_splits == 2
        assert cost.bytes_read == 20 * 4 * engine.width
        assert cost.bytes_sent <= 20 * (4 * engine.width + 400)  # with a mask for each head
