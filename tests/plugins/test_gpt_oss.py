"""gpt-oss against transformers, with plain experts and with MXFP4."""

import numpy as np
import pytest
import torch
from support.adapters import random_adapter
from support.corpus import relative_error
from support.families import GPT_OSS, IDS, as_gguf, distance, edit_tensors
from support.models import YARN, edit_config, random_checkpoint, reference_logits

import framework
from framework.runtime.start import kernel_sets
from framework.testing import Conformance

VARIANTS = {
    "the published rope": {"max_position_embeddings": 131072},
    "a low limit": {"swiglu_limit": 0.5, "swiglu_alpha": 1.0},
    "odd sizes": {"hidden_size": 52, "intermediate_size": 300, "head_dim": 10, "attention_bias": False},
    "its own windows": {"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 3},
}


class TestGptOss(Conformance):
    config = GPT_OSS | {"rope_parameters": dict(YARN)}  # llama.cpp always truncates YaRN's range


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    reference = random_checkpoint(tmp_path, GPT_OSS | VARIANTS[variant])
    assert distance(tmp_path, reference) < 1e-4
    assert distance(framework.convert(tmp_path, tmp_path / "out.gguf"), reference) < 1e-4


def test_the_first_files_do_not_say_that_the_rope_is_not_truncated(tmp_path):
    reference = random_checkpoint(tmp_path, GPT_OSS | VARIANTS["the published rope"])
    unstated = [
        "rope.scaling.yarn_truncate",
        "attention.sliding_window_pattern",
        "swiglu_limit",
        "swiglu_alpha",
    ]
    path = as_gguf(tmp_path, dict, dict.fromkeys(unstated))
    assert distance(path, reference) < 1e-4 < distance(path, reference, overrides={unstated[0]: True})


def test_sinks_far_above_and_below_the_scores(tmp_path):
    reference = random_checkpoint(tmp_path, GPT_OSS)
    reference.model.layers[0].self_attn.sinks.data = torch.tensor([200.0, -200.0, 5.0, 0.0])
    reference.save_pretrained(tmp_path)
    for kernels in kernel_sets():
        assert distance(tmp_path, reference, kernels=kernels) < 1e-4


def test_an_mxfp4_checkpoint_keeps_its_blocks(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def pack(tensors):
        for name in [name for name in tensors if name.endswith("_proj")]:
            count, width, height = tensors.pop(name).shape
            blocks = torch.randint(256, (count, height, width // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            reference.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales).float()
        return tensors

    reference = random_checkpoint(tmp_path, GPT_OSS)
    edit_tensors(tmp_path, pack)
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4"})
    converted, expected = framework.convert(tmp_path, tmp_path / "out.gguf"), reference_logits(reference, IDS)
    for path, kernels in [(tmp_path, None), *((converted, each) for each in kernel_sets())]:
        with framework.load(path, kernels=kernels, threads=1) as model:
            assert model.info.tensor_types["mxfp4"] == 6
            # Inputs are rounded to 8 bits, which may send a few tokens to other experts.
            assert np.median([*map(relative_error, model.logits(IDS, all_positions=True), expected)]) < 0.03


def test_an_adapter_on_every_linear_layer_and_expert(tmp_path):
    adapted = random_adapter(
        tmp_path / "lora",
        random_checkpoint(tmp_path, GPT_OSS),
        target_parameters=["experts.gate_up_proj", "experts.down_proj"],
    )
    assert distance(tmp_path, adapted, lora=tmp_path / "lora") < 1e-4
