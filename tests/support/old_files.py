"""Writes transformers models in the layouts of 2023, without any of the code that reads them."""

import re
import struct

import numpy as np

TYPE_IDS = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q4_2": 4, "q4_3": 5, "q5_0": 6, "q5_1": 7, "q8_0": 8}
FTYPES = TYPE_IDS | {"q4_2": 5, "q4_3": 6, "q8_0": 7, "q5_0": 8, "q5_1": 9}
MAGICS = {"ggml": b"lmgg", "ggmf": b"fmgg", "ggjt": b"tjgg"}

_SHAPE = {"vocab_size": 300, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TINY = {
    "llama": {"model_type": "llama", **_SHAPE, "intermediate_size": 128, "rms_norm_eps": 1e-6},
    "gpt2": {"model_type": "gpt2", **_SHAPE, "n_positions": 64},
    "gptj": {"model_type": "gptj", **_SHAPE, "rotary_dim": 8},
    "neox": {"model_type": "gpt_neox", **_SHAPE, "intermediate_size": 256},
    "mpt": {"model_type": "mpt", **_SHAPE},
    "starcoder": {"model_type": "gpt_bigcode", **_SHAPE, "n_positions": 64},
}
BYTES = [bytes([byte]) for byte in range(256)]
TINY_ENTRIES = [b"<|endoftext|>", *BYTES, *(b"a" + letter for letter in BYTES[48:91])]
LLAMA_ENTRIES = [" \u2047 ".encode(), b"", b"", *BYTES, b" ", *BYTES[83:123]]


def encode(values, kind, era):
    """A matrix's bytes, and the values that they stand for. `era` is "planar" or a quantisation version."""
    if kind in ("f32", "f16"):
        stored = values.astype(f"<f{int(kind[1:]) // 8}")
        return stored.tobytes(), stored.astype(np.float32)
    bits, has_minimum = int(kind[1]), kind[-1] in "13"
    blocks = values.reshape(len(values), -1, 16 if kind[-1] in "23" else 32)
    field = "<f4" if era != 2 and kind in ("q4_0", "q4_1", "q8_0") else "<f2"
    if has_minimum:
        low = blocks.min(-1, keepdims=True).astype(field)
        scale = ((blocks.max(-1, keepdims=True) - low) / (2**bits - 1)).astype(field)
        fields = [scale, low]
    else:
        scale = (abs(blocks).max(-1, keepdims=True) / (2 ** (bits - 1) - 1)).astype(field)
        fields, low = [scale], -(2 ** (bits - 1)) * scale.astype(np.float32)
    quants = np.rint((blocks - low) / scale).clip(0, 2**bits - 1).astype(np.uint8)
    exact = (quants * scale.astype(np.float32) + low).reshape(values.shape)
    parts = [each.view(np.uint8) for each in fields]
    if bits == 5:
        parts.append(np.packbits(quants >> 4, axis=-1, bitorder="little"))
    first, second = (
        (quants[..., 0::2], quants[..., 1::2]) if era in ("planar", 0) else np.split(quants, 2, -1)
    )
    parts.append(quants ^ 128 if bits == 8 else first & 15 | second << 4)
    if era == "planar":
        parts = [part.reshape(len(values), -1) for part in [*parts[-2::-1], parts[-1]]]
    return np.concatenate(parts, -1).tobytes(), exact


def write(path, header, entries, tensors, kind, era, container="ggml", version=1):
    """`tensors` are arrays by name. Each is overwritten with the values that the file holds."""
    with path.open("wb") as file:
        file.write(MAGICS[container] + (b"" if container == "ggml" else struct.pack("<I", version)))
        file.writelines(struct.pack("<f" if isinstance(each, float) else "<i", each) for each in header)
        for index, entry in enumerate(entries):
            file.write(struct.pack("<I", len(entry)) + entry)
            file.write(b"" if container == "ggml" else struct.pack("<f", -index))
        for name, values in tensors.items():
            own = kind if values.ndim == 2 and name != "model/wpe" else "f32"
            data, values[...] = encode(np.ascontiguousarray(values), own, era)
            fields = values.ndim, len(name), TYPE_IDS[own], *values.shape[::-1]
            file.write(struct.pack(f"<{len(fields)}i", *fields) + name.encode())
            file.write(bytes(-file.tell() % 32 if container == "ggjt" else 0) + data)
    return path


def _parameters(model):
    return {name: each.detach().numpy() for name, each in model.named_parameters()}


def _tensorflow_name(name):
    name = re.sub(r"h\.(\d+)", r"h\1", name.removeprefix("transformer.")).replace(".", "/")
    weight = "" if name.count("/") == 1 and "ln_" not in name else "/g" if "ln_" in name else "/w"
    return "model/" + name.replace("/weight", weight).replace("/bias", "/b")


def write_example(path, model, kind="f16", era=2, entries=TINY_ENTRIES, *, marked=True, variant=None):
    """As ggml's example programs did. The model's weights become what the file holds.

    `variant` is "transposed" (GPT-2, GPT-J) or "short" (NeoX).
    """
    config, tensors = model.config, _parameters(model)
    family, n_vocab, width, n_head = (
        config.model_type,
        config.vocab_size,
        config.hidden_size,
        config.num_attention_heads,
    )
    ftype = FTYPES[kind] + (1000 * era if marked and era != "planar" and kind[0] == "q" else 0)
    if family == "mpt":
        attention = config.attn_config
        floats = float(attention.alibi_bias_max), float(attention.clip_qkv or 0)
        header = [width, config.max_seq_len, n_head, config.n_layers, n_vocab, *floats, ftype]
    else:
        header = [n_vocab, config.max_position_embeddings, width, n_head, config.num_hidden_layers]
    if family == "gpt_neox":
        n_rot = int(width // n_head * config.rope_parameters["partial_rotary_factor"])
        header += [n_rot, *([] if variant == "short" else [int(config.use_parallel_residual)]), ftype]
        tensors = {name.replace("lm_head", "embed_out"): each for name, each in tensors.items()}
    elif family == "gptj":
        header += [config.rotary_dim, ftype, n_vocab]
    elif family != "mpt":
        header += [ftype, n_vocab]
        tensors = {_tensorflow_name(name): each for name, each in tensors.items()}
    for name, values in tensors.items():
        if family == "gpt2" and name.endswith("/w"):
            tensors[name] = values.T  # transformers' Conv1D
        if variant == "transposed" and re.search(r"(attn/\w+|c_fc)/w|(_proj|fc_in)\.weight", name):
            tensors[name] = tensors[name].T
        if family == "gpt_bigcode" and "c_attn" in name:
            if values.ndim == 2:
                values[...] = encode(values, kind, era)[1]
            key, value = np.split(values[width:], 2)
            tensors[name] = np.concatenate([values[:width], *[key] * n_head, *[value] * n_head])
    return write(path, header, entries, tensors, kind, era)


_META_NAMES = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{letter}_proj": f"attention.w{letter}" for letter in "qkvo"},
    **{f"mlp.{name}_proj": f"feed_forward.w{i}" for i, name in enumerate(("gate", "down", "up"), 1)},
}


def write_llama(path, model, kind, era, container, version=1, parts=1, entries=LLAMA_ENTRIES):
    """As llama.cpp did. The model's weights become what the file holds."""
    config, tensors = model.config, {}
    for name, values in _parameters(model).items():
        if values.ndim == 2:
            values[...] = encode(values, kind, era)[1]
        if "q_proj" in name or "k_proj" in name:
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        for theirs, metas in _META_NAMES.items():
            name = name.replace(theirs, metas)
        tensors[name] = values
    header = [config.vocab_size, config.hidden_size, 256, config.num_attention_heads]
    header += [config.num_hidden_layers, config.head_dim, FTYPES[kind]]
    for part in range(parts):
        shares = {
            name: np.split(values, parts, int(bool(re.search("tok_emb|wo|w2", name))))[part]
            if values.ndim == 2
            else values
            for name, values in tensors.items()
        }
        name = path.with_name(f"{path.name}.{part}") if part else path
        write(name, header, entries, shares, kind, era, container, version)
    return path
