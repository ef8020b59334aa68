"""Small random encoders."""

from framework.testing import small_config


def _config(model_type, **changes):
    config = small_config(model_type, **changes)
    del config["num_key_value_heads"]
    return config


CONFIGS = {
    "bert": _config("bert"),
    "roberta": _config("roberta", pad_token_id=1, type_vocab_size=1, layer_norm_eps=1e-5),
    "xlm-roberta": _config("xlm-roberta", pad_token_id=1, type_vocab_size=1, hidden_size=104),  # heads of 26
    "mpnet": _config("mpnet", pad_token_id=1),
    "distilbert": {
        "model_type": "distilbert",
        "vocab_size": 300,
        "dim": 128,
        "hidden_dim": 160,
        "n_layers": 2,
        "n_heads": 2,
        "max_position_embeddings": 1024,
    },
    "nomic_bert": _config("nomic_bert", pad_token_id=0),
    "modernbert": _config(
        "modernbert", num_hidden_layers=4, local_attention=24, cls_token_id=0, sep_token_id=0
    ),
    "gemma": small_config(
        "gemma3_text",
        use_bidirectional_attention=True,
        vocab_size=257,  # llama.cpp's converter cuts the embeddings to the tokenizer's size
        head_dim=48,
        query_pre_attn_scalar=48,
        sliding_window=24,
        num_hidden_layers=6,
    ),
}
