"""Run GGUF files, older ggml files and Hugging Face checkpoints: `framework.load(path)`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from framework.errors import (
    CancelledError,
    ContextOverflowError,
    EngineError,
    Error,
    FormatError,
    NotFoundError,
    OptionError,
    PluginError,
    UnsupportedError,
    VersionMismatchError,
    WriteError,
)

if TYPE_CHECKING:
    from framework.adapters import Adapter
    from framework.conversion import convert
    from framework.devices import Device, list_devices
    from framework.generation.results import Activity, Chunk, Completion, Timings, TokenLogprob
    from framework.generation.session import Session
    from framework.generation.stream import AsyncStream, Stream
    from framework.info import ModelInfo
    from framework.loader import load, load_tokenizer, sniff
    from framework.model import Model
    from framework.registry import Registry, architectures, default_registry
    from framework.text.tokenizer import Tokenizer

# In a checkout's root Python finds the sources first. The installed package then supplies the extensions.
__path__ = pkgutil.extend_path(__path__, __name__)

# Imported on first use, so that `import framework` costs nothing.
_LAZY = {
    "Activity": "generation.results",
    "Adapter": "adapters",
    "AsyncStream": "generation.stream",
    "Chunk": "generation.results",
    "Completion": "generation.results",
    "Device": "devices",
    "Model": "model",
    "ModelInfo": "info",
    "Registry": "registry",
    "Session": "generation.session",
    "Stream": "generation.stream",
    "Timings": "generation.results",
    "TokenLogprob": "generation.results",
    "Tokenizer": "text.tokenizer",
    "architectures": "registry",
    "convert": "conversion",
    "default_registry": "registry",
    "list_devices": "devices",
    "load": "loader",
    "load_tokenizer": "loader",
    "sniff": "loader",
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
    "Model",
    "ModelInfo",
    "NotFoundError",
    "OptionError",
    "PluginError",
    "Registry",
    "Session",
    "Stream",
    "Timings",
    "TokenLogprob",
    "Tokenizer",
    "UnsupportedError",
    "VersionMismatchError",
    "WriteError",
    "architectures",
    "convert",
    "default_registry",
    "list_devices",
    "load",
    "load_tokenizer",
    "sniff",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("ggml-framework")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
