"""The stores' models in one list, where each name means one of them."""

import itertools
from collections.abc import Iterable

import attrs

from framework.loading.hub_names import HubName
from framework.loading.stores import hub_cache, llama_cpp, lm_studio, ollama
from framework.loading.stores.stored import StoredModel


def list_models() -> list[StoredModel]:
    """Nothing but the stores' folders and manifests is read, so some may be of a kind that no plugin runs."""
    return _with_others(hub_cache.models())


def find(text: str, named: HubName | None) -> StoredModel | None:
    """In another program's store. What the hub's cache has is left to the hub, which may have news."""
    models = _with_others(hub_cache.CachedRepository.named(named.repo).models()) if named else list_models()
    for wanted in text, *([str(named)] if named and not named.folder else []):
        for model in models:
            if wanted.lower() in map(str.lower, (model.name, *model.aliases)):
                return None if named and model.store == hub_cache.STORE else model
    return None


def _with_others(cached: Iterable[StoredModel]) -> list[StoredModel]:
    """A name belongs to the first that has it. A later one gets its store's name in front."""
    found: dict[str, StoredModel] = {}
    for model in itertools.chain(cached, ollama.models(), lm_studio.models(), llama_cpp.models()):
        name = f"{model.store}/{model.name}" if model.name.lower() in found else model.name
        found.setdefault(name.lower(), attrs.evolve(model, name=name))
    taken, models = set(found), []
    for model in found.values():
        aliases = tuple(each for each in model.aliases if each.lower() not in taken)
        taken.update(map(str.lower, aliases))
        models.append(attrs.evolve(model, aliases=aliases))
    return models
