"""Run GGUF files, older ggml files and Hugging Face checkpoints: `framework.load(path)`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from framework import errors
from framework.errors import (
    CancelledError,
    ContextOverflowError,
    EngineError,
    Error,
    FormatError,
    NotDownloadedError,
    NotFoundError,
    OptionError,
    OutOfMemoryError,
    PluginError,
    UnsupportedError,
    VersionMismatchError,
    WriteError,
)

if TYPE_CHECKING:
    from framework.api.convert import convert
    from framework.api.load import load
    from framework.api.model import Model
    from framework.api.session import Session
    from framework.generation.constraints.parts import Json
    from framework.generation.cutting import smart_cut
    from framework.generation.groups import call_group
    from framework.generation.options import GenerationOptions
    from framework.generation.results import Activity, Chunk, Completion, Timings, TokenLogprob
    from framework.generation.stream import AsyncStream, Stream
    from framework.loading.adapters import Adapter
    from framework.loading.finding import load_tokenizer, pull, sniff
    from framework.loading.info import ModelInfo
    from framework.loading.network import offline
    from framework.loading.registry import Registry, architectures, default_registry
    from framework.loading.stores.listing import list_models
    from framework.loading.stores.stored import StoredModel
    from framework.runtime.devices.device import Device
    from framework.runtime.devices.opening import list_devices
    from framework.text.tokenizer import Tokenizer
    from framework.validation import Option

# In a checkout's root Python finds the sources first. The installed package then supplies the extensions.
__path__ = pkgutil.extend_path(__path__, __name__)

# Imported on first use, so that `import framework` costs nothing.
_LAZY = {
    "Activity": "generation.results",
    "Adapter": "loading.adapters",
    "AsyncStream": "generation.stream",
    "Chunk": "generation.results",
    "Completion": "generation.results",
    "Device": "runtime.devices.device",
    "GenerationOptions": "generation.options",
    "Json": "generation.constraints.parts",
    "Model": "api.model",
    "ModelInfo": "loading.info",
    "Option": "validation",
    "Registry": "loading.registry",
    "Session": "api.session",
    "StoredModel": "loading.stores.stored",
    "Stream": "generation.stream",
    "Timings": "generation.results",
    "TokenLogprob": "generation.results",
    "Tokenizer": "text.tokenizer",
    "architectures": "loading.registry",
    "call_group": "generation.groups",
    "convert": "api.convert",
    "default_registry": "loading.registry",
    "list_devices": "runtime.devices.opening",
    "list_models": "loading.stores.listing",
    "load": "api.load",
    "load_tokenizer": "loading.finding",
    "offline": "loading.network",
    "pull": "loading.finding",
    "smart_cut": "generation.cutting",
    "sniff": "loading.finding",
}

__all__ = [
    "Activity",
    "Adapter",
    "AsyncStream",
    "CancelledError",
    "Chunk",
    "Completion",
    "ContextOverflowError",
    "Device",
    "EngineError",
    "Error",
    "FormatError",
    "GenerationOptions",
    "Json",
    "Model",
    "ModelInfo",
    "NotDownloadedError",
    "NotFoundError",
    "Option",
    "OptionError",
    "OutOfMemoryError",
    "PluginError",
    "Registry",
    "Session",
    "StoredModel",
    "Stream",
    "Timings",
    "TokenLogprob",
    "Tokenizer",
    "UnsupportedError",
    "VersionMismatchError",
    "WriteError",
    "architectures",
    "call_group",
    "convert",
    "default_registry",
    "list_devices",
    "list_models",
    "load",
    "load_tokenizer",
    "offline",
    "pull",
    "smart_cut",
    "sniff",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("ggml-framework")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from framework.loading.importing import importing

    errors.require_room_for_numpy()
    with errors.reporting_memory(), importing():
        found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
