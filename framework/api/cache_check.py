"""Refuses a rounded cache for a model whose predictions it would spoil."""

import numpy as np

from framework.errors import OptionError
from framework.formats.codecs import Floats
from framework.loading.finding import tokenizer_of
from framework.loading.identify import Identified
from framework.runtime.options import LoadOptions

# KL divergence in nats a token. Sound models stay below 0.005, and Pythia-70M has 0.16.
_MOST_DIVERGENCE = 0.05
_QUICKLY_LOADED = 1 << 31
_TOKENS = 96
_TEXT = (
    "The capital of France is Paris, and the capital of the United Kingdom is London. There are seven days "
    "in a week, and twelve months in a year. When the rain had stopped, the children went down to the river "
    "to see how far the water had risen. Their father had told them not to cross the bridge, so they stood "
    "on the bank and threw stones at the branches that went by."
)


def is_in_doubt(found: Identified, options: LoadOptions) -> bool:
    """The check costs a second load, so a large model gets it only for a reason, such as biased keys."""
    tensors = found.checkpoint.tensors
    return options.cache_type == "q8_0" and (
        found.blueprint.cache_type == "f32"
        or any(name.endswith((".attn_k.bias", ".attn_qkv.bias")) for name in tensors)
        or sum(tensor.nbytes for tensor in tensors.values()) < _QUICKLY_LOADED
    )


def probe_tokens(found: Identified, options: LoadOptions) -> list[int]:
    blueprint = found.blueprint
    tokenizer = tokenizer_of(found.checkpoint, found.info(), options)
    ids = tokenizer.encode(_TEXT) if tokenizer else []
    return [each % blueprint.n_vocab for each in ids or _TEXT.encode()][
        : min(_TOKENS, blueprint.context_length)
    ]


def require_close(exact: Floats, rounded: Floats) -> None:
    """Of the logits with each cache."""
    with np.errstate(all="ignore"):
        first, second = (each - np.logaddexp.reduce(each, axis=1, keepdims=True) for each in (exact, rounded))
        divergence = np.nansum(np.exp(first) * (first - second)) / len(exact)
    if divergence > _MOST_DIVERGENCE:
        raise OptionError(
            f"a q8_0 cache is too coarse for this model: it moves the predictions by {divergence:.2f} nats a "
            "token; leave cache_type out"
        )
