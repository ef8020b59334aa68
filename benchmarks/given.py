"""A GGUF file that the user names in place of a model of random weights, and what a token reads of any."""

from pathlib import Path

import attrs

import framework
from framework.formats.container import Source
from framework.formats.gguf import Gguf


@attrs.frozen
class GivenFile:
    path: Path

    @property
    def label(self) -> str:
        return self.path.stem


def weight_bytes_per_token(path: Path) -> int:
    """Of a table a token reads one row, and of the experts only those that it chooses."""
    info, tensors = framework.sniff(path), Gguf(Source((path,))).tensors
    used, count = (
        info.metadata.get(f"{info.architecture}.expert_{key}") or 1 for key in ("used_count", "count")
    )
    output = "output.weight" if "output.weight" in tensors else "token_embd.weight"
    return sum(
        tensor.nbytes * used // count if "_exps." in name else tensor.nbytes
        for name, tensor in tensors.items()
        if name == output or not name.endswith("_embd.weight")
    )
