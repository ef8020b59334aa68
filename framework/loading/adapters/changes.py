"""What an adapter does to a model, in GGUF's names and row order, whatever it was read from."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from framework.errors import FormatError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Shape, Tensor
from framework.formats.weight_scales import folded, scale_name
from framework.loading.identify import Identified
from framework.plugin.architecture import EMBEDDINGS, OUTPUT
from framework.plugin.naming import Naming


def is_table(name: str) -> bool:
    """Whether the matrix's rows are looked up, rather than multiplied by."""
    return name in (EMBEDDINGS, "position_embd.weight")


@attrs.frozen
class LowRank:
    """Adds `scale * left @ right` to a matrix's rows. For a linear layer these are LoRA's B and A.

    For a stack of matrices, both are stacks.
    """

    left: Tensor  # [rank, the matrix's rows]
    right: Tensor  # [the matrix's width, rank]
    scale: float

    def __attrs_post_init__(self) -> None:
        if self.left.shape[2:] != self.right.shape[2:]:
            raise FormatError(f"its matrices are {list(self.right.shape)} and {list(self.left.shape)}")
        if self.rank != (rank := (*self.right.shape, 1)[1]):
            raise FormatError(f"its two matrices have the ranks {rank} and {self.rank}")

    @property
    def rank(self) -> int:
        return self.left.width

    @property
    def height(self) -> int:
        """Of one matrix."""
        return (*self.left.shape, 1)[1]

    @property
    def shape(self) -> Shape:
        return self.right.width, *self.left.shape[1:]


@attrs.frozen
class Changes:
    low_rank: Mapping[str, LowRank]
    replaced: Mapping[str, Tensor] = attrs.Factory(dict)  # tensors that were trained whole


@attrs.frozen
class Base:
    """The model that an adapter is for."""

    found: Identified

    @property
    def is_tied(self) -> bool:
        return OUTPUT not in self.found.checkpoint.tensors

    @property
    def settings(self) -> Metadata:
        """For row orders, which are written for a config.json's keys: a GGUF may leave this one out."""
        stated = self.found.checkpoint.settings
        default = {f"{stated.prefix}attention.head_count_kv": stated.get("attention.head_count")}
        return Metadata({**default, **stated.values}, stated.prefix)

    def find(self, name: str) -> Tensor | None:
        name, tensors = EMBEDDINGS if name == OUTPUT and self.is_tied else name, self.found.checkpoint.tensors
        with_scale = {each: tensors[each] for each in (name, scale_name(name)) if each in tensors}
        return folded(with_scale, [name]).get(name)

    def require(self, name: str, shape: Shape) -> Tensor:
        """The tensor that an adapter changes, which must have that shape."""
        tensor = self.find(name)
        if tensor is None:
            raise self.mismatch(f"it changes {name}, which this model lacks")
        if tensor.shape != shape:
            raise self.mismatch(f"its {name} is {list(shape)}, and this model's is {list(tensor.shape)}")
        return tensor

    def mismatch(self, evidence: str) -> FormatError:
        return FormatError(
            f"the adapter was made for another model: {evidence}; load the model that it was trained on"
        )

    def best_naming(self, namings: Sequence[Naming], names: Collection[str]) -> Naming:
        """The one that turns most of `names` into this model's, and then the one that knows most."""
        return max(
            namings,
            key=lambda naming: (
                sum(self.find(naming.rename(name)) is not None for name in names),
                sum(map(naming.knows, names)),
            ),
            default=Naming({}),
        )

    def huggingface_naming(self, names: Collection[str]) -> Naming:
        return self.best_naming([each.naming for each in self.found.reading.architecture.huggingface], names)


def paired(halves: Mapping[str, Tensor], a_suffix: str, b_suffix: str) -> dict[str, tuple[Tensor, Tensor]]:
    """The A and B matrices by what comes before their suffixes. Any other tensor is refused."""
    pairs = {}
    for name in halves:
        if not name.endswith((a_suffix, b_suffix)):
            raise FormatError(f"the tensor {name} is not one of LoRA's two matrices")
        stem = name.removesuffix(a_suffix if name.endswith(a_suffix) else b_suffix)
        for needed in stem + a_suffix, stem + b_suffix:
            if needed not in halves:
                raise FormatError(f"the tensor {needed} is missing: the adapter is damaged")
        pairs[stem] = halves[stem + a_suffix], halves[stem + b_suffix]
    return pairs
