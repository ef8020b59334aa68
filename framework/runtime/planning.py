"""Joins the loader to the placement: what a model needs of its devices, and what it then gets."""

from collections.abc import Sequence

from framework.formats.tensor import Tensor
from framework.native.bindings import native
from framework.plugin.architecture import EMBEDDINGS, OUTPUT, Blueprint
from framework.runtime.devices.hosts import Host
from framework.runtime.devices.placement import Needs, place
from framework.runtime.footprint import Footprint
from framework.runtime.options import LoadOptions

_USUAL_CONTEXT = 8192  # the tokens to leave room for, unless a context length is given
_USUAL_PREFIXES = 256 << 20  # the bytes of prefix cache to leave room for, unless its size is given
_MOST_PREFIXES = 4  # but no more than so many whole contexts
_CACHE_STEP = 1024  # on a device the cache grows by a quarter, rounded up to this many tokens
# For what a backend allocates by itself, where running out would abort, and for the graphs that are kept.
_SPARE = (384 << 20) + native.KEPT_GRAPH_BYTES


def plan(
    host: Host,
    tensors: dict[str, Tensor],
    blueprint: Blueprint,
    options: LoadOptions,
    model: native.Engine,
) -> dict[str, str]:
    """The device of each tensor. Adds an output to `tensors` if tied embeddings are needed in two places.

    `model` needs no weights: it says only how large its cache is.
    """
    sizes = {name: tensor.nbytes for name, tensor in tensors.items()}
    is_tied = EMBEDDINGS in tensors and OUTPUT not in tensors and not model.is_encoder()
    if is_tied:
        sizes[OUTPUT] = sizes[EMBEDDINGS]

    n_tokens = options.context_length or min(blueprint.context_length, _USUAL_CONTEXT)
    footprint = Footprint(model.page_costs())
    prefixes = _USUAL_PREFIXES if options.prefix_cache_bytes is None else options.prefix_cache_bytes
    n_cells = n_tokens + n_tokens // 4 + _CACHE_STEP
    batch_size = options.batch_size_for(blueprint, model.is_encoder())
    one = footprint.of(n_cells, batch_size)
    cache = (options.cache_bytes or one + min(prefixes, _MOST_PREFIXES * one)) // max(blueprint.n_layer, 1)
    in_blocks = [each for name, each in tensors.items() if name.startswith("blk.")]
    widest = max((_widest_activation(each, blueprint) for each in in_blocks), default=0)
    # A token's share of a step: its logits, some of the widest activations, and its row of the mask, which
    # is worked out in up to two F32 copies.
    per_token = 4 * (blueprint.n_vocab + 6 * widest) + 10 * n_cells
    # One layer's cache more, for while it grows; and the state that padding writes to.
    workspace = _SPARE + cache + footprint.state_bytes + min(batch_size, n_cells) * per_token
    offloaded = 0 if options.offload_batch == 0 else max((each.nbytes for each in in_blocks), default=0)

    placed = place(Needs(sizes, blueprint.n_layer, cache, workspace, offloaded), options, host.devices())
    if is_tied and placed[OUTPUT] != placed[EMBEDDINGS]:
        tensors[OUTPUT] = tensors[EMBEDDINGS]
    return placed


def _widest_activation(weight: Tensor, blueprint: Blueprint) -> int:
    """A stack has a result for each of a token's experts."""
    used = blueprint.settings.get("experts_used", 1) if len(weight.shape) > 2 else 1
    return max(weight.shape[:2]) * int(max(used) if isinstance(used, Sequence) else used)


def room_left(host: Host) -> dict[str, int]:
    """What each device can spare for its cache, once the weights are on it."""
    return {each.name: max(0, each.free_bytes - _SPARE) for each in host.devices()}
