"""Models for tests: real ones from the hub, and small random ones with transformers as their reference."""

import json

import numpy as np

from framework.testing import random_checkpoint as random_checkpoint
from framework.testing import reference_logits as reference_logits
from framework.testing import small_config
from framework.testing.checkpoints import write_byte_tokenizer as write_byte_tokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
PYTHIA = "EleutherAI/pythia-70m"

TINY_LLAMA = small_config("llama")
QWEN_EXPERTS = {
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 96,
    "shared_expert_intermediate_size": 32,
}
QWEN_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 32, "rope_theta": 1000.0}


def random_ids(count, seed=0, n_vocab=257):
    return np.random.default_rng(seed).integers(1, n_vocab, count).tolist()


def longrope(n_pairs):
    short, long = (np.linspace(1, most, n_pairs).tolist() for most in (2, 20))
    return {"rope_type": "longrope", "short_factor": short, "long_factor": long, "rope_theta": 1000.0}


def edit_config(folder, *removed, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(
        json.dumps({key: config[key] for key in config if key not in removed})
    )
