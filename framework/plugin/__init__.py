"""What a plugin's Python module needs. The bundled plugins use only this and `framework.load_tokenizer`."""

from framework.errors import (
    Error,
    FormatError,
    NotDownloadedError,
    NotFoundError,
    UnsupportedError,
    VersionMismatchError,
)
from framework.formats.container import Container, Source
from framework.formats.gguf import Gguf
from framework.formats.legacy import Legacy, LegacyReader, PartlyReadError
from framework.formats.metadata import Metadata
from framework.formats.old_blocks import GGML_TYPE_IDS, Era
from framework.formats.tensor import Order, Shape, Tensor
from framework.formats.types import TensorType
from framework.plugin.architecture import (
    Architecture,
    Assistant,
    Blueprint,
    Checkpoint,
    HuggingFace,
    OldFile,
    Predictor,
    Reading,
    Trial,
    Unversioned,
)
from framework.plugin.classic import CLASSIC_LAYERS, CLASSIC_NAMES, classic_settings, huggingface_classic
from framework.plugin.classifiers import Judge, Pooling, huggingface_classifier
from framework.plugin.decoder import (
    ADJACENT_PAIRS,
    ATTENTION_LAYERS,
    DECODER_LAYERS,
    DECODER_NAMES,
    FEED_FORWARD_LAYERS,
    HEAD_NORMS,
    decoder_blueprint,
    decoder_dimensions,
    decoder_settings,
    head_size,
    with_separate_qkv,
)
from framework.plugin.experts import Experts, Scoring, expert_naming, huggingface_experts
from framework.plugin.hooks import hookimpl
from framework.plugin.mamba import Mamba2, huggingface_mamba, mamba_naming
from framework.plugin.naming import Naming, elementwise, without_ones
from framework.plugin.orders import (
    group_fused_heads,
    pair_rotary_halves,
    row_grid,
    split_by_sizes,
    split_evenly,
)
from framework.plugin.predictors import PREDICTOR_NAMES, next_token_layer
from framework.plugin.reply_forms import Block, CallForm, Pairs, ReplyForm
from framework.plugin.rope import (
    original_context,
    rope_settings,
    rope_shapes,
    window_rope_settings,
    yarn_score_scale,
)
from framework.plugin.rope_config import (
    huggingface_rope,
    huggingface_rope_parameters,
    huggingface_window_rope,
)
from framework.plugin.shapes import Shapes
from framework.plugin.standard import standard_architecture, standard_hooks, standard_readings
from framework.plugin.transformer import Activation, Transformer, refuse_unless
from framework.plugin.unversioned import old_checkpoint, require_sizes, unversioned_readings
from framework.plugin.windows import huggingface_windows, layer_count, layer_types, window_settings
from framework.text.legacy import byte_vocabulary, from_llama_entries, from_world_list
from framework.text.splitting import PreTokenizer
from framework.text.vocabulary import TokenType, Vocabulary

__all__ = [
    "ADJACENT_PAIRS",
    "ATTENTION_LAYERS",
    "CLASSIC_LAYERS",
    "CLASSIC_NAMES",
    "DECODER_LAYERS",
    "DECODER_NAMES",
    "FEED_FORWARD_LAYERS",
    "GGML_TYPE_IDS",
    "HEAD_NORMS",
    "PREDICTOR_NAMES",
    "Activation",
    "Architecture",
    "Assistant",
    "Block",
    "Blueprint",
    "CallForm",
    "Checkpoint",
    "Container",
    "Era",
    "Error",
    "Experts",
    "FormatError",
    "Gguf",
    "HuggingFace",
    "Judge",
    "Legacy",
    "LegacyReader",
    "Mamba2",
    "Metadata",
    "Naming",
    "NotDownloadedError",
    "NotFoundError",
    "OldFile",
    "Order",
    "Pairs",
    "PartlyReadError",
    "Pooling",
    "PreTokenizer",
    "Predictor",
    "Reading",
    "ReplyForm",
    "Scoring",
    "Shape",
    "Shapes",
    "Source",
    "Tensor",
    "TensorType",
    "TokenType",
    "Transformer",
    "Trial",
    "UnsupportedError",
    "Unversioned",
    "VersionMismatchError",
    "Vocabulary",
    "byte_vocabulary",
    "classic_settings",
    "decoder_blueprint",
    "decoder_dimensions",
    "decoder_settings",
    "elementwise",
    "expert_naming",
    "from_llama_entries",
    "from_world_list",
    "group_fused_heads",
    "head_size",
    "hookimpl",
    "huggingface_classic",
    "huggingface_classifier",
    "huggingface_experts",
    "huggingface_mamba",
    "huggingface_rope",
    "huggingface_rope_parameters",
    "huggingface_window_rope",
    "huggingface_windows",
    "layer_count",
    "layer_types",
    "mamba_naming",
    "next_token_layer",
    "old_checkpoint",
    "original_context",
    "pair_rotary_halves",
    "refuse_unless",
    "require_sizes",
    "rope_settings",
    "rope_shapes",
    "row_grid",
    "split_by_sizes",
    "split_evenly",
    "standard_architecture",
    "standard_hooks",
    "standard_readings",
    "unversioned_readings",
    "window_rope_settings",
    "window_settings",
    "with_separate_qkv",
    "without_ones",
    "yarn_score_scale",
]
