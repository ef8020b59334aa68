"""What a store says about a model, beside the model's own files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Preset:
    values: Mapping[str, Any] = attrs.field(factory=dict, hash=False)  # by GGUF's keys, over the file's
    defaults: Mapping[str, Any] = attrs.field(factory=dict, hash=False)  # under the file's
    adapters: tuple[Path, ...] = ()
    context_length: int | None = None

    def changes(self, stated: Mapping[str, Any]) -> dict[str, Any]:
        """The keys to set, where the file has these."""
        return {key: value for key, value in self.defaults.items() if not stated.get(key)} | dict(self.values)
