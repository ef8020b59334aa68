"""What a plugin hands to the core: an architecture, its readings of a file, and what they hold."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from framework.errors import UnsupportedError, VersionMismatchError
from framework.formats.metadata import Metadata
from framework.formats.old_blocks import Era
from framework.formats.quantisation import is_matrix
from framework.formats.tensor import Shape, Tensor, squeezed
from framework.formats.weight_scales import scale_name, scaled_weights
from framework.plugin.classifiers import REFUSAL, Judge
from framework.plugin.naming import Naming
from framework.text.vocabulary import Vocabulary

EMBEDDINGS = "token_embd.weight"
OUTPUT = "output.weight"


@attrs.frozen
class Trial:
    """An assumed setting that only running the model can settle. Loading does that; sniffing does not."""

    key: str
    values: tuple[Any, ...]
    texts: tuple[str, ...]  # the first on which one value is clearly the best predictor decides


@attrs.frozen
class Checkpoint:
    """A model as a current GGUF file would hold it, whatever it was read from. Nothing is loaded yet."""

    values: Mapping[str, Any]  # GGUF's keys, `general.architecture` among them
    tensors: Mapping[str, Tensor]  # GGUF's names, shapes and row order
    # Given `values`, with any overrides. None if the model comes without a vocabulary.
    read_vocabulary: Callable[[Mapping[str, Any]], Vocabulary | None] = lambda _: None
    assumed: Mapping[str, str] = attrs.Factory(dict)  # keys that the file does not state, with the grounds
    trial: Trial | None = None
    asked_context: int | None = None  # the `context_length` that it is being loaded with
    is_encoder: bool = False  # as its architecture says
    # The layers after the pooling, which the core sets apart.
    head: Mapping[str, Tensor] = attrs.Factory(dict)
    is_predictor: bool = False  # it holds layers that guess a model's next tokens, in blocks from 0

    @property
    def context_in_use(self) -> int:
        """The most tokens that a sequence will hold."""
        return self.asked_context or self.settings.integer("context_length")

    @property
    def settings(self) -> Metadata:
        """The architecture's own keys, without its name before them."""
        metadata = Metadata(self.values)
        return metadata.under(metadata.text("general.architecture"))

    def full_key(self, key: str) -> str:
        """The architecture's name may be left off its own keys."""
        prefix = self.settings.prefix
        return key if key.startswith((prefix, "general.", "tokenizer.")) else prefix + key

    def stating(self, settings: Mapping[str, Any]) -> "Checkpoint":
        stated = {self.full_key(key): value for key, value in settings.items()}
        return attrs.evolve(self, values={**self.values, **stated})

    def assuming(self, key: str, value: Any, grounds: str) -> "Checkpoint":
        return attrs.evolve(self.stating({key: value}), assumed={**self.assumed, self.full_key(key): grounds})

    def refusing_to_pool(self, reason: str) -> "Checkpoint":
        """For a model whose embeddings or scores would be wrong. Asking for either raises with this."""
        return self.stating({REFUSAL: reason})

    def rearranged(self, naming: Naming) -> "Checkpoint":
        return attrs.evolve(self, tensors=naming.apply(self.tensors, self.settings))

    def shape(self, name: str) -> Shape:
        if name not in self.tensors:
            raise VersionMismatchError(f"the tensor {name} is missing")
        return self.tensors[name].shape


@attrs.frozen(kw_only=True)
class Blueprint:
    """What a checkpoint must hold, and what the C++ model needs to know."""

    settings: Mapping[str, float | Sequence[float]]  # for `Graph::integer`, `number`, `numbers` and `flag`
    required: Mapping[str, Shape]
    optional: Mapping[str, Shape] = attrs.Factory(dict)
    n_vocab: int
    n_layer: int
    width: int
    context_length: int  # what it was trained for
    fixed_context: bool = False  # positions are a learned table, so there can be no more
    cache_type: str = "f16"  # the default; "f32" where keys are too large for F16's precision
    precise: str = r"position_embd"  # a pattern for matrices that are never quantised

    def matrices(self, tensors: Mapping[str, Tensor]) -> set[str]:
        """The tensors that quantising applies to."""
        return {
            name
            for name, each in tensors.items()
            if is_matrix(name, each) and not re.search(self.precise, name)
        }

    def check(self, tensors: Mapping[str, Tensor]) -> None:
        for name in self.required:
            if name not in tensors:
                raise VersionMismatchError(f"the tensor {name} is missing")
        for name, shape in {**self.optional, **self.required}.items():
            if name in tensors and tensors[name].shape != squeezed(shape):
                raise VersionMismatchError(f"{name} is {list(tensors[name].shape)}, expected {list(shape)}")
        scales = set(map(scale_name, scaled_weights(tensors)))
        if unknown := sorted(tensors.keys() - self.required.keys() - self.optional.keys() - scales):
            others = f" (and {len(unknown) - 1} more)" if unknown[1:] else ""
            raise UnsupportedError(
                f"the tensor {unknown[0]}{others} belongs to a feature that is not implemented"
            )


@attrs.frozen(kw_only=True)
class HuggingFace:
    """How an architecture's Hugging Face checkpoints translate to GGUF's terms."""

    model_types: tuple[str, ...]
    # From config.json to GGUF's keys, without the architecture's name. None leaves a key out, and a
    # `Tensor` value is a tensor that a converter would have computed.
    settings: Callable[[Metadata], Mapping[str, Any]]
    naming: Naming
    tied: bool = False  # the default of tie_word_embeddings
    defaults: Mapping[str, Any] = attrs.Factory(dict)  # for the keys that config.json leaves out
    multimodal: tuple[str, ...] = ()  # the model types that hold one of `model_types` as their `text_config`
    # Given config.json, where one model type stands for several of GGUF's architectures.
    applies: Callable[[Metadata], bool] = lambda _: True
    finish: Callable[[Checkpoint], Checkpoint] = lambda checkpoint: checkpoint  # what `naming` cannot do


@attrs.frozen
class OldFile:
    """What a plugin may look at to finish a checkpoint."""

    header: Mapping[str, Any]
    entries: Sequence[bytes]  # the vocabulary
    stored: Mapping[str, Tensor]  # the tensors' unconverted bytes, by the file's names


@attrs.frozen(kw_only=True)
class Unversioned:
    """One family's layout of the `ggml` container."""

    # Among the fields are n_vocab, n_ctx, n_embd, n_head, n_layer and ftype, and maybe n_rot and n_entries.
    header: str
    naming: Naming
    activation: str  # by its name in transformers
    name: str = "ggml"
    float_fields: tuple[str, ...] = ()
    required: tuple[str, ...] = ("output.weight",)  # what GGUF may leave out, but these files never did
    unmarked_eras: tuple[Era, ...] = (Era.ADJACENT,)  # what an ftype without a version can mean
    once_transposed: tuple[str, ...] = ()  # the layers that the first converter stored [outputs, inputs]
    stop_tokens: tuple[bytes, ...] = ()
    repair: Callable[[Sequence[bytes]], Sequence[bytes]] = list  # brings the vocabulary to raw bytes
    finish: Callable[[Checkpoint, OldFile], Checkpoint] = lambda checkpoint, _: checkpoint
    is_specific: bool = False  # as for a `Reading`


@attrs.frozen(kw_only=True)
class Predictor:
    """Guesses a model's next tokens from its hidden states. It changes the speed, and never the text."""

    tensors: Mapping[str, Tensor]  # those taken from the model's checkpoint are shared, not loaded again
    blueprint: Blueprint
    extension: str | None = None  # the model's own by default
    reads_cache: bool = False  # it uses `attend_to_model`, and remembers nothing itself


@attrs.frozen(kw_only=True)
class Assistant:
    """The files of a predictor that is published under an architecture's name of its own."""

    gguf_names: tuple[str, ...]
    huggingface: tuple[HuggingFace, ...] = ()


@attrs.frozen(kw_only=True)
class Architecture:
    name: str
    extension: str  # the module that holds the C++ model, imported only to run one
    describe: Callable[[Checkpoint], Blueprint] = attrs.field(repr=False)
    gguf_names: tuple[str, ...] = ()  # values of `general.architecture`
    huggingface: tuple[HuggingFace, ...] = attrs.field(default=(), repr=False)
    unversioned: tuple[Unversioned, ...] = attrs.field(default=(), repr=False)
    # The names that `ggla` adapters may use, beside those of `unversioned`.
    old_namings: tuple[Naming, ...] = attrs.field(default=(), repr=False)
    default_pre: str = "default"  # the pre-tokenizer for files that name none
    # Brings a GGUF file of any of the layouts that converters have written to the one that `describe` takes.
    from_gguf: Callable[[Checkpoint], Checkpoint] = attrs.field(default=lambda file: file, repr=False)
    # Stacks whose `.scale` is a trained factor and no part of their encoding, so it applies to adapters too.
    trained_scales: tuple[str, ...] = ()
    # It reads each text whole, in both directions, and ends with `hidden_states`: it embeds or reranks only.
    is_encoder: bool = False
    judge: Judge | None = attrs.field(default=None, repr=False)  # how its decoders that rerank are asked
    # Given a model's checkpoint, and that of its layers for further tokens or of its `assistant`.
    predictor: Callable[[Checkpoint, Checkpoint], Predictor] | None = attrs.field(default=None, repr=False)
    assistant: Assistant | None = attrs.field(default=None, repr=False)

    @property
    def gguf_name(self) -> str:
        return (*self.gguf_names, self.name)[0]


@attrs.frozen
class Reading:
    """One way to understand a file. If `read` raises `VersionMismatchError`, the next one is tried."""

    architecture: Architecture
    format: str  # "gguf-v3"
    read: Callable[[], Checkpoint]
    era: str = ""  # how its quantised blocks are laid out, in words
    only_if_forced: bool = False  # it contradicts the header, so it is tried only if `format=` names it
    is_specific: bool = False  # it goes before another plugin's reading that fits too
    # What the file holds for the architecture's `predictor`, if anything.
    read_predictor: Callable[[], Checkpoint | None] = lambda: None
