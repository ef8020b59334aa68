"""What a model is, as `sniff` and `model.info` report it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from framework.loading.pooling import EmbeddingInfo, Task


@attrs.frozen
class DroppedReading:
    architecture: str
    format: str
    reason: str


@attrs.frozen
class Assumption:
    """A setting that the file does not state. `overrides={key: ...}` replaces it."""

    key: str
    value: Any
    grounds: str


@attrs.frozen(kw_only=True)
class ModelInfo:
    path: Path
    name: str
    architecture: str
    plugin: str
    container: str
    format: str
    era: str  # how an old format's quantised blocks are laid out; empty if that does not apply
    n_parameters: int
    n_vocab: int
    n_layer: int
    width: int
    context_length: int  # what it was trained for
    weight_bytes: int  # in the files
    tensor_types: Mapping[str, int]  # how many tensors have each type
    assumptions: tuple[Assumption, ...]
    dropped: tuple[DroppedReading, ...]
    loaded_bytes: int  # of the weights under `quantize`
    copy_bytes: int  # of the 4-bit copy that `draft="auto"` may make of them
    # The options of `generate` that the model's files set.
    generation_defaults: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    is_encoder: bool = False  # it cannot generate
    task: Task = "generate"  # what it was made for
    embedding: EmbeddingInfo = attrs.field(repr=False)
    metadata: Mapping[str, Any] = attrs.field(repr=False, eq=False)  # by GGUF's keys
