"""How a model's authors meant its texts to become vectors or scores, read from GGUF's keys."""

import itertools
from collections.abc import Mapping
from typing import Literal

import attrs

from framework.errors import Error, FormatError, UnsupportedError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.plugin.architecture import Checkpoint
from framework.plugin.classifiers import LABELS, REFUSAL, Judge, Pooling

Task = Literal["generate", "embed", "rerank"]

POOLINGS = ("mean", "cls", "last", "max", "weighted_mean", "mean_sqrt_length")
LAYER_KINDS = ("identity", "tanh", "relu", "gelu", "silu", "sigmoid", "layer_norm")
TEMPLATE = "tokenizer.chat_template.rerank"
VERDICTS = "classifier.token_ids"  # whose logits are a decoder's scores: for "relevant", and perhaps against
IS_JUDGE = "classifier.is_judge"  # it reads the template of its architecture's `Judge`, and not a bare pair
# Those that a user may override.
KEYS = (
    "pooling_type",
    *(f"classifier.{name}" for name in ("pooling_type", "activation", "output_labels", "is_judge")),
    *(f"embedding.{name}" for name in ("pooling", "normalize", "max_length", "dimensions", "lower_case")),
    *(f"embedding.{name}" for name in ("prompt_names", "prompts", "default_prompt_name", "include_prompt")),
)

_NORM_EPSILON = 1e-5  # torch's
_RELEVANT = ("yes", "true", "relevant", "positive")


@attrs.frozen
class Layer:
    """A step after the pooling: a layer norm, or a linear layer with the activation that `kind` names."""

    name: str
    kind: str
    epsilon: float = _NORM_EPSILON


@attrs.frozen(kw_only=True)
class EmbeddingInfo:
    """What `embed` does unless it is told otherwise."""

    pooling: tuple[str, ...] = ("mean",)  # several are joined; a reranker has none
    layers: tuple[Layer, ...] = ()
    dimensions: int
    most_dimensions: int
    normalize: bool = True
    max_tokens: int | None = None  # the default context, where it is not the trained one
    prompts: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    default_prompt_name: str | None = None
    include_prompt: bool = True  # whether its tokens count in the pooling
    lower_case: bool = False
    refusal: str | None = None  # why the model can neither embed nor rerank


@attrs.frozen(kw_only=True)
class Classifier:
    """What `rerank` does."""

    pooling: tuple[str, ...]
    layers: tuple[Layer, ...]
    n_labels: int
    relevant: int  # which of two labels stands for a relevant document
    template: str | None  # without one, the query and the document are the tokenizer's pair
    instruction: str | None  # for a template that takes one


def read_pooling(
    checkpoint: Checkpoint, width: int, judge: Judge | None
) -> tuple[EmbeddingInfo, Classifier | None]:
    """A fault becomes the `refusal`, since a decoder has other uses."""
    try:
        if REFUSAL in checkpoint.settings:
            raise UnsupportedError(checkpoint.settings.text(REFUSAL))
        classifier = _classifier(checkpoint, width, judge)
        return _embedding(checkpoint, width, classifier is not None), classifier
    except Error as error:
        return EmbeddingInfo(dimensions=width, most_dimensions=width, refusal=str(error)), None


def task_of(checkpoint: Checkpoint) -> Task:
    stated = checkpoint.settings
    if stated.get("pooling_type") == Pooling.RANK:
        return "rerank"
    if stated.get("pooling_type") or "embedding.pooling" in stated:
        return "embed"
    if "cls.output.weight" in checkpoint.head:
        return "rerank"
    return "embed" if checkpoint.is_encoder else "generate"


def _modes(stated: Metadata, key: str) -> tuple[str, ...]:
    kind = Pooling(stated.integer(key, 0, least=0, most=max(Pooling)))
    if kind not in (Pooling.NONE, Pooling.RANK):
        return (kind.name.lower(),)
    modes = tuple(stated.texts("embedding.pooling")) if "embedding.pooling" in stated else ()
    if unknown := set(modes) - set(POOLINGS):
        raise UnsupportedError(f"the pooling {min(unknown)!r} is not implemented")
    return modes


def _dense_layers(checkpoint: Checkpoint) -> list[Layer]:
    stated = checkpoint.settings
    kinds = stated.texts("embedding.layers") if "embedding.layers" in stated else []
    names = {name.rpartition(".")[0] for name in checkpoint.head if name.startswith("dense_")}
    names |= {f"dense_{place + 2}" for place in range(len(kinds))}
    ordered = sorted(names, key=lambda name: (len(name), name))
    return [Layer(*each) for each in itertools.zip_longest(ordered, kinds, fillvalue="identity")]


def _output_width(layers: list[Layer], head: Mapping[str, Tensor], width: int) -> int:
    for layer in layers:
        if layer.kind not in LAYER_KINDS:
            raise UnsupportedError(f"the activation {layer.kind!r} after {layer.name} is not implemented")
        weight, bias = head.get(f"{layer.name}.weight"), head.get(f"{layer.name}.bias")
        is_norm = layer.kind == "layer_norm"
        if weight is None or weight.width != width or len(weight.shape) > 2 - is_norm:
            raise FormatError(f"{layer.name}.weight is missing, or does not take {width} channels")
        width = width if is_norm else weight.n_rows
        if bias and bias.shape != (width,):
            raise FormatError(f"{layer.name}.bias is {list(bias.shape)}, expected [{width}]")
    return width


def _embedding(checkpoint: Checkpoint, width: int, has_classifier: bool) -> EmbeddingInfo:
    stated = checkpoint.settings.under("embedding")
    pooling, layers = _modes(checkpoint.settings, "pooling_type"), _dense_layers(checkpoint)
    if has_classifier and task_of(checkpoint) == "rerank":
        pooling, layers = (), []
    else:
        pooling = pooling or ("mean",)
    most = _output_width(layers, checkpoint.head, width * max(len(pooling), 1))
    names = stated.texts("prompt_names") if "prompt_names" in stated else []
    prompts = dict(zip(names, stated.texts("prompts", count=len(names)), strict=True)) if names else {}
    default = stated.text("default_prompt_name", "") or None
    if default and default not in prompts:
        raise FormatError(f"the default prompt {default!r} is not among the model's prompts")
    return EmbeddingInfo(
        pooling=pooling,
        layers=tuple(layers),
        dimensions=min(stated.integer("dimensions", most), most),
        most_dimensions=most,
        normalize=stated.flag("normalize", True),
        max_tokens=stated.integer("max_length", 0) or None,
        prompts=prompts,
        default_prompt_name=default,
        include_prompt=stated.flag("include_prompt", True),
        lower_case=stated.flag("lower_case", False),
    )


def _classifier(checkpoint: Checkpoint, width: int, judge: Judge | None) -> Classifier | None:
    stated, head = checkpoint.settings, checkpoint.head
    if "cls.output.weight" in head and "dense_2.weight" not in head:
        epsilon = stated.number("attention.layer_norm_epsilon", _NORM_EPSILON)
        possible = (
            Layer("cls", stated.text("classifier.activation", "tanh")),
            Layer("cls.norm", "layer_norm", epsilon),
            Layer("cls.output", "identity"),
        )
        layers = [layer for layer in possible if f"{layer.name}.weight" in head]
    elif task_of(checkpoint) != "rerank":
        if VERDICTS in stated:
            raise UnsupportedError("this decoder reranks by a prompt of its own, which is not implemented")
        return None
    elif not (layers := _dense_layers(checkpoint)):
        raise FormatError("this reranker lacks its classifier, cls.output.weight")
    pooling = _modes(stated, "classifier.pooling_type") or ("cls" if checkpoint.is_encoder else "last",)
    labels = stated.texts(LABELS) if LABELS in stated else []
    template, instruction = Metadata(checkpoint.values).text(TEMPLATE, "") or None, None
    if judge and (
        template == judge.gguf_template
        if template
        else stated.flag(IS_JUDGE, labels == [judge.yes, judge.no])
    ):
        template, instruction = judge.template, judge.instruction
    if template and not ("{query}" in template and "{document}" in template):
        raise FormatError(f"{TEMPLATE} must have a place for {{query}} and one for {{document}}")
    return Classifier(
        pooling=pooling,
        layers=tuple(layers),
        n_labels=_output_width(layers, head, width * len(pooling)),
        relevant=0 if labels and labels[0].lower() in _RELEVANT else 1,
        template=template,
        instruction=instruction,
    )
