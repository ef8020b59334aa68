"""The options of `generate` and its relatives. Flags and request fields derive from these declarations."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

import attrs

from framework import validation as check
from framework.generation.constraints.parts import Part, is_type
from framework.validation import Option, declare

if TYPE_CHECKING:  # the command line lists the options without waiting for numpy
    from framework.plugin.hooks import SamplerFunction

_CONSTRAINTS = ("json_schema", "regex", "grammar")


@runtime_checkable
class LoadedModel(Protocol):
    runner: Any

    def generate_batch(self, prompts: Any) -> Any: ...


def _as_tuple(value: Any) -> Any:
    if value is None:
        return ()
    if isinstance(value, str) or callable(value):
        return (value,)
    is_list = isinstance(value, Sequence | set | frozenset) or bool(getattr(value, "ndim", 0))
    return tuple(value) if is_list and not isinstance(value, bytes) else value


def _unless_minus_one(value: Any) -> Any:
    """llama.cpp's way to give none."""
    return None if check.is_integer(value) and value == -1 else value


def _list_of(fits: Callable[[Any], bool], expected: str, most: int = 1 << 24) -> check.Validator:
    return check.expect(
        lambda value: isinstance(value, tuple) and len(value) <= most and all(map(fits, value)), expected
    )


def _texts(most: int, longest: int) -> check.Validator:
    return _list_of(
        lambda each: isinstance(each, str) and 0 < len(each) <= longest,
        f"a string, or up to {most} of them, each of 1 to {longest} characters",
        most,
    )


def _is_id(value: Any) -> bool:
    return check.is_integer(value) and value >= 0


def _is_bias(value: Any) -> bool:
    return check.is_number(value) and (abs(value) < 1e30 or value == -math.inf)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) and 0 < len(value) <= 256 and all(map(_is_id, value))


def _is_biased_sequence(value: Any) -> bool:
    return (
        isinstance(value, list | tuple) and len(value) == 2 and _is_sequence(value[0]) and _is_bias(value[1])
    )


def _is_draft(value: Any) -> bool:
    return value in ("auto", "lookup") if isinstance(value, str) else isinstance(value, LoadedModel | None)


_biases = check.expect(
    lambda biases: (
        isinstance(biases, Mapping)
        and all(_is_id(token) and _is_bias(bias) for token, bias in biases.items())
    ),
    "a mapping from token ids to numbers",
)
_ids = _list_of(_is_id, "a list of token ids")
_samplers = _list_of(
    lambda each: isinstance(each, str) or callable(each), "a list of up to 64 names and functions", 64
)
_share = check.number(0, 1)
_text = check.instance(str, "a string")
_strings = _texts(most=256, longest=4096)
_schema = check.expect(
    lambda value: isinstance(value, Mapping | str | Part) or is_type(value), "a mapping, JSON text or a class"
)
_window = check.integer(-1)
_penalty = check.number(-1e3, 1e3)

_length = partial(declare, "Length")
_sampling = partial(declare, "Sampling")
_constraint = partial(declare, "Constraints")
_speculation = partial(declare, "Speculation")


@attrs.frozen(kw_only=True)
class GenerationOptions:
    max_tokens: int | None = _length(
        default=None,
        converter=_unless_minus_one,
        validator=check.integer(0),
        help="Without it, or with -1, until the model ends the text or the context is full.",
        flags="-n --max-tokens --n-predict --predict",
        resembles="max_new_tokens max_completion_tokens max_length n_predict num_predict",
    )
    min_tokens: int | None = _length(
        default=None,
        validator=check.integer(0),
        help="Do not let the model end the text before so many tokens.",
        aliases="min_new_tokens",
    )
    min_length: int = _length(
        default=0,
        validator=check.integer(0),
        help="Without min_tokens, the same with the prompt counted.",
        flags="",
    )
    stop: tuple[str, ...] = _length(
        default=(),
        converter=_as_tuple,
        validator=_strings,
        help="End before this text.",
        aliases="stop_sequence stop_sequences",
        resembles="stop_strings stop_words antiprompt",
    )
    ignore_eos: bool = _length(
        default=False,
        validator=check.flag,
        help="Never let the model end the text.",
        aliases="ban_eos_token use_default_badwordsids",
    )
    overflow: Literal["error", "shift", "smart"] = _length(
        default="error",
        validator=check.one_of(("error", "shift", "smart")),
        help="For a full context: error, shift or smart.",
        metavar="MODE",
    )
    keep: int | None = _length(
        default=None,
        validator=check.integer(0),
        help="Tokens at the start that a full context never drops. Without it, the BOS.",
        resembles="n_keep num_keep",
    )
    context_length: int | None = _length(
        default=None, validator=check.integer(1), help="A smaller context than the model's.", flags=""
    )
    logprobs: int | None = declare(
        "Results",
        default=None,
        validator=check.integer(0, 1024),
        help="Report each token's log-probability, with so many alternatives.",
        flags="",
        resembles="top_logprobs n_probs",
    )

    seed: int | None = _sampling(
        default=None,
        converter=_unless_minus_one,
        validator=check.integer(0, 2**64 - 1),
        help="The same seed gives the same text. Without it, or with -1, a random one.",
        flags="-s --seed",
        resembles="random_seed sampler_seed",
    )
    temperature: float = _sampling(
        default=0.8,
        validator=check.number(0),
        help="0 takes the best token.",
        flags="--temp --temperature",
        resembles="temp do_sample",
    )
    dynatemp_range: float = _sampling(
        default=0.0,
        validator=check.number(0),
        help="Raise the temperature by up to this where the model is unsure, and lower it elsewhere.",
    )
    dynatemp_exponent: float = _sampling(
        default=1.0,
        validator=check.number(0),
        help="Above 1, it takes more doubt to raise the temperature.",
        flags="--dynatemp-exponent --dynatemp-exp",
    )
    smoothing_factor: float = _sampling(
        default=0.0, validator=check.number(0), help="Put the logits on a parabola this steep; 0 is off."
    )
    top_n_sigma: float = _sampling(
        default=0.0,
        validator=check.number(0),
        help="Keep logits within so many standard deviations of the best; 0 is off.",
        flags="--top-n-sigma --top-nsigma",
        aliases="nsigma",
    )
    top_k: int = _sampling(default=40, validator=check.integer(0), help="Keep so many tokens; 0 keeps all.")
    top_p: float = _sampling(default=0.95, validator=_share, help="Keep this share of the probability.")
    min_p: float = _sampling(
        default=0.0, validator=_share, help="Keep probabilities of at least this times the highest."
    )
    typical_p: float = _sampling(
        default=1.0,
        validator=_share,
        help="Locally typical sampling; 1 is off.",
        flags="--typical-p --typical",
        aliases="typical",
    )
    top_a: float = _sampling(
        default=0.0,
        validator=check.number(0),
        help="Keep probabilities of at least this times the square of the highest.",
    )
    tfs_z: float = _sampling(
        default=1.0,
        validator=_share,
        help="Tail-free sampling; 1 is off.",
        flags="--tfs-z --tfs",
        aliases="tfs",
    )
    xtc_probability: float = _sampling(
        default=0.0, validator=_share, help="How often to remove the likeliest tokens."
    )
    xtc_threshold: float = _sampling(
        default=0.1, validator=_share, help="The probability from which XTC removes a token."
    )
    mirostat: int = _sampling(
        default=0,
        validator=check.integer(0, 2),
        help="Its version, 1 or 2; 0 is off.",
        aliases="mirostat_mode",
    )
    mirostat_tau: float = _sampling(
        default=5.0,
        validator=check.number(0, 100),
        help="The surprise that it aims at, in bits.",
        flags="--mirostat-tau --mirostat-ent",
    )
    mirostat_eta: float = _sampling(
        default=0.1,
        validator=check.number(0, 10),
        help="Its learning rate.",
        flags="--mirostat-eta --mirostat-lr",
    )

    repetition_penalty: float = _sampling(
        default=1.0,
        validator=check.number(1e-3, 1e3),
        help="Divides the logits of recent tokens; 1 is off.",
        flags="--repetition-penalty --repeat-penalty",
        aliases="rep_pen repeat_penalty",
    )
    repetition_window: int = _sampling(
        default=64,
        validator=_window,
        help="How many tokens are recent; -1 is all.",
        flags="--repetition-window --repeat-last-n",
        aliases="rep_pen_range repeat_last_n",
        resembles="last_n_tokens last_n_tokens_size",
    )
    repetition_slope: float = _sampling(
        default=1.0,
        validator=_share,
        help="The share of the penalty for the older half of the window.",
        aliases="rep_pen_slope",
    )
    presence_penalty: float = _sampling(
        default=0.0, validator=_penalty, help="Subtracted once from each token generated so far."
    )
    frequency_penalty: float = _sampling(
        default=0.0, validator=_penalty, help="Subtracted for each time that a token was generated."
    )
    no_repeat_ngram_size: int = _sampling(
        default=0, validator=check.integer(0), help="No run of so many tokens comes twice; 0 is off."
    )
    dry_multiplier: float = _sampling(
        default=0.0, validator=check.number(0, 1e3), help="The penalty for repeating a passage; 0 is off."
    )
    dry_base: float = _sampling(
        default=1.75, validator=check.number(1, 1e3), help="How it grows with each token of the passage."
    )
    dry_allowed_length: int = _sampling(
        default=2, validator=check.integer(1), help="Tokens that may repeat at no cost."
    )
    dry_window: int = _sampling(
        default=-1,
        validator=_window,
        help="How many tokens DRY looks back; -1 is all.",
        flags="--dry-window --dry-penalty-last-n",
        aliases="dry_penalty_last_n",
    )
    dry_breakers: tuple[str, ...] = _sampling(
        default=("\n", ":", '"', "*"),
        converter=_as_tuple,
        validator=_strings,
        help="No repeat spans this text.",
        flags="--dry-breaker --dry-sequence-breaker",
        aliases="dry_sequence_breakers",
    )
    logit_bias: Mapping[int, float] | None = _sampling(
        default=None, validator=_biases, help="Add to a token's logit.", flags="-l --logit-bias"
    )
    banned_tokens: tuple[int, ...] = _sampling(
        default=(),
        converter=_as_tuple,
        validator=_ids,
        help="Never write this token.",
        flags="--ban",
        metavar="ID",
        resembles="suppress_tokens",
    )
    banned_first_tokens: tuple[int, ...] = _sampling(
        default=(),
        converter=_as_tuple,
        validator=_ids,
        help="Do not begin with this token.",
        flags="",
        resembles="begin_suppress_tokens",
    )
    banned_sequences: tuple[Sequence[int], ...] = _sampling(
        default=(),
        converter=_as_tuple,
        validator=_list_of(_is_sequence, "a list of lists, each of 1 to 256 token ids"),
        help="Never complete this run of tokens.",
        flags="",
        resembles="bad_words_ids",
    )
    sequence_bias: tuple[tuple[Sequence[int], float], ...] = _sampling(
        default=(),
        converter=_as_tuple,
        validator=_list_of(_is_biased_sequence, "a list of pairs, each of 1 to 256 token ids and a number"),
        help="Add to the logit of a token that would complete this run of tokens.",
        flags="",
    )
    banned_strings: tuple[str, ...] = _sampling(
        default=(),
        converter=_as_tuple,
        validator=_texts(most=1024, longest=256),
        help="Never complete this text, in either case.",
        flags="--ban-string",
        resembles="bad_words",
    )
    samplers: tuple["str | SamplerFunction", ...] = _sampling(
        default=(),
        converter=_as_tuple,
        validator=_samplers,
        help="Run this sampler, a plugin's or a built-in one, before the others.",
        flags="--sampler",
        metavar="NAME",
    )
    ignore_defaults: tuple[str, ...] = _sampling(
        default=(),
        converter=_as_tuple,
        validator=_strings,
        help="Do without this one of the model's own defaults.",
        flags="--ignore-default",
        metavar="NAME",
    )

    json_schema: Mapping[str, Any] | str | type | Part | None = _constraint(  # noqa: RUF009
        default=None,
        validator=_schema,
        help="Write only what fits this JSON Schema.",
        flags="-j --json-schema",
        metavar="JSON",
        resembles="schema response_format guided_json",
    )
    grammar: str | None = _constraint(
        default=None,
        validator=_text,
        help="Write only what fits this grammar.",
        metavar="GBNF",
        resembles="gbnf guided_grammar",
    )
    regex: str | None = _constraint(
        default=None,
        validator=_text,
        help="Write only what matches this.",
        metavar="PATTERN",
        resembles="pattern guided_regex",
    )

    draft: Literal["auto", "lookup"] | LoadedModel | None = _speculation(  # noqa: RUF009 (it makes a field)
        default="auto",
        validator=check.expect(_is_draft, '"auto", "lookup", a loaded Model or None'),
        help="What guesses ahead. None turns it off; the text is the same.",
        flags="",
    )
    draft_tokens: int = _speculation(
        default=15, validator=check.integer(0, 64), help="Guess at most so far ahead."
    )

    @classmethod
    def describe(cls) -> dict[str, Option]:
        """Each option by its name, for an interface to offer."""
        return {field.name: Option.of(field) for field in attrs.fields(cls)}

    @property
    def constraints(self) -> list[str]:
        """The names of those that are set."""
        return [name for name in _CONSTRAINTS if getattr(self, name) is not None]
