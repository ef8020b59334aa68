"""Importing this loads ggml and the runtime, which sniffing and tokenising never need."""

from framework.native.library import load_runtime

load_runtime()

from framework import _native as native  # noqa: E402

__all__ = ["native"]
