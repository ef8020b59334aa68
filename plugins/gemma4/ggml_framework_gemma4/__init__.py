"""Gemma 4: the small models with per-layer embeddings, the dense ones, and the one with experts."""

from framework import plugin
from ggml_framework_gemma4.assistant import ASSISTANT, predictor
from ggml_framework_gemma4.blueprint import describe
from ggml_framework_gemma4.huggingface import GEMMA4_TEXT, UNIFIED_TEXT
from ggml_framework_gemma4.vocabulary import adjust_vocabulary as adjust_vocabulary

GEMMA4 = plugin.standard_architecture(
    "gemma4",
    f"{__name__}._gemma4",
    describe,
    GEMMA4_TEXT,
    UNIFIED_TEXT,
    trained_scales=("ffn_down_exps",),
    predictor=predictor,
    assistant=ASSISTANT,
)

architectures, read_model = plugin.standard_hooks(GEMMA4)
