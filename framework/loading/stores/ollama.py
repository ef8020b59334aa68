"""Ollama's store: manifests/HOST/NAMESPACE/MODEL/TAG lists a model's layers, each a file in blobs/."""

import contextlib
import json
import re
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from framework.errors import Error, FormatError, UnsupportedError, blaming
from framework.loading.paths import children, expanded, from_environment, settings_in, text_of
from framework.loading.preset import Preset
from framework.loading.stores.stored import StoredModel
from framework.validation import is_integer

STORE = "ollama"

_LAYER = "application/vnd.ollama.image."
_TEMPLATE = "tokenizer.chat_template"
_READ = ("model", "adapter", "template", "prompt", "system", "messages", "params", "config")
# These change nothing in the answer to a text.
_IDLE_LAYERS = ("license", "projector", "draft", "embed")
_IDLE_PARAMETERS = {
    "num_batch",
    "num_gpu",
    "main_gpu",
    "num_thread",
    "use_mmap",
    "use_mlock",
    "numa",
    "low_vram",
}
_IDLE_PARAMETERS |= {"draft_num_predict", "f16_kv", "logits_all", "vocab_only", "embedding_only", "num_gqa"}
# Ollama itself no longer reads these.
_IDLE_PARAMETERS |= {"tfs_z", "penalize_newline", "rope_frequency_base", "rope_frequency_scale"}
# Each parameter's key under `general.sampling.`
_SAMPLING = {
    **{name: name for name in ("top_k", "top_p", "min_p", "typical_p", "seed", "stop")},
    **{name: name for name in ("mirostat", "mirostat_tau", "mirostat_eta")},
    "temperature": "temp",
    "repeat_penalty": "penalty_repeat",
    "repeat_last_n": "penalty_last_n",
    "presence_penalty": "penalty_present",
    "frequency_penalty": "penalty_freq",
    "num_predict": "max_tokens",
    "num_keep": "keep",
}

Layers = tuple[tuple[str, Path], ...]


@attrs.frozen(kw_only=True)
class _OllamaModel(StoredModel):
    layers: Layers = attrs.field(repr=False)  # each one's kind and file

    def preset(self) -> Preset:
        with blaming(self.name):
            return _preset(self.layers)


def _folders() -> list[Path]:
    chosen = from_environment("OLLAMA_MODELS")
    # The second is that of the service which Ollama's installer for Linux sets up.
    return [chosen] if chosen else [expanded("~/.ollama/models"), Path("/usr/share/ollama/.ollama/models")]


def models() -> Iterator[StoredModel]:
    for folder in _folders():
        for manifest in children(folder / "manifests", "*/*/*/*"):
            with contextlib.suppress(Error, OSError):  # a damaged one must not hide the others
                layers = _layers(folder, settings_in(manifest))
                for weights in [file for kind, file in layers if kind == "model"][:1]:
                    name, *aliases = _names(*manifest.parts[-4:])
                    yield _OllamaModel(
                        name=name,
                        aliases=tuple(aliases),
                        store=STORE,
                        path=weights,
                        size=weights.stat().st_size,
                        modified=manifest.stat().st_mtime,
                        layers=layers,
                    )


def _names(host: str, namespace: str, model: str, tag: str) -> list[str]:
    """The shortest that has a tag comes first."""
    names = [f"{host}/{namespace}/{model}"]
    if host == "registry.ollama.ai":
        names.insert(0, model if namespace == "library" else f"{namespace}/{model}")
    return [f"{name}:{tag}" for name in names] + (names if tag == "latest" else [])


def _layers(folder: Path, manifest: dict[str, Any]) -> Layers:
    listed, config = manifest.get("layers"), manifest.get("config")
    layers = []
    for layer in listed if isinstance(listed, list) else ():
        match layer:
            case {"mediaType": str(kind), "digest": str(digest)}:
                layers.append((kind.removeprefix(_LAYER), _blob(folder, digest)))
            case _:
                raise FormatError("a layer has no type or no digest")
    with contextlib.suppress(Error, TypeError, KeyError):
        layers.append(("config", _blob(folder, config["digest"])))  # type: ignore[index]
    return tuple(layers)


def _blob(folder: Path, digest: str) -> Path:
    if not re.fullmatch("sha256[:-][0-9a-fA-F]{64}", digest):
        raise FormatError("a layer's digest is not one")
    return folder / "blobs" / digest.replace(":", "-")


def _preset(layers: Layers) -> Preset:
    from framework.loading.stores import go_templates

    kinds = [kind for kind, _ in layers]
    for kind in kinds:
        if kind not in (*_READ, *_IDLE_LAYERS):
            raise UnsupportedError(
                f"its manifest has a layer of the type {kind[:80]}, which is not implemented"
            )
    if kinds.count("model") > 1:
        raise UnsupportedError("its manifest has several layers of weights, which is not implemented")
    files = {"template" if kind == "prompt" else kind: file for kind, file in layers}
    parameters = _json(files, "params", dict)
    context_length = parameters.pop("num_ctx", None)
    if context_length is not None and not is_integer(context_length):
        raise FormatError(f"num_ctx must be an integer, not {reprlib.repr(context_length)}")
    values, defaults = _sampling(parameters) | _opening(files), {}
    # Ollama writes such a model's prompts with code of its own, after the template that the model came with.
    if "config" in files and settings_in(files["config"]).get("renderer"):
        defaults[_TEMPLATE] = go_templates.refusal("Ollama has this model's template in its own code")
    elif "template" in files:
        template = go_templates.as_jinja(text_of(files["template"]))
        values |= {_TEMPLATE: template, f"{_TEMPLATE}.tool_use": ""}
    return Preset(
        values=values,
        defaults=defaults,
        adapters=tuple(file for kind, file in layers if kind == "adapter"),
        context_length=context_length if context_length and context_length > 0 else None,
    )


def _json(files: dict[str, Path], kind: str, shape: type) -> Any:
    try:
        found = json.loads(text_of(files[kind])) if kind in files else None
    except (ValueError, RecursionError):
        found = ""
    if not isinstance(found, shape | None):
        raise FormatError(f"its {kind} layer is damaged; pull or create it again with Ollama")
    return found or shape()


def _sampling(parameters: dict[str, Any]) -> dict[str, Any]:
    for name in sorted(parameters.keys() - _SAMPLING.keys() - _IDLE_PARAMETERS):
        raise UnsupportedError(f"its parameter {name[:80]} is not implemented; give the path of its weights")
    values = {key: parameters[name] for name, key in _SAMPLING.items() if parameters.get(name) is not None}
    for key in "max_tokens", "seed", "keep":  # a negative one asks for no limit, or for the default
        if is_integer(values.get(key)) and values[key] < 0:
            del values[key]
    return {f"general.sampling.{key}": value for key, value in values.items()}


def _opening(files: dict[str, Path]) -> dict[str, str]:
    system = text_of(files["system"]) if "system" in files else ""
    messages = [{"role": "system", "content": system}] * bool(system) + _json(files, "messages", list)
    return {"tokenizer.chat_opening": json.dumps(messages)} if messages else {}
