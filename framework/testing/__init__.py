"""Tests for a plugin's architecture. They need pytest, torch and transformers."""

from framework.testing.checkpoints import random_checkpoint, reference_logits, reference_states, small_config
from framework.testing.conformance import Conformance
from framework.testing.divergence import Divergence, first_divergence, relative_error
from framework.testing.encoders import EncoderConformance

__all__ = [
    "Conformance",
    "Divergence",
    "EncoderConformance",
    "first_divergence",
    "random_checkpoint",
    "reference_logits",
    "reference_states",
    "relative_error",
    "small_config",
]
