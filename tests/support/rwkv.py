"""A recurrent model for tests. Import the `rwkv_folder` fixture, or call `random_rwkv`."""

import pytest

from support.models import random_checkpoint

TINY_RWKV = {
    "model_type": "rwkv",
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
}


def random_rwkv(folder, seed=0, **config):
    """Saves a random RWKV-4 checkpoint whose tokens are bytes, and returns transformers' own copy."""
    import torch

    model = random_checkpoint(folder, TINY_RWKV | config, seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "time_mix" in name:
                parameter.uniform_(0, 1)
            elif "time_decay" in name:
                parameter.uniform_(-5, 0)  # slow enough that a lost state shows many tokens later
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="session")
def rwkv_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rwkv")
    random_rwkv(folder)
    return folder
