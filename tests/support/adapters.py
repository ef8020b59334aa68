"""Small models of each architecture, and random adapters for them, with peft as their reference."""

import copy
import struct
import warnings

import numpy as np
import pytest

from framework.testing import small_config
from support import families, hybrids
from support.models import QWEN_EXPERTS, QWEN_HYBRID, TINY_LLAMA

_GPT = {"vocab_size": 300, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128}
_PLAIN = {"vocab_size": 300, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}

MODELS = {
    "llama": TINY_LLAMA,
    "llama-tied": {**TINY_LLAMA, "tie_word_embeddings": True},
    "gpt2": {"model_type": "gpt2", **_GPT},
    "neox": {"model_type": "gpt_neox", "intermediate_size": 160, **_PLAIN},
    "gptj": {"model_type": "gptj", "rotary_dim": 8, **_GPT},
    "starcoder": {"model_type": "gpt_bigcode", **_GPT},
    "starcoder-multi-head": {"model_type": "gpt_bigcode", "multi_query": False, **_GPT},
    "mpt": {"model_type": "mpt", "max_seq_len": 128, **_PLAIN},
    "falcon-7b": {"model_type": "falcon", **_PLAIN},
    "falcon-40b": {"model_type": "falcon", "new_decoder_architecture": True, "num_kv_heads": 2, **_PLAIN},
    "qwen2": {**TINY_LLAMA, "model_type": "qwen2"},
    "qwen3": {**TINY_LLAMA, "model_type": "qwen3", "head_dim": 64},
    "rwkv": {"model_type": "rwkv", "vocab_size": 300, "hidden_size": 64, "num_hidden_layers": 2},
}
every_model = pytest.mark.parametrize("config", MODELS.values(), ids=MODELS)

_WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24, "head_dim": 32}
# Each name is an architecture's, and may go on after a hyphen.
ALL_MODELS = MODELS | {
    "llama-experts": small_config("mixtral", num_local_experts=5, intermediate_size=96),
    "deepseek2": families.DEEPSEEK3,
    "gemma2": small_config("gemma2", **_WINDOWS),
    "gemma3": small_config("gemma3_text", **_WINDOWS),
    "gemma4-small": families.GEMMA4_SMALL,
    "gemma4-experts": families.GEMMA4_EXPERTS,
    "glm4": small_config("glm4", head_dim=32),
    "glm4moe": families.GLM4_MOE,
    "gpt-oss": families.GPT_OSS,
    "granite": small_config("granite", attention_multiplier=0.1),
    "granitemoe": hybrids.GRANITE_MOE,
    "granitehybrid": hybrids.GRANITE_HYBRID,
    "lfm2": hybrids.LFM2,
    "lfm2moe": hybrids.LFM2_MOE,
    "mistral3": small_config("ministral3", head_dim=32),
    "nemotron_h": hybrids.NEMOTRON,
    "nemotron_h_moe": hybrids.NEMOTRON_MOE,
    "olmo2": small_config("olmo3", **_WINDOWS),
    "phi3": small_config("phi3", original_max_position_embeddings=1024),
    "qwen2moe": small_config("qwen2_moe", **QWEN_EXPERTS),
    "qwen3moe": small_config("qwen3_moe", **QWEN_EXPERTS),
    "qwen3next": small_config("qwen3_next", **QWEN_HYBRID, **QWEN_EXPERTS),
    "qwen35": small_config("qwen3_5_text", **QWEN_HYBRID),
    "qwen35moe": small_config("qwen3_5_moe_text", **QWEN_HYBRID, **QWEN_EXPERTS),
    "smollm3": small_config("smollm3", no_rope_layers=[1, 0]),
}


def random_adapter(folder, model, seed=1, **settings):
    """Saves a PEFT adapter whose every trainable value is random, and returns peft's adapted copy."""
    import peft
    import torch

    torch.manual_seed(seed)
    usual = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear"}
    if model.config.model_type == "nemotron_h":  # peft refuses Mamba's out_proj
        usual["target_modules"] = r".*mixer\.(in|q|k|v|o|up|down)_proj"
    config = peft.LoraConfig(**usual | settings)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about Conv1D layers and tied embeddings
        adapted = peft.get_peft_model(copy.deepcopy(model), config).eval()
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(0.06 * torch.randn_like(parameter))
        adapted.save_pretrained(folder)
    return adapted


def write_ggla(path, rank, alpha, pairs):
    """`pairs` has PEFT's A and B for each matrix's name."""
    data = b"algg" + struct.pack("<3i", 1, rank, alpha)
    for name, (a, b) in pairs.items():
        for suffix, values in (".loraA", a.T), (".loraB", b):
            label = (name + suffix).encode()
            data += struct.pack("<5i", 2, len(label), 0, *values.shape[::-1]) + label
            data += bytes(-len(data) % 32) + values.astype(np.float32).tobytes()
    path.write_bytes(data)
    return path


def write_gguf_adapter(path, tensors, architecture="llama", alpha=None):
    import gguf

    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    if alpha is not None:
        writer.add_float32("adapter.lora.alpha", alpha)
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
