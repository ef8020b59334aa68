"""Tests for a plugin's architecture. They need pytest, torch and transformers."""

from framework.testing.checkpoints import random_checkpoint, reference_logits, small_config
from framework.testing.conformance import Conformance
from framework.testing.divergence import Divergence, first_divergence, relative_error

__all__ = [
    "Conformance",
    "Divergence",
    "first_divergence",
    "random_checkpoint",
    "reference_logits",
    "relative_error",
    "small_config",
]
