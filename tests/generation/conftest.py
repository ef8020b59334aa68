import pytest
from support.models import TINY_LLAMA, random_checkpoint
from support.rwkv import random_rwkv

import framework

TINY_GPT2 = {"model_type": "gpt2", "vocab_size": 300, "n_embd": 64, "n_layer": 2, "n_head": 2}


@pytest.fixture(scope="session")
def folders(tiny_folder, tmp_path_factory):
    """A random model for each way of knowing positions, and one that forgets the earlier ones."""
    learned, recurrent = tmp_path_factory.mktemp("learned"), tmp_path_factory.mktemp("recurrent")
    random_checkpoint(learned, TINY_GPT2)
    random_rwkv(recurrent)
    windowed = tmp_path_factory.mktemp("windowed")
    random_checkpoint(windowed, {**TINY_LLAMA, "model_type": "mistral", "sliding_window": 24})
    mixed = tmp_path_factory.mktemp("mixed")  # a window in every other layer
    random_checkpoint(mixed, {**TINY_LLAMA, "model_type": "gemma2", "head_dim": 16, "sliding_window": 32})
    return {
        "rotary": tiny_folder,
        "learned": learned,
        "recurrent": recurrent,
        "windowed": windowed,
        "mixed": mixed,
    }


@pytest.fixture(params=["rotary", "learned", "recurrent", "windowed"])
def folder(request, folders):
    return folders[request.param]


@pytest.fixture
def model(folder):
    with framework.load(folder, context_length=1024) as loaded:
        yield loaded


@pytest.fixture
def fresh(folder):
    """Generates on a model that has seen nothing else."""

    def generate(prompt, **options):
        with framework.load(folder, context_length=1024) as loaded:
            return loaded.generate(prompt, **options)

    return generate
