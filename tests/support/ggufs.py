"""Small LLaMA files, written by the gguf package."""

import gguf
import numpy as np

SETTINGS = {
    "context_length": 64,
    "embedding_length": 64,
    "block_count": 1,
    "feed_forward_length": 96,
    "attention.head_count": 2,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
SHAPES = {
    "token_embd": (50, 64),
    "output_norm": (64,),
    "blk.0.attn_norm": (64,),
    "blk.0.ffn_norm": (64,),
    **{f"blk.0.attn_{name}": (64, 64) for name in ("q", "k", "v", "output")},
    "blk.0.ffn_gate": (96, 64),
    "blk.0.ffn_up": (96, 64),
    "blk.0.ffn_down": (64, 96),
}


def random_tensors():
    rng = np.random.default_rng(0)
    return {f"{name}.weight": rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in SHAPES.items()}


def write_gguf(path, settings=(), tensors=(), architecture="llama", **writing):
    """`settings` and `tensors` replace the usual ones, or drop them if None. Either may be typed."""
    writer = gguf.GGUFWriter(path, architecture, **writing)
    for key, value in {**SETTINGS, **dict(settings)}.items():
        if value is not None:
            typed = value if isinstance(value, tuple) else (value, gguf.GGUFValueType.get_type(value))
            writer.add_key_value(key if key.startswith("tokenizer.") else f"{architecture}.{key}", *typed)
    for name, values in {**random_tensors(), **dict(tensors)}.items():
        if isinstance(values, tuple):
            writer.add_tensor(name, gguf.quantize(*values), raw_dtype=values[1])
        elif values is not None:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def rewrite_gguf(source, path, change=lambda tensors: None, settings=()):
    """A copy of an unquantised file without its tokenizer, after `change` has edited its dict of arrays."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    prefix = f"{architecture}."
    stated = {
        key.removeprefix(prefix): each.contents()
        for key, each in reader.fields.items()
        if key.startswith(prefix)
    }
    tensors = {each.name: np.array(each.data) for each in reader.tensors}
    change(tensors)
    settings = dict.fromkeys(SETTINGS) | stated | dict(settings)
    return write_gguf(path, settings, dict.fromkeys(random_tensors()) | tensors, architecture)
