"""Qwen 1.5 to 3.6, dense or with experts."""

from framework import plugin
from framework_qwen.decoders import DECODERS
from framework_qwen.hybrids import HYBRIDS

architectures, read_model = plugin.standard_hooks(*DECODERS, *HYBRIDS)
