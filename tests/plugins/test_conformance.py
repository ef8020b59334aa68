"""The bundled plugins pass the suite that anyone else's do."""

from support.rwkv import random_rwkv

from framework.testing import Conformance, small_config

GPT = {"vocab_size": 300, "n_embd": 128, "n_head": 4, "n_layer": 2, "n_positions": 128}


class TestLlama(Conformance):
    config = small_config("llama")


class TestQwen2(Conformance):
    config = small_config("qwen2")


class TestQwen3(Conformance):
    config = small_config("qwen3", head_dim=64)


class TestNeox(Conformance):
    config = small_config("gpt_neox")

    def write_gguf(self, folder, path):
        """llama.cpp's converter fails on transformers 5's NeoX configs."""


class TestFalcon(Conformance):
    config = small_config("falcon", num_kv_heads=1)


class TestGpt2(Conformance):
    config = GPT | {"model_type": "gpt2", "n_ctx": 128}


class TestRwkv(Conformance):
    def write_checkpoint(self, folder):
        return random_rwkv(folder)


class TestGptj(Conformance):
    config = GPT | {"model_type": "gptj", "rotary_dim": 16}


class TestStarcoder(Conformance):
    config = GPT | {"model_type": "gpt_bigcode"}


class TestMpt(Conformance):
    config = small_config("mpt", max_seq_len=128)
