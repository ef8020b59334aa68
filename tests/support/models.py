"""Models for tests: real ones from the hub, and small random ones with transformers as their reference."""

import numpy as np

from framework.testing import random_checkpoint as random_checkpoint
from framework.testing import reference_logits as reference_logits
from framework.testing import small_config
from framework.testing.checkpoints import write_byte_tokenizer as write_byte_tokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
PYTHIA = "EleutherAI/pythia-70m"

TINY_LLAMA = small_config("llama")


def random_ids(count, seed=0, n_vocab=257):
    return np.random.default_rng(seed).integers(1, n_vocab, count).tolist()
