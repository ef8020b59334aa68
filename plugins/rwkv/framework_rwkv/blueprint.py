"""The tensors that each version of RWKV has, in GGUF's terms."""

from framework import plugin

VERSIONS = {"rwkv4": 4, "rwkv5": 5, "rwkv6": 6, "rwkv7": 7}
# A recurrence has no limit, and this is how GGUF files say so.
CONTEXT_LENGTH = 1 << 20
# The key for the rank of each of version 7's pairs of matrices.
RANKS_7 = {
    "w": "attention.decay_lora_rank",
    "a": "attention.iclr_lora_rank",
    "v": "attention.value_residual_mix_lora_rank",
    "g": "attention.gate_lora_rank",
}


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    settings = checkpoint.settings
    version = VERSIONS.get(settings.prefix.removesuffix("."))
    if version is None:
        raise plugin.VersionMismatchError(f"general.architecture must be one of {', '.join(VERSIONS)}")
    plugin.refuse_unless(settings, {"token_shift_count": 2})
    width, n_vocab = settings.integer("embedding_length"), checkpoint.shape("token_embd.weight")[-1]
    n_layer = settings.integer("block_count", most=len(checkpoint.tensors))
    head_size = settings.integer("wkv.head_size") if version > 4 else 0
    if head_size and width % head_size:
        raise plugin.VersionMismatchError(f"heads of {head_size} channels do not fit a width of {width}")

    layer = _time_mix(checkpoint, version, width, head_size) | _channel_mix(checkpoint, version, width)
    weights = {f"blk.{i}.{name}": shape for i in range(n_layer) for name, shape in layer.items()}
    weights |= dict.fromkeys(("token_embd", "output"), (width, n_vocab))
    if version == 7:  # unused, but llama.cpp wants them, shaped like these
        weights |= {f"blk.0.time_mix_v{i}": layer[f"time_mix_a{i}"] for i in range(3)}
    layer_norms = ["attn_norm", "attn_norm_2", *(["time_mix_ln"] if head_size else [])]
    norms = [
        "token_embd_norm",
        "output_norm",
        *(f"blk.{i}.{name}" for i in range(n_layer) for name in layer_norms),
    ]
    required = {f"{name}.weight": shape for name, shape in weights.items()}
    required |= {f"{name}.{part}": (width,) for name in norms for part in ("weight", "bias")}
    epsilon = settings.number("attention.layer_norm_epsilon", 1e-5)
    return plugin.Blueprint(
        settings={
            "version": version,
            "n_layer": n_layer,
            "head_size": head_size,
            "epsilon": epsilon,
            "output_epsilon": settings.number("output_norm_epsilon", epsilon),
            "rescale_every": settings.integer("rescale_every_n_layers", 0, least=0),
        },
        required=required,
        optional={"output.weight": required.pop("output.weight")},
        n_vocab=n_vocab,
        n_layer=n_layer,
        width=width,
        context_length=settings.integer("context_length", CONTEXT_LENGTH),
        precise=r"time_mix_(first|[wavg][12]|decay_w[12])\.",
    )


def _time_mix(
    checkpoint: plugin.Checkpoint, version: int, width: int, head_size: int
) -> dict[str, plugin.Shape]:
    settings = checkpoint.settings
    inner = settings.integer("attention.hidden_size", width) if version == 4 else width
    gated = version == 6 or (version == 5 and "blk.0.time_mix_gate.weight" in checkpoint.tensors)
    shapes: dict[str, plugin.Shape] = dict.fromkeys(("receptance", "key", "value"), (width, inner))
    shapes["output"] = (inner, width)
    shapes["lerp_fused"] = (width, 1, 1, {6: 5, 7: 6}.get(version, 3 + gated))
    if gated:
        shapes["gate"] = (width, width)
    if version < 7:
        shapes["decay"] = (inner,)
        shapes["first"] = (head_size, width // head_size) if head_size else (inner,)
    if version == 6:
        mix, decay = settings.integer("time_mix_extra_dim"), settings.integer("time_decay_extra_dim")
        shapes |= {"lerp_x": (width,), "w1": (width, 5 * mix), "w2": (mix, width, 5)}
        shapes |= {"decay_w1": (width, decay), "decay_w2": (decay, width)}
    if version == 7:
        shapes |= dict.fromkeys(("w0", "a0", "v0", "k_k", "k_a", "r_k"), (width,))
        for letter, key in RANKS_7.items():
            rank = settings.integer(key)
            shapes |= {f"{letter}1": (width, rank), f"{letter}2": (rank, width)}
    return {f"time_mix_{name}": shape for name, shape in shapes.items()}


def _channel_mix(checkpoint: plugin.Checkpoint, version: int, width: int) -> dict[str, plugin.Shape]:
    n_ff = checkpoint.settings.integer("feed_forward_length")
    shapes: dict[str, plugin.Shape] = {"lerp_k": (width,), "key": (width, n_ff), "value": (n_ff, width)}
    if version < 7:
        shapes |= {"lerp_r": (width,), "receptance": (width, width)}
    return {f"channel_mix_{name}": shape for name, shape in shapes.items()}
