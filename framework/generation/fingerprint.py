"""Tells apart models that would compute different states, whatever their files are called."""

import hashlib
import json
from collections.abc import Iterator, Mapping

import numpy as np

from framework.formats.tensor import Tensor
from framework.loading.adapters.adapter import as_adapters
from framework.loading.adapters.reading import read_adapters
from framework.loading.identify import Identified
from framework.runtime.options import LoadOptions

_BLOCK = 4096


def _summaries(tensors: Mapping[str, Tensor]) -> Iterator[bytes]:
    """Every byte counts, but as part of its block's sum, which takes a tenth of the time of hashing it."""
    for name, tensor in sorted(tensors.items()):
        yield f"{name} {tensor.type} {tensor.shape}".encode(errors="replace")
        for start, stop in tensor.chunks():
            data = np.ascontiguousarray(tensor.read(start, stop)).reshape(-1)
            whole = len(data) - len(data) % _BLOCK
            words = data[:whole].view("<u8").reshape(-1, _BLOCK // 8)
            # By rows and by columns, so that values which change places show too.
            yield words.sum(0).tobytes() + words.sum(1).tobytes() + data[whole:].tobytes()


def _digest(tensors: Mapping[str, Tensor], seed: bytes = b"") -> bytes:
    digest = hashlib.sha256(seed)
    for summary in _summaries(tensors):
        digest.update(summary)
    return digest.digest()


def adapters_fingerprint(found: Identified, options: LoadOptions) -> bytes:
    """To take when loading: an adapter in training is soon overwritten."""
    adaptation = read_adapters(as_adapters(options.lora), found)
    replaced = adaptation.replace(found.checkpoint.tensors)
    return _digest({name: replaced[name] for name in adaptation.trained} | adaptation.apart())


def fingerprint(found: Identified, options: LoadOptions, adapters: bytes) -> bytes:
    settings = {key: np.asarray(value, float).tolist() for key, value in found.blueprint.settings.items()}
    overrides = {key: str(value) for key, value in (options.overrides or {}).items()}
    cache_type = options.cache_type or found.blueprint.cache_type
    described = [found.reading.architecture.name, settings, overrides, options.quantize, cache_type]
    return _digest(found.checkpoint.tensors, json.dumps(described, sort_keys=True).encode() + adapters)
