"""What the user and the plugins make of a model's vocabulary."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import attrs

from framework.errors import OptionError
from framework.formats.metadata import Metadata
from framework.loading.identify import Identified
from framework.loading.overrides import Watched, no_such_setting
from framework.loading.registry import Registry

if TYPE_CHECKING:
    from framework.text.tokenizer import Tokenizer
    from framework.text.vocabulary import Vocabulary


def with_vocabulary(
    found: Identified, given: "Vocabulary | None", overrides: Mapping[str, Any]
) -> Identified:
    """With the user's vocabulary in place of the model's own, and the user's `tokenizer.*` overrides."""
    checkpoint = found.checkpoint
    changes = Watched({key: value for key, value in overrides.items() if key.startswith("tokenizer.")})
    if given is None and not changes:
        return found
    values = Watched(checkpoint.values)
    vocabulary = given or checkpoint.read_vocabulary(values)
    if vocabulary is None:
        raise OptionError("this model has no tokenizer whose settings could be overridden; give it one")
    if given:
        if len(given) > found.blueprint.n_vocab:
            raise OptionError(
                f"the tokenizer has {len(given)} tokens, but the model only {found.blueprint.n_vocab}; "
                "give the one that it was trained with"
            )
        template = given.chat_template or Metadata(values).text("tokenizer.chat_template", "") or None
        for_tools = given.tool_use_template
        if not given.chat_template:
            for_tools = for_tools or Metadata(values).text("tokenizer.chat_template.tool_use", "") or None
        opening = given.chat_opening or Metadata(values).text("tokenizer.chat_opening", "") or None
        vocabulary = attrs.evolve(
            given, chat_template=template, tool_use_template=for_tools, chat_opening=opening
        )
        checkpoint = attrs.evolve(
            checkpoint, values=_without_tokenizer(values), assumed=_without_tokenizer(checkpoint.assumed)
        )
    from framework.text.files import restated

    vocabulary = restated(vocabulary, Metadata(changes))
    for key in changes.keys() - changes.asked - values.asked:
        raise no_such_setting(key, changes.asked | values.asked)
    return attrs.evolve(found, checkpoint=attrs.evolve(checkpoint, read_vocabulary=lambda _: vocabulary))


def _without_tokenizer(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not key.startswith("tokenizer.")}


def with_vocabulary_adjusted(found: Identified, registry: Registry) -> Identified:
    def read_vocabulary(values: Mapping[str, Any]) -> "Vocabulary | None":
        vocabulary = found.checkpoint.read_vocabulary(values)
        return vocabulary and adjusted(vocabulary, values, registry)

    return attrs.evolve(found, checkpoint=attrs.evolve(found.checkpoint, read_vocabulary=read_vocabulary))


def adjusted(vocabulary: "Vocabulary", values: Mapping[str, Any], registry: Registry) -> "Vocabulary":
    metadata = Metadata(values if "tokenizer.ggml.tokens" in values else {})
    answers = registry.ask("adjust_vocabulary", vocabulary=vocabulary, metadata=metadata)
    return next((answer for _, answer in answers), vocabulary)


def with_pre_tokenizers(vocabulary: "Vocabulary", registry: Registry) -> "Vocabulary":
    from framework.text import choosing

    offered = [each for _, named in registry.ask("pre_tokenizers") for each in named.items()]
    return choosing.with_pre_tokenizers(vocabulary, dict(reversed(offered)))


def tokenizer_for(vocabulary: "Vocabulary", registry: Registry) -> "Tokenizer":
    from framework.text.choosing import build_tokenizer

    for _, tokenizer in registry.ask("build_tokenizer", vocabulary=vocabulary):
        return cast("Tokenizer", tokenizer)
    return build_tokenizer(with_pre_tokenizers(vocabulary, registry))
