"""The hooks that a plugin may implement. An implementation takes only the arguments that it wants."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pluggy

from framework.formats.codecs import Floats

if TYPE_CHECKING:
    import click

    from framework.formats.container import Container, Source
    from framework.formats.metadata import Metadata
    from framework.plugin.architecture import Architecture, Reading
    from framework.plugin.reply_forms import ReplyForm
    from framework.text.splitting import PreTokenizer
    from framework.text.tokenizer import Tokenizer
    from framework.text.vocabulary import Vocabulary

# Given the logits, which it may change, and the ids so far, which it may not. Minus infinity removes a token.
SamplerFunction = Callable[[Floats, Sequence[int]], Floats | None]

PROJECT = "framework"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def architectures() -> "Iterable[Architecture]":
    """The architectures that this plugin adds."""
    raise NotImplementedError


@hookspec
def open_container(source: "Source") -> "Container | None":
    """The container, if `source.head()` has a magic number that this plugin knows."""
    raise NotImplementedError


@hookspec
def formats() -> "Mapping[str, str]":
    """A line about each container that `open_container` returns, by the container's name."""
    raise NotImplementedError


@hookspec
def read_model(container: "Container") -> "Iterable[Reading]":
    """The ways in which this plugin might read the container, best first; none if it is someone else's."""
    raise NotImplementedError


@hookspec
def adjust_vocabulary(vocabulary: "Vocabulary", metadata: "Metadata") -> "Vocabulary | None":
    """The vocabulary with what its files leave unsaid or get wrong, if it is of this plugin's models.

    `metadata` has the keys of the GGUF file that it came from, if it did.
    """
    raise NotImplementedError


@hookspec
def build_tokenizer(vocabulary: "Vocabulary") -> "Tokenizer | None":
    """A tokenizer, if this plugin implements the vocabulary's kind. It goes before the core's own."""
    raise NotImplementedError


@hookspec
def pre_tokenizers() -> "Mapping[str, PreTokenizer]":
    """Ways to cut text into words, by their `tokenizer.ggml.pre` names. They go before the core's own."""
    raise NotImplementedError


@hookspec
def chat_templates() -> "Mapping[str, str]":
    """Jinja chat templates, by the names that `template=` takes. They go before the core's own."""
    raise NotImplementedError


@hookspec
def reply_form(template: str, learnt: "ReplyForm") -> "ReplyForm | None":
    """How the model of this chat template writes its replies, if what was `learnt` from it is not right."""
    raise NotImplementedError


@hookspec
def commands() -> "Iterable[click.Command]":
    """Subcommands for `framework`. The built-in ones cannot be replaced."""
    raise NotImplementedError


@hookspec
def samplers() -> Mapping[str, Callable[[Any], SamplerFunction]]:
    """Samplers for the `samplers` option, by name. A factory gets the options of each generated text."""
    raise NotImplementedError
