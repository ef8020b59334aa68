"""`ggla` adapters, which llama.cpp wrote until May 2024."""

from framework.errors import FormatError, UnsupportedError, blaming
from framework.formats.legacy import Legacy
from framework.formats.old_blocks import Era
from framework.loading.adapters.changes import Base, Changes, LowRank, paired


def read_ggla(file: Legacy, base: Base, reorder: bool) -> Changes:
    if file.name != "ggla":
        raise FormatError("this is a model, not an adapter")
    if file.version != 1:
        raise UnsupportedError(f"ggla version {file.version} is not implemented; only version 1 was written")
    reader = file.reader()
    rank, alpha = reader.header("r alpha").values()
    if rank < 1:
        raise FormatError(f"the header gives the rank {rank}: the file is damaged")
    pairs = paired(reader.tensors(Era.CURRENT), ".loraA", ".loraB")
    # Early files have the names of the old model files. Later ones have GGUF's, which pass unchanged.
    family = base.found.reading.architecture
    naming = base.best_naming([*family.old_namings, *(each.naming for each in family.unversioned)], pairs)
    # The converter left PEFT's row order, although the base had been reordered.
    row_orders, settings = base.huggingface_naming(()), base.settings
    low_rank = {}
    for stored, (a, b) in pairs.items():
        name = naming.rename(stored)
        if name in low_rank:
            raise FormatError(f"two pairs of tensors stand for {name}")
        with blaming(stored):
            base.require(name, (a.n_rows, b.n_rows))
            left = row_orders.reorder(name, b, settings) if reorder else b
            low_rank[name] = LowRank(left, a.transposed(), alpha / rank)
    return Changes(low_rank)
