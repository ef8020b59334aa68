"""Adapters in GGUF files."""

from framework.errors import FormatError, UnsupportedError, blaming
from framework.formats.gguf import Gguf
from framework.formats.metadata import Metadata
from framework.formats.types import TensorType
from framework.loading.adapters.changes import Base, Changes, LowRank, is_table, paired
from framework.plugin.transformer import refuse_unless


def read_gguf(file: Gguf, base: Base) -> Changes:
    metadata = Metadata(file.values)
    if metadata.text("general.type", "model") != "adapter":
        raise FormatError("this is a model, not an adapter")
    refuse_unless(metadata, {"adapter.type": "lora"})
    if "adapter.alora.invocation_tokens" in metadata:
        raise UnsupportedError("activated LoRA (adapter.alora.invocation_tokens) is not implemented")
    ours = base.found.checkpoint.values["general.architecture"]
    if file.stated_architecture != ours:
        raise base.mismatch(f"its architecture is {file.stated_architecture}, and this model's is {ours}")
    alpha = metadata.number("adapter.lora.alpha", 0)
    # The converter copies any norms that were trained, whole.
    norms = {name: tensor for name, tensor in file.tensors.items() if name.endswith("_norm.weight")}
    halves = {name: tensor for name, tensor in file.tensors.items() if name not in norms}
    low_rank = {}
    for name, (a, b) in paired(halves, ".lora_a", ".lora_b").items():
        with blaming(name):
            left, right = (a, b.converted(TensorType.F32).transposed()) if is_table(name) else (b, a)
            low_rank[name] = LowRank(left, right, alpha / left.width if alpha else 1)
    return Changes(low_rank, norms)
