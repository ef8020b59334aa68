"""Small random encoders."""

import json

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

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"

TEXTS = ["a", "The cat sat on the mat.", "", "Grüße aus 東京 😀", " two  spaces ", "long " * 30]


def write_framing_tokenizer(folder, opens=True, words=(), controls=()):
    """Bytes, framed as by BERT if it `opens`, and else only closed, with <|endoftext|>."""
    from tokenizers import Tokenizer, processors

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    marks = ["[CLS]", "[SEP]"] if opens else ["<|endoftext|>"]
    tokenizer.add_special_tokens(marks)
    single = " ".join([*marks[:-1], "$A", mark := marks[-1]])
    tokenizer.post_processor = processors.TemplateProcessing(
        single, f"{single} $B:1 {mark}:1", [(each, tokenizer.token_to_id(each)) for each in marks]
    )
    tokenizer.add_tokens(list(words))
    tokenizer.add_special_tokens(list(controls))
    tokenizer.save(str(folder / "tokenizer.json"))
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if opens else [])]
    config = {
        "tokenizer_class": "TokenizersBackend",
        "pad_token": mark,
        "eos_token": mark,
        "model_input_names": names,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
