"""GPTBigCode: StarCoder, SantaCoder, StarChat and WizardCoder."""

from typing import Any

import attrs
import numpy as np

from framework import plugin


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    settings = plugin.classic_settings(checkpoint, "gelu_pytorch_tanh")
    model = plugin.Transformer.of(checkpoint)
    return model.blueprint(plugin.CLASSIC_LAYERS, settings, biases=True, learned_positions=True)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"scale_attn_weights": True, "add_cross_attention": False})
    n_head_kv = 1 if config.flag("multi_query", True) else config.integer("n_head")
    return plugin.huggingface_classic(config, "gelu_pytorch_tanh") | {"attention.head_count_kv": n_head_kv}


def repeats_one_head(file: plugin.OldFile, layer: int) -> bool:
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


def fold_heads(checkpoint: plugin.Checkpoint, file: plugin.OldFile) -> plugin.Checkpoint:
    """The old converter wrote a plain GPT-2, by repeating the one key head and the one value head."""
    width, n_layer = file.header["n_embd"], file.header["n_layer"]
    if not all(repeats_one_head(file, layer) for layer in range(n_layer)):
        if b"<fim_prefix>" in file.entries or b"<fim-prefix>" in file.entries:
            return checkpoint
        raise plugin.PartlyReadError(
            "the key heads differ from each other, and there is no <fim_prefix> token"
        )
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


CHECKPOINTS = plugin.HuggingFace(
    model_types=("gpt_bigcode",),
    settings=settings_from_config,
    naming=plugin.CLASSIC_NAMES | plugin.Naming(row_orders={"attn_qkv": plugin.group_fused_heads}),
    tied=True,
)
OLD_FILES = plugin.Unversioned(
    header="n_vocab n_ctx n_embd n_head n_layer ftype n_entries",
    naming=plugin.CLASSIC_NAMES.as_tensorflow(),
    activation="gelu_pytorch_tanh",
    required=(),
    finish=fold_heads,
    is_specific=True,  # the same file is a sound GPT-2
)
STARCODER = plugin.standard_architecture(
    "starcoder",
    f"{__name__}._starcoder",
    describe,
    CHECKPOINTS,
    fused_qkv=True,
    unversioned=(OLD_FILES,),
    default_pre="starcoder",
)

architectures, read_model = plugin.standard_hooks(STARCODER)
