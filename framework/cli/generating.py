"""What the commands that generate share: their flags, their seed and their timings."""

import contextlib
import itertools
import math
import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from framework.cli.options import Decorator, load_model, option, pick, section, together
from framework.cli.texts import text_or_file
from framework.errors import Error
from framework.generation.options import GenerationOptions
from framework.validation import Option

if TYPE_CHECKING:
    from framework.api.model import Model
    from framework.chat import ChatStream
    from framework.generation.stream import Stream

AnyStream = TypeVar("AnyStream", "Stream", "ChatStream")


def _biases(_: click.Context, __: click.Parameter, given: Collection[str]) -> dict[int, float] | None:
    biases = {}
    for each in given:
        found = re.fullmatch(r"(\d{1,10})=?([-+]?(?<!\d)(?:inf|\d+\.?\d*|\.\d+))", each)
        if not found:
            raise click.BadParameter(f"expected a token id and a bias, as in 15043+1 or 2-inf, not {each!r}")
        biases[int(found[1])] = float(found[2])
    return biases or None


# What only a command line has to say about an option.
_NOTES = {
    "keep": "-1: the prompt.",
    "logit_bias": "As 15043+1 or 2-inf.",
}
_FORMS: dict[str, dict[str, Any]] = {
    "logit_bias": {"multiple": True, "metavar": "ID+BIAS", "callback": _biases}
}
_FROM_FILES = ("json_schema", "grammar")


def _flags(each: Option) -> Iterator[Decorator]:
    form: dict[str, Any] = (
        {"is_flag": True} if each.kind is bool else {"type": each.kind, "metavar": each.metavar}
    )
    form = {**form, "multiple": each.is_list, **_FORMS.get(each.name, {})}
    parts = each.help, _NOTES.get(each.name), "Repeatable." if form["multiple"] else None
    text = " ".join(filter(None, parts))
    if each.default is not None and each.kind is not bool and not each.is_list:
        text += f"  [default: {each.default:{'' if each.kind is str else 'g'}}]"
    if each.name == "temperature":  # the first sampler with a default
        text += "  A model's own defaults replace this one and those below."
    yield option(*each.flags, each.name, help=text, **form)
    if each.name in _FROM_FILES:
        yield option(f"{each.flags[-1]}-file", type=Path, help="The same, from a file.")


def _sections(offered: Iterable[Option]) -> Iterator[Decorator]:
    for topic, members in itertools.groupby(offered, lambda each: each.topic):
        yield section(topic, *(flag for each in members for flag in _flags(each)))


_OFFERED = [each for each in GenerationOptions.describe().values() if each.flags]
# What every API leaves to the model unless a request says otherwise.
_DEFAULTS = [
    each
    for each in _OFFERED
    if each.name in ("max_tokens", "min_tokens", "stop")
    or (each.topic == "Sampling" and each.kind in (int, float) and not each.is_list)
]

generation_options = together(*_sections(_OFFERED))
default_options = together(*_sections(_DEFAULTS))


def chosen_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """What `default_options` were given."""
    chosen = {each.name: given[each.name] for each in _DEFAULTS if given[each.name] not in (None, ())}
    return chosen | ({"top_k": 0} if given["top_k"] == -1 else {})


def chosen_seed(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None or seed == -1 else seed


@contextlib.contextmanager
def prepared(location: str, given: dict[str, Any]) -> "Iterator[tuple[Model, dict[str, Any]]]":
    """The model, and what `generation_options` ask of `generate`."""
    own: dict[str, Any] = {"draft": None, "context_length": None}
    own |= {"keep": None} if given["keep"] == -1 else {}
    own |= {name: None for name, value in given.items() if value == ()}
    own |= {"top_k": 0} if given["top_k"] == -1 else {}
    files = {name: text_or_file(given, name) for name in _FROM_FILES}
    settings = pick(GenerationOptions, {**given, **own, **files})
    GenerationOptions(**settings)  # a bad option should not have to wait for the model
    with load_model(location, given) as model:
        # Commands tell from this why a text ended.
        call = model.generation_options(**settings)
        yield model, settings | {"max_tokens": call.max_tokens, "seed": chosen_seed(call.seed)}


class Tally:
    """The seed and the timings of a command's generations."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._seeds_used = 0
        self._read = self._written = self._passes = self._drafted = self._accepted = 0
        self._prefill_seconds = self._decode_seconds = 0.0

    def next_seed(self) -> int:
        """Each turn gets its own, and the first gives them all again."""
        self._seeds_used += 1
        return (self._seed + self._seeds_used - 1) % 2**64

    @contextlib.contextmanager
    def counting(self, stream: AnyStream) -> Iterator[AnyStream]:
        """Ends the stream afterwards, and adds what it did."""
        try:
            yield stream
        finally:
            stream.cancel()
            with contextlib.suppress(Error):  # which the reader has already met
                done = stream.result()
                self._read += done.timings.prompt_tokens
                self._prefill_seconds += done.timings.prompt_seconds
                self._written += len(done.tokens)
                self._passes += done.timings.generated_tokens
                self._decode_seconds += done.timings.generation_seconds
                self._drafted += done.timings.drafted_tokens
                self._accepted += done.timings.accepted_tokens

    def __str__(self) -> str:
        prefill = self._read / (self._prefill_seconds or math.inf)
        decode = self._passes / (self._decode_seconds or math.inf)
        return (
            f"seed {self._seed}; prompt: {self._read} tokens at {prefill:.0f}/s; "
            f"generated: {self._written} tokens at {decode:.1f}/s"
        ) + (f"; draft: {self._accepted} of {self._drafted} guesses right" if self._drafted else "")
