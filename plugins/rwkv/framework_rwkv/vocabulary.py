"""RWKV's own files hold no vocabulary, and only three are in use, so the size tells which."""

import importlib.metadata
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from framework import load_tokenizer

if TYPE_CHECKING:
    from framework.text.vocabulary import Vocabulary

# From the number of tokens to the most rows that models pad it to.
_WORLD_SIZES = range(65530, 65536 + 1)
_NEOX_SIZES = range(50277, 50432 + 1)

_WORLD_LIST = "rwkv/rwkv_vocab_v20230424.txt"
_NEOX_REPOSITORY = "EleutherAI/pythia-70m"
_ADVICE = "Until then the model takes only token ids, unless it is given a tokenizer."

logger = logging.getLogger("framework.rwkv")


def vocabulary_of_size(n_vocab: int) -> "Vocabulary | None":
    from framework.text.legacy import byte_vocabulary

    if n_vocab == 256:
        return byte_vocabulary()
    if n_vocab in _WORLD_SIZES:
        return _world()
    return _neox() if n_vocab in _NEOX_SIZES else None


def _world() -> "Vocabulary | None":
    from framework.text.legacy import from_world_list

    try:
        listing = Path(str(importlib.metadata.distribution("rwkv").locate_file(_WORLD_LIST))).read_text(
            "utf-8"
        )
    except (importlib.metadata.PackageNotFoundError, OSError):
        logger.warning("This model's vocabulary is in the rwkv package: run `pip install rwkv`. %s", _ADVICE)
        return None
    return attrs.evolve(from_world_list(listing), chat_template="rwkv-world")


def _neox() -> "Vocabulary | None":
    import huggingface_hub

    path = huggingface_hub.try_to_load_from_cache(_NEOX_REPOSITORY, "tokenizer.json")
    if not isinstance(path, str):
        logger.warning(
            "This model has no vocabulary; fetching GPT-NeoX's, once, from %s on the Hugging Face hub",
            _NEOX_REPOSITORY,
        )
        try:
            path = huggingface_hub.hf_hub_download(_NEOX_REPOSITORY, "tokenizer.json")
        except Exception as error:  # the HTTP library's own errors have no common base with the hub's
            reason = str(error).strip().partition("\n")[0]
            logger.warning("Fetching it failed (%s); load the model again when online. %s", reason, _ADVICE)
            return None
    return attrs.evolve(load_tokenizer(Path(path).parent).vocabulary, bos_id=0, eos_id=0)
