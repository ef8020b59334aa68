"""Models for tests: real ones from the hub, and small random ones with transformers as their reference."""

import numpy as np

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
PYTHIA = "EleutherAI/pythia-70m"

TINY_LLAMA = {
    "model_type": "llama",
    "vocab_size": 300,
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}


def random_checkpoint(folder, config, seed=0, **saving):
    """Saves a random model with a byte-level tokenizer, and returns transformers' own copy.

    Every parameter is random, norms and biases too, and large enough that a wrong graph shows.
    """
    import torch
    import transformers

    torch.manual_seed(seed)
    settings = transformers.AutoConfig.for_model(**{"bos_token_id": 0, "eos_token_id": 0, **config})
    model = transformers.AutoModelForCausalLM.from_config(settings, attn_implementation="eager").eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, 1.5 * parameter.shape[-1] ** -0.5)
            else:
                parameter.normal_(0 if "bias" in name else 1, 0.2)
    model.save_pretrained(folder, **saving)
    write_byte_tokenizer(folder)
    return model


def write_byte_tokenizer(folder):
    """Id 0 is <|endoftext|>, and ids 1 to 256 are the bytes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokens = ["<|endoftext|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(tokens[:1])
    tokenizer.save(str(folder / "tokenizer.json"))


def reference_logits(model, ids):
    """transformers' logits for every position."""
    import torch

    with torch.no_grad():
        return model(torch.tensor([list(ids)])).logits[0].float().numpy()


def random_ids(count, seed=0, n_vocab=257):
    return np.random.default_rng(seed).integers(1, n_vocab, count).tolist()
