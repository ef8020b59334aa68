"""Small models of each architecture, and random adapters for them, with peft as their reference."""

import copy
import struct
import warnings

import numpy as np
import pytest

from support.models import TINY_LLAMA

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


def random_adapter(folder, model, seed=1, **settings):
    """Saves a PEFT adapter whose every trainable value is random, and returns peft's adapted copy."""
    import peft
    import torch

    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": "all-linear", **settings})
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
