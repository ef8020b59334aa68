"""From the flags of `serve` and its file of presets to the models that it offers."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import click

import framework
from framework.cli import generating, options
from framework.cli.presets import read_presets
from framework.cli.texts import text_or_file
from framework.generation.options import GenerationOptions

if TYPE_CHECKING:
    from framework.server import Offer
    from framework.server.shelf import Models

Given = dict[str, Any]

# What may differ from model to model.
model_options = options.together(
    click.option(
        "-a",
        "--alias",
        multiple=True,
        metavar="NAME[=MODEL]",
        help="Serve a model under this name. Repeatable.",
    ),
    options.chat_options,
    generating.default_options,
    options.load_options,
)


@click.command("preset", cls=options.Sectioned, add_help_option=False)
@options.model_argument
@model_options
def _preset(**_: Any) -> None:
    """Only its flags are used."""


def offered(
    loaded: Mapping[str, str], file: Path | None, given: Given, stack: contextlib.ExitStack
) -> "Models":
    """Those of the command line are loaded now, until `stack` ends. Without any, the stores' are offered."""
    shared, presets = read_presets(file, _preset) if file else ({}, {})
    # As for llama-server, the command line goes before the file.
    typed = {name: value for name, value in given.items() if value not in (None, ())}
    aliases = _aliases(typed.pop("alias", ()), loaded.values())
    if shared.keys() & {"alias", "model", "named_model"}:
        raise click.UsageError(f"{file}: a model or an alias belongs under a model's name, not under [*]")
    if "revision" in typed | shared and not (loaded or presets):
        raise click.UsageError("--revision needs a MODEL on the hub")
    offers = {}
    for name in dict.fromkeys([*loaded, *presets]):
        own = _layered(given, shared, presets.get(name, {}), typed)
        chosen = own.get("named_model") or own.get("model")
        if chosen and name in loaded:
            raise click.UsageError(
                f"{file}: [{name}] is for a model of the command line, so it cannot name one"
            )
        location = loaded.get(name) or chosen or name
        names = [each for listed in presets.get(name, {}).get("alias", ()) for each in _listed(listed)]
        offer = attrs.evolve(_offer(own), aliases=(*aliases.pop(name, ()), *names))
        if name in loaded:
            model = stack.enter_context(options.load_with(location, offer.options))
            offers[name] = attrs.evolve(offer, location=model)
        else:
            offers[name] = attrs.evolve(_fetched(offer), location=_here(location, offer.options))
    _require_distinct({name: offer.aliases for name, offer in offers.items()} | aliases)
    if not loaded:
        usual = _fetched(_offer(_layered(given, shared, typed)))
        return _with_stored(offers, usual, aliases)
    for name in aliases:
        raise click.UsageError(f"--alias names the model {name}, but those served are: {', '.join(offers)}")
    ids = [_listed(each)[0] for each in given["alias"] if "=" not in each]
    return _renamed(offers, ids[0]) if ids else offers


def _layered(*layers: Given) -> Given:
    """A later one replaces a setting, by whichever flag an earlier one gave it."""
    merged: Given = {}
    for layer in layers:
        for flags in ("template", "template_file"), ("cache_type", "memory_f32"):
            merged |= dict.fromkeys(flags if layer.keys() & flags else ())
        merged |= layer
    return merged


def _renamed(offers: dict[str, "Offer"], alias: str) -> dict[str, "Offer"]:
    """As for llama-server, the only model's first alias is its id."""
    (name, first), *others = offers.items()
    aliases = tuple(name if each == alias else each for each in first.aliases)
    return {alias: attrs.evolve(first, aliases=aliases), **dict(others)}


def _id(location: str) -> str:
    """A model's name is its own id. A file or a folder goes by its last name."""
    path = os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111 (a link keeps its name)
    return Path(path).name if os.path.lexists(path) else location


def by_id(locations: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for location in locations:
        if (name := _id(location)) in found:
            raise click.UsageError(f"two models would have the id {name}; rename one, or link to it")
        found[name] = location
    return found


def _listed(names: str) -> list[str]:
    if not all(found := [each.strip() for each in names.split(",")]):
        raise click.UsageError("an alias cannot be empty")
    return found


def _aliases(flags: Collection[str], locations: Collection[str]) -> dict[str, list[str]]:
    """By their models' ids."""
    found: dict[str, list[str]] = {}
    for flag in flags:
        names, _, model = flag.partition("=")
        if not model and len(locations) != 1:
            raise click.UsageError(f"say which model it is for: --alias {names}=MODEL")
        found.setdefault(_id(model or next(iter(locations))), []).extend(_listed(names))
    return found


def _offer(given: Given) -> "Offer":
    """Without its location."""
    from framework.chat import ChatOptions
    from framework.runtime.options import LoadOptions
    from framework.server import Offer

    chat = options.pick(ChatOptions, {**given, "template": text_or_file(given, "template")})
    defaults = generating.chosen_defaults(given)
    loading = {**options.loading(given), "generation_defaults": defaults}
    # A bad option should not have to wait for a request.
    ChatOptions(**chat), GenerationOptions(**defaults), LoadOptions(**loading)
    return Offer(None, options=loading, chat_options=chat)


def _here(location: str, loading: Mapping[str, Any]) -> Any:
    """What loads without the network, after any download. No request may start one."""
    from framework.loading.hub_names import as_hub_name
    from framework.loading.options import ReadOptions
    from framework.loading.stores import listing

    is_name = not os.path.lexists(location) and "revision" not in loading
    if is_name and (found := listing.find(location, as_hub_name(location))):
        return found
    return framework.pull(location, **options.pick(ReadOptions, dict(loading))).absolute()


def _fetched(offer: "Offer") -> "Offer":
    """With the files that its options name on this machine."""
    from framework.loading.adapters.reading import located

    loading = {name: value for name, value in offer.options.items() if name != "revision"}
    if "lora" in loading:
        loading["lora"] = [*map(located, loading["lora"])]
    if "tokenizer" in loading and not os.path.lexists(loading["tokenizer"]):
        loading["tokenizer"] = framework.load_tokenizer(loading["tokenizer"])
    if loading.get("draft") not in (None, "auto", "lookup"):
        loading["draft"] = _here(loading["draft"], {})
    return attrs.evolve(offer, options=loading)


def _require_distinct(aliases: Mapping[str, Collection[str]]) -> None:
    owners = {name.lower(): name for name in aliases}
    for name, listed in aliases.items():
        for alias in listed:
            if (owner := owners.setdefault(alias.lower(), name)) != name:
                raise click.UsageError(f"{alias} cannot be a name of both {owner} and {name}")


def _with_stored(own: dict[str, "Offer"], usual: "Offer", aliases: dict[str, list[str]]) -> "Models":
    def look() -> dict[str, "Offer"]:
        offers = dict(own)
        taken = {each.lower() for name, offer in own.items() for each in (name, *offer.aliases)}
        taken |= {each.lower() for listed in aliases.values() for each in listed}
        for model in framework.list_models():
            names = model.name, *model.aliases
            if model.name.lower() not in taken and not any(each in own for each in names):
                added = [each for name in names for each in aliases.get(name, ())]
                free = [each for each in model.aliases if each.lower() not in taken]
                offers[model.name] = attrs.evolve(usual, location=model, aliases=(*added, *free))
        return offers

    known = {each for name, offer in look().items() for each in (name, *offer.aliases)}
    for name in aliases.keys() - known:
        raise click.UsageError(f"--alias names the model {name}, which `framework models` does not list")
    return look
