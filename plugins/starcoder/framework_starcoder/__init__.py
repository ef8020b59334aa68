"""GPTBigCode: StarCoder, SantaCoder, StarChat and WizardCoder."""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from framework.plugin import (
    Activation,
    Architecture,
    Blueprint,
    Checkpoint,
    Container,
    HuggingFace,
    Metadata,
    Naming,
    OldFile,
    PartlyReadError,
    Reading,
    Transformer,
    Unversioned,
    group_fused_heads,
    refuse_unless,
    standard_hooks,
    unversioned_readings,
)

LAYERS = ("attn_norm", "attn_qkv", "attn_output", "ffn_norm", "ffn_up", "ffn_down")


def describe(checkpoint: Checkpoint) -> Blueprint:
    settings = {
        "epsilon": checkpoint.settings.number("attention.layer_norm_epsilon"),
        "activation": Activation.of(checkpoint.settings, "gelu_pytorch_tanh"),
    }
    return Transformer.of(checkpoint).blueprint(LAYERS, settings, biases=True, learned_positions=True)


def settings_from_config(config: Metadata) -> dict[str, Any]:
    refuse_unless(config, {"scale_attn_weights": True, "add_cross_attention": False})
    width, n_head = config.integer("n_embd"), config.integer("n_head")
    return {
        "context_length": config.integer("n_positions", 1024),
        "embedding_length": width,
        "block_count": config.integer("n_layer"),
        "feed_forward_length": config.integer("n_inner", 4 * width),
        "attention.head_count": n_head,
        "attention.head_count_kv": 1 if config.flag("multi_query", True) else n_head,
        "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", 1e-5),
        "hidden_activation": config.text("activation_function", "gelu_pytorch_tanh"),
    }


NAMES = Naming(
    {
        "wte": "token_embd",
        "wpe": "position_embd",
        "h.{}.ln_1": "blk.{}.attn_norm",
        "h.{}.attn.c_attn": "blk.{}.attn_qkv",
        "h.{}.attn.c_proj": "blk.{}.attn_output",
        "h.{}.ln_2": "blk.{}.ffn_norm",
        "h.{}.mlp.c_fc": "blk.{}.ffn_up",
        "h.{}.mlp.c_proj": "blk.{}.ffn_down",
        "ln_f": "output_norm",
        "lm_head": "output",
    },
    prefixes=("transformer.",),
    ignored=r"\.attn\.(masked_)?bias$",
)


def repeats_one_head(file: OldFile, layer: int) -> bool:
    """Whether all key heads start with one row, and all value heads. Quantising keeps copies equal."""
    width, n_head = file.header["n_embd"], file.header["n_head"]
    qkv = file.stored.get(f"model/h{layer}/attn/c_attn/w")
    if qkv is None or qkv.n_rows != 3 * width or n_head == 1:
        return False
    heads = range(0, width, width // n_head)
    return all(
        len({qkv.read(start + row, start + row + 1).tobytes() for row in heads}) == 1
        for start in (width, 2 * width)
    )


def fold_heads(checkpoint: Checkpoint, file: OldFile) -> Checkpoint:
    """The old converter wrote a plain GPT-2, by repeating the one key head and the one value head."""
    width, n_layer = file.header["n_embd"], file.header["n_layer"]
    if not all(repeats_one_head(file, layer) for layer in range(n_layer)):
        if b"<fim_prefix>" in file.entries or b"<fim-prefix>" in file.entries:
            return checkpoint
        raise PartlyReadError("the key heads differ from each other, and there is no <fim_prefix> token")
    head_size = width // file.header["n_head"]
    kept = np.r_[: width + head_size, 2 * width : 2 * width + head_size]
    folded = {
        name: tensor.reordered(lambda _: kept)
        for name, tensor in checkpoint.tensors.items()
        if ".attn_qkv." in name and tensor.shape[-1] == 3 * width
    }
    return attrs.evolve(
        checkpoint.stating({"attention.head_count_kv": 1}), tensors={**checkpoint.tensors, **folded}
    )


OLD_FILES = Unversioned(
    header="n_vocab n_ctx n_embd n_head n_layer ftype n_entries",
    naming=NAMES.as_tensorflow(),
    activation="gelu_pytorch_tanh",
    required=(),
    finish=fold_heads,
)

STARCODER = Architecture(
    name="starcoder",
    extension=f"{__name__}._starcoder",
    describe=describe,
    gguf_names=("starcoder",),
    huggingface=(
        HuggingFace(
            model_types=("gpt_bigcode",),
            settings=settings_from_config,
            naming=attrs.evolve(NAMES, row_orders={"attn_qkv": group_fused_heads}),
            tied=True,
        ),
    ),
    old_namings=(OLD_FILES.naming,),
    default_pre="starcoder",
)


def old_readings(container: Container) -> Iterable[Reading]:
    for reading in unversioned_readings(STARCODER, container, OLD_FILES):
        yield attrs.evolve(reading, is_specific=True)  # the same file is a sound GPT-2


architectures, read_model = standard_hooks(STARCODER, also=old_readings)
