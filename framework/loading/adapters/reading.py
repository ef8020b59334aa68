"""Finds adapters, tells their formats apart, and checks them against the model."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

import attrs

from framework.errors import FormatError, NotFoundError, blaming
from framework.formats import gguf, legacy
from framework.formats.container import Source
from framework.formats.foreign import explain
from framework.formats.safetensors import is_safetensors
from framework.loading.adapters import peft
from framework.loading.adapters.adapter import Adapter
from framework.loading.adapters.applying import Adaptation
from framework.loading.adapters.changes import Base, Changes
from framework.loading.adapters.experts import in_the_models_form, with_trained_scales
from framework.loading.adapters.ggla import read_ggla
from framework.loading.adapters.gguf import read_gguf
from framework.loading.hub_names import HubName, as_hub_name
from framework.loading.identify import Identified
from framework.loading.sources import locate


def located(adapter: Adapter) -> Adapter:
    """With a local path, after any download."""
    named = as_hub_name(adapter.path) if isinstance(adapter.path, str) else None
    if not named:
        return attrs.evolve(adapter, path=locate(adapter.path).source.path)
    from framework.loading.hub import advising

    with advising(named, f"hf download {named.repo}"):  # `framework pull` takes only models
        folder = None if named.tag else _fetch_peft(named)
        return attrs.evolve(adapter, path=folder or locate(adapter.path).source.path)


def _fetch_peft(name: HubName) -> Path | None:
    from framework.loading.hub import Repository

    repository = Repository(name)
    weights, config = (posixpath.join(name.folder, each) for each in (peft.WEIGHTS, peft.CONFIG))
    if weights not in repository.names:
        if peft.PICKLE in repository.names:
            raise NotFoundError(f"{name}: {peft.PICKLE_ONLY}")
        if not any(file.endswith(".gguf") for file in repository.names):
            raise NotFoundError(f"{name} is not an adapter: it has no {peft.WEIGHTS}, and no GGUF file")
        return None
    repository.file(weights)
    folder = repository.file(config).parent
    repository.remember()
    return folder


@attrs.frozen
class OpenAdapter(Adapter):
    """Holds its files open, so that all who read it get one version."""

    changes: Changes = attrs.field(kw_only=True, repr=False)


def opened(adapter: Adapter, found: Identified) -> OpenAdapter:
    if isinstance(adapter, OpenAdapter):
        return adapter
    adapter, base = located(adapter), Base(found)
    with blaming(adapter.path):
        changes = _read(adapter, base)
        changes = attrs.evolve(changes, low_rank=in_the_models_form(changes.low_rank, base))
        if not (changes.low_rank or changes.replaced):
            raise FormatError("the adapter has no tensors")
        for group in changes.low_rank, changes.replaced:
            for name, change in group.items():
                base.require(name, change.shape)
        changes = with_trained_scales(changes, base)
    return OpenAdapter(adapter.path, adapter.strength, adapter.reorder, changes=changes)


def read_adapters(adapters: Iterable[Adapter], found: Identified) -> Adaptation:
    adaptation = Adaptation()
    for adapter in adapters:
        changes = opened(adapter, found).changes
        if adapter.strength:
            adaptation.add(changes, float(adapter.strength))
    return adaptation


def _read(adapter: Adapter, base: Base) -> Changes:
    source = Source((Path(adapter.path),))
    head = source.head()
    if source.path.is_dir() or is_safetensors(head):
        return peft.read_peft(source.path, base)
    if head.startswith(gguf.MAGIC):
        return read_gguf(gguf.Gguf(source), base)
    if head[:4] in legacy.MAGICS:
        return read_ggla(legacy.Legacy(source), base, adapter.reorder)
    raise FormatError(f"not a GGUF, ggla or PEFT adapter: {explain(head)}")
