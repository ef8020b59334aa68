"""Which layers attend through a sliding window, and how wide it is."""

from collections.abc import Callable, Collection
from typing import Any

from framework.errors import UnsupportedError
from framework.formats.metadata import Metadata
from framework.plugin.architecture import Checkpoint

_MOST_LAYERS = 1 << 12
FULL, SLIDING = "full_attention", "sliding_attention"
_SIZE, _PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"


def _slides(layer: int, period: int) -> bool:
    return not period or (layer + 1) % period > 0


def window_settings(checkpoint: Checkpoint, period: int = 1, size: int = 0) -> dict[str, list[int]]:
    """The setting `windows`: a size for each layer, 0 for full attention.

    Unless the file says otherwise, every `period`th layer is full (0: none is), and the rest have `size`.
    An encoder's files state the whole span around a token, and its setting is the reach to one side.
    """
    stated = checkpoint.settings
    n_layer = stated.integer("block_count", most=len(checkpoint.tensors))
    if isinstance(stated.get(_PATTERN), list):
        flags = stated.flags(_PATTERN, count=n_layer)
        size = stated.integer(_SIZE, size or None, least=0) if any(flags) else 0
    else:
        period = stated.integer(_PATTERN, period, least=0)
        flags = [_slides(layer, period) for layer in range(n_layer)]
        size = stated.integer(_SIZE, size, least=0) if any(flags) else 0
    if checkpoint.is_encoder and size:
        size = size // 2 + 1
    return {"windows": [size * flag for flag in flags]}


def layer_count(config: Metadata) -> int:
    """Bounded, so that a list of that length can be made."""
    return config.integer("num_hidden_layers", most=_MOST_LAYERS)


def layer_types(config: Metadata, implemented: Collection[str]) -> list[str] | None:
    """Each layer's kind, if config.json lists them."""
    if "layer_types" not in config:
        return None
    kinds = config.texts("layer_types", count=layer_count(config))
    if not set(kinds) <= set(implemented):
        raise UnsupportedError(f"layer_types other than {' and '.join(implemented)} are not implemented")
    return kinds


def huggingface_windows(config: Metadata, default: int | Callable[[int], bool] = 1) -> dict[str, Any]:
    """GGUF's window keys. Without `layer_types`, `default` is a period, or says whether a layer slides."""
    if kinds := layer_types(config, (FULL, SLIDING)):
        flags = [kind == SLIDING for kind in kinds]
    else:
        layers = range(layer_count(config))
        flags = [default(layer) if callable(default) else _slides(layer, default) for layer in layers]
        flags = [flag and "sliding_window" in config for flag in flags]
    return {_SIZE: config.integer("sliding_window") if any(flags) else None, _PATTERN: flags}
