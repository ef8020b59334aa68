"""A real LLaMA checkpoint whose next token depends only on the last, so that a test can dictate its text."""

import itertools
import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from support.models import write_byte_tokenizer

END = "<|endoftext|>"
_WIDTH = 320


def write_controls(folder, controls):
    """A tokenizer of bytes and these control tokens."""
    write_byte_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(controls))
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def scripted_checkpoint(folder, chains, controls=(), template=None, context_length=1024):
    """Each of `chains` lists tokens that follow one another. After any other token, the text ends."""
    tokenizer = write_controls(folder, controls)
    following = np.zeros(_WIDTH, int)
    for chain in chains:
        for [token], [successor] in itertools.pairwise(tokenizer.encode(each).ids for each in chain):
            following[token] = successor
    identity, ones = np.eye(_WIDTH, dtype=np.float32), np.ones(_WIDTH, np.float32)
    silent = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{n}_proj" for n in ("gate", "up", "down")]
    tensors = {
        "model.embed_tokens.weight": identity,
        "model.norm.weight": ones,
        "lm_head.weight": np.ascontiguousarray(identity[following].T),
        "model.layers.0.input_layernorm.weight": ones,
        "model.layers.0.post_attention_layernorm.weight": ones,
        **{f"model.layers.0.{name}.weight": 0 * identity for name in silent},
    }
    save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        **dict.fromkeys(("vocab_size", "hidden_size", "intermediate_size"), _WIDTH),
        "num_hidden_layers": 1,
        "num_attention_heads": 5,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": context_length,
        "eos_token_id": 0,
    }
    (folder / "config.json").write_text(json.dumps(config))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder
