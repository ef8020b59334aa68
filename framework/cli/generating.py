"""What the commands that generate share: their flags, their seed and their timings."""

import contextlib
import math
import re
import secrets
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from framework.cli.options import load_model, option, pick, section, text_or_file, together
from framework.errors import Error

if TYPE_CHECKING:
    from framework.api.model import Model
    from framework.chat import ChatStream
    from framework.generation.stream import Stream

AnyStream = TypeVar("AnyStream", "Stream", "ChatStream")

_SHARED_WITH_DRAFT = ("context_length", "batch_size", "threads", "kernels", "mmap", "device")


def _biases(_: click.Context, __: click.Parameter, given: Collection[str]) -> dict[int, float] | None:
    biases = {}
    for each in given:
        found = re.fullmatch(r"(\d{1,10})=?([-+]?(?<!\d)(?:inf|\d+\.?\d*|\.\d+))", each)
        if not found:
            raise click.BadParameter(f"expected a token id and a bias, as in 15043+1 or 2-inf, not {each!r}")
        biases[int(found[1])] = float(found[2])
    return biases or None


def _repeatable(*names: str, **settings: Any) -> Any:
    return click.option(*names, multiple=True, callback=lambda _, __, values: values or None, **settings)


_length_options = section(
    "Length",
    option("-n", "--max-tokens", "--n-predict", "--predict", type=int, help="-1: no limit.  [default: -1]"),
    click.option("--stop", multiple=True, metavar="TEXT", help="End before this text. Repeatable."),
    option("--ignore-eos", is_flag=True, help="Never let the model end the text."),
    option("--overflow", metavar="MODE", help="For a full context: error, shift or smart.  [default: error]"),
    option("--keep", type=int, help="Tokens at the start that a shift keeps; -1: the prompt."),
)

_sampling_options = section(
    "Sampling",
    option("-s", "--seed", type=int, help="-1: random.  [default: -1]"),
    option(
        "--temp", "--temperature", "temperature", type=float, help="0 takes the best token.  [default: 0.8]"
    ),
    option("--top-k", type=int, help="0 for all.  [default: 40]"),
    option("--top-p", type=float, help="[default: 0.95]"),
    option("--min-p", type=float, help="[default: 0, off]"),
    option("--typical-p", "--typical", type=float, help="[default: 1, off]"),
    option("--top-a", type=float, help="[default: 0, off]"),
    option("--tfs-z", "--tfs", type=float, help="Tail-free sampling.  [default: 1, off]"),
    option("--xtc-probability", type=float, help="[default: 0, off]"),
    option("--xtc-threshold", type=float, help="[default: 0.1]"),
    option("--mirostat", type=int, help="Its version, 1 or 2.  [default: 0, off]"),
    option("--mirostat-tau", "--mirostat-ent", type=float, help="[default: 5]"),
    option("--mirostat-eta", "--mirostat-lr", type=float, help="[default: 0.1]"),
    option("--repetition-penalty", "--repeat-penalty", type=float, help="[default: 1, off]"),
    option("--repetition-window", "--repeat-last-n", type=int, help="-1: all tokens.  [default: 64]"),
    option("--presence-penalty", type=float, help="[default: 0, off]"),
    option("--frequency-penalty", type=float, help="[default: 0, off]"),
    option("--dry-multiplier", type=float, help="[default: 0, off]"),
    option("--dry-base", type=float, help="[default: 1.75]"),
    option("--dry-allowed-length", type=int, help="[default: 2]"),
    option("--dry-window", "--dry-penalty-last-n", type=int, help="[default: -1, all tokens]"),
    _repeatable(
        "--dry-breaker", "--dry-sequence-breaker", "dry_breakers", metavar="TEXT", help="Repeatable."
    ),
    click.option(
        "-l", "--logit-bias", multiple=True, metavar="ID+BIAS", callback=_biases, help="As 15043+1 or 2-inf."
    ),
    _repeatable("--ban", "banned_tokens", type=int, metavar="ID", help="Never write this token. Repeatable."),
    _repeatable("--sampler", "samplers", metavar="NAME", help="Add a plugin's sampler. Repeatable."),
)

_constraint_options = section(
    "Constraints",
    option("-j", "--json-schema", metavar="JSON", help="Write only what fits this JSON Schema."),
    option("--json-schema-file", type=Path),
    option("--grammar", metavar="GBNF", help="Write only what fits this grammar."),
    option("--grammar-file", type=Path),
    option("--regex", metavar="PATTERN", help="Write only what matches this."),
)

_draft_options = section(
    "Speculation",
    option(
        "--draft",
        "-md",
        "--model-draft",
        metavar="MODEL",
        help="Guess ahead with a small model, or by `lookup` in the text.",
    ),
    option("--draft-tokens", type=int, help="How far ahead.  [default: 7]"),
)

generation_options = together(_length_options, _sampling_options, _constraint_options, _draft_options)


def chosen_seed(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None or seed == -1 else seed


@contextlib.contextmanager
def prepared(location: str, given: dict[str, Any]) -> "Iterator[tuple[Model, dict[str, Any]]]":
    """The model, and what `generation_options` ask of `generate`."""
    from framework.generation.options import GenerationOptions

    own = {"seed": chosen_seed(given["seed"]), "draft": None, "context_length": None}
    own |= {name: None for name in ("max_tokens", "keep") if given[name] == -1}
    own |= {"top_k": 0} if given["top_k"] == -1 else {}
    files = {name: text_or_file(given, name) for name in ("json_schema", "grammar")}
    settings = pick(GenerationOptions, {**given, **own, **files})
    GenerationOptions(**settings)  # a bad option should not have to wait for the model
    with contextlib.ExitStack() as stack:
        model = stack.enter_context(load_model(location, given))
        if draft := given["draft"]:
            shared = {name: given[name] for name in _SHARED_WITH_DRAFT}
            settings["draft"] = draft if draft == "lookup" else stack.enter_context(load_model(draft, shared))
        yield model, settings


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
