"""Small configs of the families with shared caches, sinks or latents, and ways to check their files."""

import torch
from safetensors.torch import load_file, save_file

import framework
from framework.testing import small_config
from support.corpus import relative_error
from support.ggufs import rewrite_gguf
from support.models import random_checkpoint, random_ids, reference_logits

IDS = random_ids(50)
GEMMA4 = small_config(
    "gemma4_text",
    vocab_size=257,  # llama.cpp's converter cuts the embeddings to the tokenizer's size
    num_hidden_layers=3,
    layer_types=["sliding_attention", "sliding_attention", "full_attention"],
    head_dim=32,
    global_head_dim=64,
    sliding_window=24,
    hidden_size_per_layer_input=0,
    final_logit_softcapping=4.0,
)
GEMMA4_SMALL = GEMMA4 | {
    "num_hidden_layers": 5,
    "layer_types": [*GEMMA4["layer_types"], "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": 257,
}
GEMMA4_EXPERTS = GEMMA4 | {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 7,
    "top_k_experts": 3,
    "moe_intermediate_size": 96,
}
GPT_OSS = small_config("gpt_oss", head_dim=32, num_local_experts=7, num_experts_per_tok=3, sliding_window=24)
SIGMOID_EXPERTS = {
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 96,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 96,
}
DEEPSEEK3 = small_config("deepseek_v3", **LATENT, **SIGMOID_EXPERTS)
GLM4_MOE = small_config("glm4_moe", head_dim=64, attention_bias=True, **SIGMOID_EXPERTS)


def random_gemma4(folder, config):
    model = random_checkpoint(folder, config)
    with torch.no_grad():
        for layer in model.get_decoder().layers:
            layer.layer_scalar.uniform_(0.5, 1.5)
            layer.self_attn.q_norm.weight /= 6  # nothing else scales the scores
    model.save_pretrained(folder)
    return model


def distance(path, reference, **options):
    with framework.load(path, cache_type="f32", threads=1, **options) as model:
        return relative_error(model.logits(IDS, all_positions=True), reference_logits(reference, IDS))


def edit_tensors(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def as_gguf(folder, change, settings=()):
    """Converts a checkpoint, and rewrites the file."""
    return rewrite_gguf(
        framework.convert(folder, folder / "plain.gguf"), folder / "edited.gguf", change, settings
    )
