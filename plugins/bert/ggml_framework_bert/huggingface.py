"""The checkpoints of each family."""

from typing import Any

import attrs

from framework import plugin

POSITIONS = "position_embd.weight"


def naming(block: str, in_block: dict[str, str], others: dict[str, str], ignored: str) -> plugin.Naming:
    return plugin.Naming(
        {
            "embeddings.word_embeddings": "token_embd",
            "embeddings.position_embeddings": "position_embd",
            "embeddings.token_type_embeddings": "token_types",
            "embeddings.LayerNorm": "token_embd_norm",
            **{f"{block}.{{}}.{theirs}": f"blk.{{}}.{ours}" for theirs, ours in in_block.items()},
            **others,
        },
        prefixes=("bert.", "roberta.", "distilbert.", "mpnet.", "nomic_bert."),
        suffixes={".weight": ".weight", ".bias": ".bias", ".gamma": ".weight", ".beta": ".bias"},
        # Buffers, and the heads of other tasks.
        ignored=rf"\.(position_ids|token_type_ids|inv_freq)$|^qa_outputs\.|{ignored}",
    )


FEED_FORWARD = {
    "intermediate.dense": "ffn_up",
    "output.dense": "ffn_down",
    "output.LayerNorm": "layer_output_norm",
}
BERT_BLOCK = FEED_FORWARD | {
    **{f"attention.self.{name}": f"attn_{name[0]}" for name in ("query", "key", "value")},
    "attention.output.dense": "attn_output",
    "attention.output.LayerNorm": "attn_output_norm",
}
MPNET_BLOCK = FEED_FORWARD | {
    **{f"attention.attn.{letter}": f"attn_{letter}" for letter in "qkv"},
    "attention.attn.o": "attn_output",
    "attention.LayerNorm": "attn_output_norm",
}
DISTILBERT_BLOCK = {
    **{f"attention.{letter}_lin": f"attn_{letter}" for letter in "qkv"},
    "attention.out_lin": "attn_output",
    "sa_layer_norm": "attn_output_norm",
    "ffn.lin1": "ffn_up",
    "ffn.lin2": "ffn_down",
    "output_layer_norm": "layer_output_norm",
}
NOMIC_BLOCK = {
    "attn.Wqkv": "attn_qkv",
    "attn.out_proj": "attn_output",
    "norm1": "attn_output_norm",
    "mlp.fc11": "ffn_up",
    "mlp.fc12": "ffn_gate",
    "mlp.fc2": "ffn_down",
    "norm2": "layer_output_norm",
}
# The same under transformers' own names, which it can save too.
NOMIC_RENAMED = plugin.Naming.in_blocks(
    {
        **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
        "self_attn.o_proj": "attn_output",
        "post_attention_layernorm": "attn_output_norm",
        **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
        "post_mlp_layernorm": "layer_output_norm",
    },
    splits={"attn_qkv": plugin.split_evenly("attn_q", "attn_k", "attn_v")},
)
# BERT's classifier starts with its pooler. RoBERTa's has both layers, and leaves any pooler unused.
POOLER = {"pooler.dense": "cls", "classifier": "cls.output"}
TWO_LAYERS = {"classifier.dense": "cls", "classifier.out_proj": "cls.output", "classifier": "cls.output"}
NOT_POOLER = r"^lm_head\.|\bpooler\."


def bert_keys(config: plugin.Metadata, unused_positions: int = 0) -> dict[str, Any]:
    plugin.refuse_unless(config, {"position_embedding_type": "absolute", "is_decoder": False})
    positions = config.integer("max_position_embeddings", 512, least=unused_positions + 1)
    return plugin.huggingface_classifier(config) | {
        "context_length": positions - unused_positions,
        "embedding_length": config.integer("hidden_size", 768),
        "block_count": config.integer("num_hidden_layers", 12),
        "feed_forward_length": config.integer("intermediate_size", 3072),
        "attention.head_count": config.integer("num_attention_heads", 12),
        "attention.layer_norm_epsilon": config.number("layer_norm_eps", 1e-12),
        "hidden_activation": config.text("hidden_act", "gelu"),
    }


def roberta_keys(config: plugin.Metadata) -> dict[str, Any]:
    """Its positions start after the padding token's id."""
    return bert_keys(config, config.integer("pad_token_id", 1, least=0) + 1)


def without_unused_positions(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    count = checkpoint.settings.integer("context_length")
    if (unused := checkpoint.shape(POSITIONS)[-1] - count) <= 0:
        return checkpoint
    used = checkpoint.tensors[POSITIONS].rows(unused, count)
    return attrs.evolve(checkpoint, tensors={**checkpoint.tensors, POSITIONS: used})


def under_bert_names(config: plugin.Metadata, names: dict[str, str]) -> plugin.Metadata:
    """`names` has a family's own name for some of BERT's keys."""
    return config.defaulting({ours: config.get(theirs) for ours, theirs in names.items() if theirs in config})


def distilbert_keys(config: plugin.Metadata) -> dict[str, Any]:
    names = {
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "intermediate_size": "hidden_dim",
        "num_attention_heads": "n_heads",
        "hidden_act": "activation",
    }
    keys = bert_keys(under_bert_names(config, names)) | plugin.huggingface_classifier(config, "relu")
    return keys | {"attention.layer_norm_epsilon": 1e-12}


def nomic_keys(config: plugin.Metadata) -> dict[str, Any]:
    """The published configs have the keys of Nomic's own code, and later ones transformers' too."""
    plugin.refuse_unless(
        config,
        {
            "activation_function": "swiglu",
            "moe_every_n_layers": 0,
            "rotary_emb_fraction": 1,
            "rotary_emb_scale_base": None,
            **dict.fromkeys(("causal", "prenorm", "parallel_block", "use_rms_norm"), False),
            "rotary_emb_interleaved": False,
        },
    )
    names = {
        "hidden_size": "n_embd",
        "num_hidden_layers": "n_layer",
        "intermediate_size": "n_inner",
        "num_attention_heads": "n_head",
        "layer_norm_eps": "layer_norm_epsilon",
        "max_position_embeddings": "max_trained_positions",
        "rope_theta": "rotary_emb_base",
    }
    defaults = {"max_position_embeddings": 2048, "rope_theta": 1000, "hidden_act": "silu"}
    config = under_bert_names(config, names).defaulting(defaults)
    keys = bert_keys(config)
    size = config.integer("head_dim", keys["embedding_length"] // keys["attention.head_count"])
    return {
        **keys,
        "attention.key_length": size,
        "attention.value_length": size,
        "rope.scaling.dynamic_factor": config.number("rotary_scaling_factor", 0) or None,
        **plugin.huggingface_rope(config, size),
    }


BERT = plugin.HuggingFace(
    model_types=("bert",), settings=bert_keys, naming=naming("encoder.layer", BERT_BLOCK, POOLER, r"^cls\.")
)
ROBERTA = plugin.HuggingFace(
    model_types=("roberta", "xlm-roberta", "camembert"),
    settings=roberta_keys,
    naming=naming("encoder.layer", BERT_BLOCK, TWO_LAYERS, NOT_POOLER),
    finish=without_unused_positions,
)
MPNET = plugin.HuggingFace(
    model_types=("mpnet",),
    settings=lambda config: bert_keys(config, unused_positions=2),
    naming=naming(
        "encoder.layer",
        MPNET_BLOCK,
        TWO_LAYERS | {"encoder.relative_attention_bias": "attn_rel_b"},
        NOT_POOLER,
    ),
    finish=without_unused_positions,
)
DISTILBERT = plugin.HuggingFace(
    model_types=("distilbert",),
    defaults={"n_layers": 6},
    settings=distilbert_keys,
    naming=naming(
        "transformer.layer",
        DISTILBERT_BLOCK,
        {"pre_classifier": "cls", "classifier": "cls.output"},
        "^vocab_",
    ),
)
NOMIC = plugin.HuggingFace(
    model_types=("nomic_bert",),
    settings=nomic_keys,
    naming=naming("encoder.layers", NOMIC_BLOCK, POOLER | {"emb_ln": "token_embd_norm"}, r"^cls\.")
    | NOMIC_RENAMED,
)
