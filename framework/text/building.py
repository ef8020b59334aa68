"""Chooses the tokenizer for a vocabulary."""

from framework.errors import UnsupportedError
from framework.text.algorithms import ALGORITHMS
from framework.text.pipeline import PipelineTokenizer
from framework.text.tokenizer import Tokenizer
from framework.text.vocabulary import Vocabulary


def build_tokenizer(vocabulary: Vocabulary) -> Tokenizer:
    """The tokenizer that `vocabulary` calls for. Its tables are built when it first encodes."""
    if vocabulary.model not in ALGORITHMS:
        known = ", ".join(ALGORITHMS)
        raise UnsupportedError(
            f"the tokenizer model {vocabulary.model!r} is not implemented; these are: {known}"
        )
    return (
        PipelineTokenizer(vocabulary) if vocabulary.definition else ALGORITHMS[vocabulary.model](vocabulary)
    )
