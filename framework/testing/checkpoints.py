"""Small random checkpoints, with transformers as their reference."""

import importlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from framework.errors import NotFoundError
from framework.formats.codecs import Floats

_SMALL_WINDOW = 24
_DEEPEST = 8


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


def _settings(config: Mapping[str, Any]) -> Any:
    special_ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    return require("transformers").AutoConfig.for_model(**{**special_ids, **config})


def exercising(config: Mapping[str, Any]) -> dict[str, Any]:
    """With a window that a short text outgrows, and layers of each kind, unless `config` states those."""
    config = dict(config)
    if "sliding_window" not in config and getattr(_settings(config), "sliding_window", None):
        config["sliding_window"] = _SMALL_WINDOW

    def kinds(n_layer: int) -> set[str]:
        try:
            return set(
                getattr(_settings({**config, "num_hidden_layers": n_layer}), "layer_types", None) or ()
            )
        except Exception:  # the config has a list for its own number of layers
            return set()

    if "layer_types" not in config and (n_layer := config.get("num_hidden_layers")):
        every_kind = kinds(_DEEPEST)
        depths = (each for each in range(n_layer, _DEEPEST + 1) if kinds(each) >= every_kind)
        config["num_hidden_layers"] = next(depths, n_layer)
    return config


def random_checkpoint(
    folder: Path, config: Mapping[str, Any], seed: int = 0, *, auto_class: str | None = None, **saving: Any
) -> Any:
    """Saves a random model with a byte-level tokenizer, and returns transformers' own copy.

    `auto_class` is the name of transformers' class for another task than generating, such as "AutoModel".

    Every parameter is random, norms and biases too, and large enough that a wrong graph shows.
    """
    torch, transformers = require("torch"), require("transformers")
    torch.manual_seed(seed)
    settings = _settings(config)
    is_causal = type(settings) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText
    kind = getattr(transformers, auto_class) if auto_class else kind
    # torch's grouped product refuses experts whose rows are not a multiple of 16 bytes.
    model = kind.from_config(settings, attn_implementation="eager", experts_implementation="eager").eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, 1.5 * parameter.shape[-1] ** -0.5)
            else:
                # A norm that starts at 0 multiplies by 1 + weight.
                is_offset = "bias" in name or ("norm" in name and not parameter.any())
                parameter.normal_(0 if is_offset else 1, 0.2)
        for name, buffer in model.named_buffers():
            # A router's bias, which training sets by other means than gradients.
            if re.search(r"(expert|correction)_bias$", name):
                buffer.normal_(0, 0.2)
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


def reference_states(model: Any, ids: Iterable[int], segments: Iterable[int] | None = None) -> Floats:
    """transformers' final hidden states for every position."""
    torch = require("torch")
    given = {} if segments is None else {"token_type_ids": torch.tensor([list(segments)])}
    with torch.no_grad():
        states: Floats = (
            model.base_model(torch.tensor([list(ids)]), **given).last_hidden_state[0].float().numpy()
        )
    return states
