"""How a model's final states become one vector or one score, in GGUF's keys."""

import enum
import re
from typing import Any

import attrs

from framework.errors import UnsupportedError
from framework.formats.metadata import Metadata

# The layers after the pooling. The core computes them, so they are no part of a blueprint.
HEAD_TENSOR = re.compile(r"(cls(\.norm|\.output)?|dense_\d{1,2})\.(weight|bias)")
LABELS = "classifier.output_labels"
REFUSAL = "embedding.refusal"
NO_OUTPUT = "embedding.only"  # a decoder that was saved without the layer that predicts tokens


class Pooling(enum.IntEnum):
    """The values of GGUF's `pooling_type`."""

    NONE = 0
    MEAN = 1
    CLS = 2
    LAST = 3
    RANK = 4


@attrs.frozen(kw_only=True)
class Judge:
    """A decoder that reranks: it is asked about each document, and its score is how much it prefers `yes`."""

    names: str  # a pattern for what such models are called, since their files are like any other's
    template: str  # with {instruction}, {query} and {document}
    instruction: str  # the default
    yes: str = "yes"
    no: str = "no"

    @property
    def gguf_template(self) -> str:
        return self.template.replace("{instruction}", self.instruction)


def huggingface_classifier(
    config: Metadata, activation: str = "tanh", pooling: str = "cls"
) -> dict[str, Any]:
    """The keys of a model that classifies whole texts, or none for any other.

    The classifier's tensors are `cls`, which `activation` follows, `cls.norm` and `cls.output`.
    """
    classes = config.get("architectures")
    if not (
        isinstance(classes, list) and any(str(each).endswith("SequenceClassification") for each in classes)
    ):
        return {}
    if pooling not in ("cls", "mean", "last"):
        raise UnsupportedError(f"a classifier with the pooling {pooling!r} is not implemented")
    names = config.nested("id2label")
    count = len(names.values) or config.integer("num_labels", 2, most=1 << 16)
    return {
        "pooling_type": int(Pooling.RANK),
        "classifier.pooling_type": int(Pooling[pooling.upper()]),
        "classifier.activation": activation,
        LABELS: [names.text(str(index), f"LABEL_{index}") for index in range(count)],
    }
