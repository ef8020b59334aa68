"""Hugging Face checkpoints of GPT-J, MPT and StarCoder, against transformers."""

import json

import pytest
from support.corpus import relative_error
from support.models import random_checkpoint, random_ids, reference_logits
from support.old_files import TINY

import framework
from framework.runtime.start import kernel_sets

IDS = random_ids(40)


def assert_matches(folder, reference, family):
    expected = reference_logits(reference, IDS)[-1]
    for kernels in kernel_sets()[0], "ggml":
        with framework.load(folder, kernels=kernels, cache_type="f32", batch_size=16) as model:
            assert model.info.architecture == family
            assert relative_error(model.logits(IDS), expected) < 2e-3


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gptj", {}),
        ("gptj", {"rotary_dim": 16, "n_inner": 96, "activation_function": "relu"}),
        ("mpt", {}),
        ("mpt", {"hidden_size": 96, "num_attention_heads": 6}),
        ("mpt", {"attn_config": {"clip_qkv": 1.0, "softmax_scale": 0.5}}),
        ("starcoder", {}),
        ("starcoder", {"multi_query": False, "tie_word_embeddings": False}),
    ],
)
def test_checkpoint(tmp_path, family, changes):
    assert_matches(tmp_path, random_checkpoint(tmp_path, TINY[family] | changes), family)


def change_config(folder, changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


def test_mpt_variants(tmp_path):
    """transformers has none of these, so they are grafted onto its model."""
    import torch
    from safetensors.torch import save_file

    model = random_checkpoint(tmp_path, TINY["mpt"] | {"max_seq_len": 64})
    body = model.transformer

    def normalise(attention):
        def hook(_, __, qkv):
            q, k, v = qkv.chunk(3, -1)
            return torch.cat([attention.q_ln(q), attention.k_ln(k), v], -1)

        attention.q_ln, attention.k_ln = torch.nn.LayerNorm(64), torch.nn.LayerNorm(64)
        attention.Wqkv.register_forward_hook(hook)

    for block in body.blocks:
        normalise(block.attn)
    for layer in body.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.LayerNorm):
            layer.bias = torch.nn.Parameter(0.2 * torch.randn(len(layer.weight)))
    body.wpe = torch.nn.Embedding(64, 64)
    body.wte.register_forward_hook(lambda _, __, x: x + body.wpe.weight[: x.shape[1]])
    body.build_mpt_alibi_tensor = lambda *_, **__: None
    save_file(dict(model.named_parameters()), tmp_path / "model.safetensors")
    change_config(tmp_path, {"no_bias": False, "attn_config": {"alibi": False, "qk_ln": True}})
    assert_matches(tmp_path, model, "mpt")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"attn_config": {"prefix_lm": True}}, "attn_config.prefix_lm"),
        ({"norm_type": "rmsnorm"}, "norm_type"),
        ({"logit_scale": "inv_sqrt_d_model"}, "logit_scale"),
    ],
)
def test_other_mpt_variants_are_refused_by_name(tmp_path, changes, named):
    random_checkpoint(tmp_path, TINY["mpt"])
    change_config(tmp_path, changes)
    with pytest.raises(framework.UnsupportedError, match=named):
        framework.sniff(tmp_path)
