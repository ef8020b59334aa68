"""Chooses the tokenizer for a vocabulary."""

from collections.abc import Mapping

import attrs

from framework.errors import UnsupportedError
from framework.text.algorithms import ALGORITHMS
from framework.text.pipeline import PipelineTokenizer, UnigramPipelineTokenizer
from framework.text.recognising import recognise
from framework.text.splitting import PreTokenizer
from framework.text.tokenizer import Tokenizer
from framework.text.vocabulary import Vocabulary


def with_pre_tokenizers(vocabulary: Vocabulary, offered: Mapping[str, PreTokenizer]) -> Vocabulary:
    """With the plugins' pre-tokenizer of its name, or their name for its pre-tokenizer."""
    if not offered or vocabulary.model != "gpt2":
        return vocabulary
    if own := vocabulary.pre_tokenizer:
        same = (name for name in recognise(own, offered) if offered[name].whole_words == own.whole_words)
        return vocabulary if vocabulary.pre else attrs.evolve(vocabulary, pre=next(same, None))
    if vocabulary.pre is None or vocabulary.pre not in offered:
        return vocabulary
    found = offered[vocabulary.pre]
    add_bos = vocabulary.add_bos if vocabulary.states_add_bos else found.add_bos
    return attrs.evolve(vocabulary, pre_tokenizer=found, add_bos=add_bos)


def build_tokenizer(vocabulary: Vocabulary) -> Tokenizer:
    """The tokenizer that `vocabulary` calls for. Its tables are built when it first encodes."""
    if vocabulary.model not in ALGORITHMS:
        known = ", ".join(ALGORITHMS)
        raise UnsupportedError(
            f"the tokenizer model {vocabulary.model!r} is not implemented; these are: {known}"
        )
    if vocabulary.definition:
        return (UnigramPipelineTokenizer if vocabulary.model == "t5" else PipelineTokenizer)(vocabulary)
    return ALGORITHMS[vocabulary.model](vocabulary)
