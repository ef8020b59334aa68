"""Small random checkpoints, with transformers as their reference."""

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from framework.errors import NotFoundError
from framework.formats.codecs import Floats


def require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise NotFoundError(f"{error}; framework.testing needs torch and transformers installed") from error


def small_config(model_type: str, **changes: Any) -> dict[str, Any]:
    """The settings of a two-layer model, by the names that most of transformers' architectures use."""
    return {
        "model_type": model_type,
        "vocab_size": 300,
        "hidden_size": 128,
        "intermediate_size": 160,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        **changes,
    }


def random_checkpoint(folder: Path, config: Mapping[str, Any], seed: int = 0, **saving: Any) -> Any:
    """Saves a random model with a byte-level tokenizer, and returns transformers' own copy.

    Every parameter is random, norms and biases too, and large enough that a wrong graph shows.
    """
    torch, transformers = require("torch"), require("transformers")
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
    write_byte_tokenizer(Path(folder))
    return model


def write_byte_tokenizer(folder: Path) -> None:
    """Id 0 is <|endoftext|>, and ids 1 to 256 are the bytes."""
    library = require("tokenizers")
    byte_level = library.pre_tokenizers.ByteLevel
    tokens = ["<|endoftext|>", *sorted(byte_level.alphabet())]
    tokenizer = library.Tokenizer(library.models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = library.decoders.ByteLevel()
    tokenizer.add_special_tokens(tokens[:1])
    tokenizer.save(str(folder / "tokenizer.json"))


def reference_logits(model: Any, ids: Iterable[int]) -> Floats:
    """transformers' logits for every position."""
    torch = require("torch")
    with torch.no_grad():
        logits: Floats = model(torch.tensor([list(ids)])).logits[0].float().numpy()
    return logits
