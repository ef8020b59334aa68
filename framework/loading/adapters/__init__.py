"""LoRA adapters: GGUF, ggla and PEFT, for any architecture."""

from framework.loading.adapters.adapter import Adapter

__all__ = ["Adapter"]
