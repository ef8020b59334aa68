"""RWKV's own files hold no vocabulary, and only three are in use, so the size tells which."""

import importlib.metadata
import logging
from pathlib import Path

import attrs

from framework import load_tokenizer, plugin

_WORLD_LIST = "rwkv/rwkv_vocab_v20230424.txt"
_NEOX_REPOSITORY = "EleutherAI/pythia-70m"
_ADVICE = "Until then the model takes only token ids, unless it is given a tokenizer."

logger = logging.getLogger("framework.rwkv")


def _world() -> plugin.Vocabulary | None:
    try:
        listing = Path(str(importlib.metadata.distribution("rwkv").locate_file(_WORLD_LIST))).read_text(
            "utf-8"
        )
    except (importlib.metadata.PackageNotFoundError, OSError):
        logger.warning("This model's vocabulary is in the rwkv package: run `pip install rwkv`. %s", _ADVICE)
        return None
    return attrs.evolve(plugin.from_world_list(listing), chat_template="rwkv-world")


def _neox() -> plugin.Vocabulary | None:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(_NEOX_REPOSITORY, "tokenizer.json")
    try:
        tokenizer = load_tokenizer(cached if isinstance(cached, str) else f"hf.co/{_NEOX_REPOSITORY}")
    except plugin.NotDownloadedError as error:
        raise plugin.NotDownloadedError(
            f"this model has no vocabulary, and uses GPT-NeoX's: {error}"
        ) from None
    except plugin.NotFoundError as error:
        logger.warning(
            "This model uses GPT-NeoX's vocabulary: %s; load the model again when online. %s", error, _ADVICE
        )
        return None
    return attrs.evolve(tokenizer.vocabulary, bos_id=0, eos_id=0)


# Numbers of embeddings (models pad their vocabularies), with the name, GGUF's algorithm and the reader.
_KNOWN = [
    (range(256, 257), "the bytes", "rwkv", plugin.byte_vocabulary),
    (range(65530, 65537), "World", "rwkv", _world),
    (range(50277, 50433), "GPT-NeoX-20B", "gpt2", _neox),
]


def with_vocabulary_by_size(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    n_vocab = checkpoint.shape("token_embd.weight")[-1]
    for sizes, name, algorithm, read in _KNOWN:
        if n_vocab in sizes:
            grounds = f"the file has no vocabulary, and {n_vocab:,} embeddings fit {name}"
            assumed = checkpoint.assuming("tokenizer.ggml.model", algorithm, grounds)
            return attrs.evolve(assumed, read_vocabulary=lambda _: read())  # noqa: B023 (the loop ends here)
    return checkpoint
