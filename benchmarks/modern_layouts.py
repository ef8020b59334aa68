"""The layers of today's architectures: experts, recurrences beside attention, latent and shared caches."""

from collections.abc import Callable, Iterator

from gguf import GGMLQuantizationType as Type

from .parts import Part, Tensor


def feed_forward(part: Part, inner: int, *stack: int, kind: str = "", gated: bool = True) -> Iterator[Tensor]:
    width = part.shape.width
    for name in ("gate", "up") if gated else ("up",):
        yield part.matrix(f"ffn_{name}{kind}", width, inner, *stack)
    yield part.matrix(f"ffn_down{kind}", inner, width, *stack)


def experts(part: Part, gated: bool = True) -> Iterator[Tensor]:
    """Or an ordinary feed-forward, in a layer that has none."""
    shape = part.shape
    count = shape.number("expert_count")
    if not count or (part.layer or 0) < shape.number("leading_dense_block_count"):
        yield from feed_forward(part, shape.feed_forward)
        return
    inner = shape.number("expert_feed_forward_length") or shape.feed_forward
    yield part.matrix("ffn_gate_inp", shape.width, count, type=Type.F32)
    yield from feed_forward(part, inner, count, kind="_exps", gated=gated)
    if shared := shape.number("expert_shared_feed_forward_length"):
        yield from feed_forward(part, shared, kind="_shexp", gated=gated)
    if shape.architecture in ("deepseek2", "nemotron_h_moe"):
        yield part.vector("exp_probs_b", count, suffix="bias")


def attention(
    part: Part,
    size: int = 0,
    bias: bool = False,
    normed: bool = False,
    gated: bool = False,
    own_cache: bool = True,
) -> Iterator[Tensor]:
    shape, size = part.shape, size or part.shape.head_size
    yield from part.linear("attn_q", shape.width, (1 + gated) * shape.heads * size, bias)
    for name in ("attn_k", "attn_v") if own_cache else ():
        yield from part.linear(name, shape.width, shape.kv_heads * size, bias)
    for name in ("attn_q_norm", "attn_k_norm")[: normed * (1 + own_cache)]:
        yield part.vector(name, size, mean=1.0)
    yield from part.linear(
        "attn_output", shape.heads * size, shape.width, bias and shape.architecture == "gpt-oss"
    )


def gated_layer(part: Part) -> Iterator[Tensor]:
    architecture = part.shape.architecture
    yield from part.norm("attn_norm")
    yield from attention(part, bias=architecture == "qwen2", normed=architecture.startswith("qwen3"))
    yield from part.norm("ffn_norm")
    yield from experts(part)


def recurrent_sizes(part: Part) -> tuple[int, int, int]:
    """Channels, heads, and the channels that are convolved."""
    inner, heads, groups, size = (
        part.shape.number(f"ssm.{key}")
        for key in ("inner_size", "time_step_rank", "group_count", "state_size")
    )
    return inner, heads, inner + 2 * groups * size


def qwen35_layer(part: Part) -> Iterator[Tensor]:
    width, (inner, heads, convolved) = part.shape.width, recurrent_sizes(part)
    yield from part.norm("attn_norm")
    if part.layer is not None and (part.layer + 1) % part.shape.number("full_attention_interval") == 0:
        yield from attention(part, normed=True, gated=True)
    else:
        outputs = {"attn_qkv": convolved, "attn_gate": inner, "ssm_beta": heads, "ssm_alpha": heads}
        yield from (part.matrix(name, width, count) for name, count in outputs.items())
        yield part.matrix("ssm_conv1d", 4, convolved, type=Type.F32)
        yield part.vector("ssm_a", heads, mean=-1.0, suffix="")
        yield part.vector("ssm_dt", heads, suffix="bias")
        yield part.vector("ssm_norm", inner // heads, mean=1.0)
        yield part.matrix("ssm_out", inner, width)
    yield from part.norm("post_attention_norm")
    yield from experts(part)
    if part.shape.number("expert_count"):
        yield part.vector("ffn_gate_inp_shexp")


def gemma4_layer(part: Part) -> Iterator[Tensor]:
    shape, per_layer = part.shape, part.shape.number("embedding_length_per_layer_input")
    for name in ("attn", "post_attention", "ffn", "post_ffw", "post"):
        yield from part.norm(f"{name}_norm")
    size = shape.number("attention.key_length" + "_swa" * part.number("attention.sliding_window_pattern"))
    own_cache = (part.layer or 0) < shape.layers - shape.number("attention.shared_kv_layers")
    yield from attention(part, size, normed=True, own_cache=own_cache)
    yield from feed_forward(part, part.number("feed_forward_length"))
    yield part.matrix("inp_gate", shape.width, per_layer)
    yield part.matrix("proj", per_layer, shape.width)
    yield part.vector("layer_output_scale", 1, mean=1.0)


def gemma4_tables(outer: Part) -> Iterator[Tensor]:
    shape, per_layer = outer.shape, outer.shape.number("embedding_length_per_layer_input")
    yield outer.vector("rope_freqs", shape.head_size // 2, mean=1.0)
    yield outer.matrix("per_layer_token_embd", shape.layers * per_layer, shape.vocabulary)
    yield outer.matrix("per_layer_model_proj", shape.width, shape.layers * per_layer)
    yield outer.vector("per_layer_proj_norm", per_layer, mean=1.0)


def gpt_oss_layer(part: Part) -> Iterator[Tensor]:
    shape = part.shape
    yield from part.norm("attn_norm")
    yield from attention(part, bias=True)
    yield part.vector("attn_sinks", shape.heads)
    yield from part.norm("post_attention_norm")
    for tensor in experts(part):
        yield tensor
        yield part.vector(tensor.name.split(".")[2], *tensor.ne[1:], suffix="bias")


def latent_layer(part: Part) -> Iterator[Tensor]:
    shape, turned = part.shape, part.shape.number("rope.dimension_count")
    q_rank, kv_rank, key, value = (
        shape.number(f"attention.{name}")
        for name in ("q_lora_rank", "kv_lora_rank", "key_length_mla", "value_length_mla")
    )
    yield from part.norm("attn_norm")
    yield part.matrix("attn_q_a", shape.width, q_rank)
    yield part.vector("attn_q_a_norm", q_rank, mean=1.0)
    yield part.matrix("attn_q_b", q_rank, shape.heads * key)
    yield part.matrix("attn_kv_a_mqa", shape.width, kv_rank + turned)
    yield part.vector("attn_kv_a_norm", kv_rank, mean=1.0)
    yield part.matrix("attn_k_b", key - turned, kv_rank, shape.heads)
    yield part.matrix("attn_v_b", kv_rank, value, shape.heads)
    yield part.matrix("attn_output", shape.heads * value, shape.width)
    yield from part.norm("ffn_norm")
    yield from experts(part)


def mamba_or_attention(part: Part) -> Iterator[Tensor]:
    if part.number("attention.head_count_kv"):
        yield from attention(part)
        return
    width, (inner, heads, convolved) = part.shape.width, recurrent_sizes(part)
    groups = part.shape.number("ssm.group_count")
    yield part.matrix("ssm_in", width, inner + convolved + heads)
    yield part.matrix("ssm_conv1d", 4, convolved, type=Type.F32)
    yield part.vector("ssm_conv1d", convolved, suffix="bias")
    yield part.vector("ssm_dt", heads, suffix="bias")
    yield part.vector("ssm_a", 1, heads, mean=-1.0, suffix="")
    yield part.vector("ssm_d", 1, heads, mean=1.0, suffix="")
    yield part.vector("ssm_norm", inner // groups, groups, mean=1.0)
    yield part.matrix("ssm_out", inner, width)


def granite_layer(part: Part) -> Iterator[Tensor]:
    yield from part.norm("attn_norm")
    yield from mamba_or_attention(part)
    yield from part.norm("ffn_norm")
    yield from experts(part)


def nemotron_layer(part: Part) -> Iterator[Tensor]:
    yield from part.norm("attn_norm")
    yield from experts(part, gated=False) if part.number("feed_forward_length") else mamba_or_attention(part)


LAYERS: dict[str, Callable[[Part], Iterator[Tensor]]] = {
    **dict.fromkeys(("llama", "qwen2", "qwen3", "qwen3moe"), gated_layer),
    **dict.fromkeys(("qwen35", "qwen35moe"), qwen35_layer),
    "gemma4": gemma4_layer,
    "gpt-oss": gpt_oss_layer,
    "deepseek2": latent_layer,
    "granitehybrid": granite_layer,
    "nemotron_h_moe": nemotron_layer,
}
