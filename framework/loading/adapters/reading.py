"""Finds adapters, tells their formats apart, and checks them against the model."""

from collections.abc import Iterable
from pathlib import Path

import attrs

from framework.errors import Error, FormatError, NotFoundError, blaming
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
from framework.loading.identify import Identified
from framework.loading.sources import as_hub_name, locate


def located(adapter: Adapter) -> Adapter:
    """With a local path, after any download."""
    named = as_hub_name(adapter.path) if isinstance(adapter.path, str) else None
    folder = _fetch_peft(named["repo"]) if named and not named["tag"] else None
    return attrs.evolve(adapter, path=folder or locate(adapter.path)[0])


def _fetch_peft(name: str) -> Path | None:
    from framework.loading.hub import Repository

    try:
        repository = Repository(name)
        if peft.WEIGHTS not in repository.names:
            if peft.PICKLE in repository.names:
                raise NotFoundError(f"{name}: {peft.PICKLE_ONLY}")
            if not any(file.endswith(".gguf") for file in repository.names):
                raise NotFoundError(f"{name} is not an adapter: it has no {peft.WEIGHTS}, and no GGUF file")
            return None
        repository.file(peft.WEIGHTS)
        return repository.file(peft.CONFIG).parent
    except Error:
        raise
    except Exception as error:  # the HTTP library's own errors have no common base with the hub's
        reason = str(error).strip().partition("\n")[0]
        raise NotFoundError(f"the adapter {name} is not a path, and the hub says: {reason}") from error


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
