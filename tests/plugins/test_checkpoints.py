"""The variants of LLaMA, GPT-2 and NeoX checkpoints, on small random models against transformers."""

import gguf
import pytest
import torch
from safetensors.torch import save_file
from support.corpus import relative_error
from support.models import TINY_LLAMA, edit_config, random_checkpoint, random_ids, reference_logits

import framework

GPT2 = {"model_type": "gpt2", "vocab_size": 301, "n_embd": 60, "n_head": 3, "n_layer": 2, "n_positions": 128}
NEOX = {**TINY_LLAMA, "model_type": "gpt_neox", "hidden_size": 96, "num_key_value_heads": None}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def roped(base=TINY_LLAMA, **parameters):
    return {**base, "rope_parameters": {"rope_theta": 5000.0, **parameters}}


VARIANTS = {
    "llama": TINY_LLAMA,
    "tied": {**TINY_LLAMA, "tie_word_embeddings": True},
    "biases": {**TINY_LLAMA, "attention_bias": True, "mlp_bias": True},
    "own head size": {**TINY_LLAMA, "head_dim": 48, "intermediate_size": 77},
    "linear": roped(rope_type="linear", factor=4.0),
    "yarn": roped(**YARN),
    "yarn with its own numbers": roped(**YARN, attention_factor=1.3, beta_fast=16, beta_slow=2),
    "yarn with mscale": roped(**YARN, mscale=2.0, mscale_all_dim=0.5),
    "llama 3": roped(**LLAMA_3, original_max_position_embeddings=64),
    "mistral": {**TINY_LLAMA, "model_type": "mistral", "sliding_window": 16},
    "mistral without a window": {**TINY_LLAMA, "model_type": "mistral", "sliding_window": None},
    "gpt2": GPT2,
    "gpt2 untied": {**GPT2, "tie_word_embeddings": False, "n_inner": 50, "activation_function": "gelu"},
    "gpt2 with relu": {**GPT2, "activation_function": "relu"},
    "neox": NEOX,
    "neox sequential": {**NEOX, "use_parallel_residual": False, "rotary_pct": 1.0, "hidden_act": "gelu_fast"},
    "neox without attention biases": {**NEOX, "attention_bias": False, "tie_word_embeddings": True},
    "neox scaled": roped(NEOX, rope_type="linear", factor=2.0, partial_rotary_factor=0.5),
}


def distance(folder, reference, **options):
    ids = random_ids(100)
    with framework.load(folder, cache_type="f32", **options) as model:
        return relative_error(model.logits(ids), reference_logits(reference, ids)[-1])


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    reference = random_checkpoint(tmp_path, VARIANTS[variant])
    assert distance(tmp_path, reference) < 1e-4
    assert distance(tmp_path, reference, kernels="ggml") < 2e-3  # its GELU is a table of F16


def test_shards(tmp_path):
    reference = random_checkpoint(tmp_path, TINY_LLAMA, max_shard_size="200KB")
    shards = sorted(tmp_path.glob("*.safetensors"))
    assert len(shards) > 2
    assert distance(tmp_path, reference) < 1e-4
    assert distance(shards[0], reference) < 1e-4
    shards[1].unlink()
    with pytest.raises(framework.NotFoundError, match=shards[1].name):
        framework.load(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "name"), [(torch.float16, "f16"), (torch.bfloat16, "bf16"), (torch.float64, "f64")]
)
def test_weights_keep_their_precision(tmp_path, dtype, name):
    reference = random_checkpoint(tmp_path, GPT2).to(dtype)
    reference.save_pretrained(tmp_path)
    assert set(framework.sniff(tmp_path).tensor_types) == {name}
    assert distance(tmp_path, reference.float()) < (0.02 if name == "bf16" else 1e-4)


def test_a_router_gets_unrounded_inputs_from_bf16_weights(tmp_path):
    reference = random_checkpoint(tmp_path, {**TINY_LLAMA, "model_type": "mixtral"}).to(torch.bfloat16)
    reference.save_pretrained(tmp_path)
    exact = type(reference).from_pretrained(tmp_path, dtype=torch.float32)
    assert distance(tmp_path, exact) < 1e-4


def test_what_other_tools_add_to_a_checkpoint(tmp_path):
    reference = random_checkpoint(tmp_path, TINY_LLAMA)
    edit_config(tmp_path, layer_types=["full_attention"] * 2, hidden_size=128.0, head_dim=None)
    rope = "model.layers.0.self_attn.rotary_emb"
    buffers = {f"{rope}.{name}": torch.ones(16) for name in ("inv_freq", "cos_cached", "sin_cached")}
    save_file(reference.state_dict() | buffers, tmp_path / "model.safetensors")
    assert distance(tmp_path, reference) < 1e-4


@pytest.mark.parametrize("key", ["hidden_size", "rms_norm_eps"])
def test_a_number_too_large_for_a_float_is_named(tmp_path, key):
    random_checkpoint(tmp_path, TINY_LLAMA)
    edit_config(tmp_path, **{key: 10**400})
    with pytest.raises(framework.FormatError, match=key):
        framework.load(tmp_path)


def test_the_older_spelling_of_rope_scaling(tmp_path):
    reference = random_checkpoint(tmp_path, VARIANTS["linear"])
    edit_config(tmp_path, rope_parameters=None, rope_theta=5000, rope_scaling={"type": "linear", "factor": 4})
    assert distance(tmp_path, reference) < 1e-4


@pytest.mark.parametrize(
    ("base", "changes", "named"),
    [
        (TINY_LLAMA, {"rope_parameters": {"rope_type": "axial"}}, "axial"),
        (TINY_LLAMA, {"is_causal": False}, "is_causal"),
        (TINY_LLAMA, {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        (TINY_LLAMA, {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        (TINY_LLAMA, {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        (TINY_LLAMA, {"hidden_act": "gelu"}, "hidden_act"),
        (TINY_LLAMA, {"quantization_config": {"quant_method": "gptq"}}, "gptq"),
        (TINY_LLAMA, {"model_type": "jamba"}, "jamba"),
        (TINY_LLAMA, {"num_hidden_layers": 1}, r"blk\.1\."),
        (GPT2, {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        (NEOX, {"hidden_act": "mish"}, "mish"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, base, changes, named):
    random_checkpoint(tmp_path, base)
    edit_config(tmp_path, **changes)
    with pytest.raises(framework.UnsupportedError, match=named):
        framework.load(tmp_path)


@pytest.mark.parametrize(("version", "options"), [(2, {}), (3, {"format": "gguf-interleaved"})])
def test_an_early_neox_gguf_has_interleaved_heads(tmp_path, version, options):
    reference = random_checkpoint(tmp_path, NEOX)
    writer = gguf.GGUFWriter(path := tmp_path / "early.gguf", "gptneox")
    for key, value in framework.sniff(tmp_path).metadata.items():
        if key.startswith("gptneox."):
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPTNEOX, 2)
    for name, values in reference.state_dict().items():
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.write_bytes(b"GGUF" + bytes([version]) + path.read_bytes()[5:])
    assert distance(path, reference, **options) < 1e-4
