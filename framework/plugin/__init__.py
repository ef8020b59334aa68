"""What a plugin's Python module needs. The bundled plugins use only this and `framework.load_tokenizer`."""

from framework.errors import Error, FormatError, NotFoundError, UnsupportedError, VersionMismatchError
from framework.formats.container import Container, Source
from framework.formats.gguf import Gguf
from framework.formats.legacy import Legacy, LegacyReader, PartlyReadError
from framework.formats.metadata import Metadata
from framework.formats.old_blocks import GGML_TYPE_IDS, Era
from framework.formats.tensor import Order, Shape, Tensor
from framework.formats.types import TensorType
from framework.plugin.architecture import Architecture, Blueprint, Checkpoint, HuggingFace, Reading, Trial
from framework.plugin.hooks import hookimpl
from framework.plugin.naming import Naming, group_fused_heads, pair_rotary_halves
from framework.plugin.rope import huggingface_rope, rope_settings
from framework.plugin.standard import standard_readings
from framework.plugin.transformer import Activation, Transformer, refuse_unless
from framework.plugin.unversioned import (
    OldFile,
    Unversioned,
    old_checkpoint,
    require_sizes,
    unversioned_readings,
)
from framework.text.legacy import byte_vocabulary, from_llama_entries, from_world_list
from framework.text.splitting import PreTokenizer
from framework.text.vocabulary import Vocabulary

__all__ = [
    "GGML_TYPE_IDS",
    "Activation",
    "Architecture",
    "Blueprint",
    "Checkpoint",
    "Container",
    "Era",
    "Error",
    "FormatError",
    "Gguf",
    "HuggingFace",
    "Legacy",
    "LegacyReader",
    "Metadata",
    "Naming",
    "NotFoundError",
    "OldFile",
    "Order",
    "PartlyReadError",
    "PreTokenizer",
    "Reading",
    "Shape",
    "Source",
    "Tensor",
    "TensorType",
    "Transformer",
    "Trial",
    "UnsupportedError",
    "Unversioned",
    "VersionMismatchError",
    "Vocabulary",
    "byte_vocabulary",
    "from_llama_entries",
    "from_world_list",
    "group_fused_heads",
    "hookimpl",
    "huggingface_rope",
    "old_checkpoint",
    "pair_rotary_halves",
    "refuse_unless",
    "require_sizes",
    "rope_settings",
    "standard_readings",
    "unversioned_readings",
]
