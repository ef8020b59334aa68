"""llama.cpp's fields for a text, where they differ from the common ones."""

import re
from typing import Annotated, Any, Literal

import pydantic

from framework.server.apis.common.admission import MOST_CHOICES
from framework.server.apis.common.logprobs import Alternatives
from framework.server.apis.common.sampling import Limit, Sampling
from framework.server.generation.request import Options
from framework.server.served import Served
from framework.server.wire.fields import (
    Integer,
    Many,
    Number,
    expecting,
    integer,
    named,
    unimplemented,
    wrong,
)

_RANDOM_SEED = 2**32 - 1
# Each sampler's name in the library, and the options that turn it off.
_SAMPLERS: dict[str, tuple[str | None, Options]] = {
    "penalties": ("penalties", {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}),
    "dry": ("dry", {"dry_multiplier": 0}),
    "top_n_sigma": (None, {"top_n_sigma": 0}),
    "top_k": ("top_k", {"top_k": 0}),
    "typ_p": ("typical", {"typical_p": 1}),
    "tfs_z": ("tfs", {"tfs_z": 1}),
    "top_p": ("top_p", {"top_p": 1}),
    "min_p": ("min_p", {"min_p": 0}),
    "xtc": ("xtc", {"xtc_probability": 0}),
    "temperature": ("temperature", {"temperature": 1}),
    "infill": ("infill", {}),
}
_NAMES = (*_SAMPLERS, "adaptive_p")
# What else llama.cpp calls them, in lower case and without dashes or underscores.
_SPELLINGS = {name.replace("_", ""): name for name in _NAMES}
_SPELLINGS |= {"nucleus": "top_p", "temp": "temperature"} | dict.fromkeys(
    ("typ", "typical", "typicalp"), "typ_p"
)
_LETTERS = dict(zip("edskyfpmxtia", _NAMES, strict=True))
_ALMOST_GREEDY = 1e-3


def is_mixed(given: Any) -> bool:
    """A text, or a list of texts and token ids."""
    return isinstance(given, str) or (
        isinstance(given, list) and all(type(each) in (str, int) for each in given)
    )


def mixed_ids(
    served: Served, given: str | list[str | int], add_bos: bool | None, special: bool = True
) -> list[int]:
    """Only a text at the very start gets a BOS."""
    ids: list[int] = []
    for index, each in enumerate([given] if isinstance(given, str) else given):
        ids += (
            served.model.tokenize(each, False if index else add_bos, special)
            if isinstance(each, str)
            else [each]
        )
    return ids


def _sampler(given: Any) -> str | None:
    return _SPELLINGS.get(re.sub("[-_]", "", given.lower())) if isinstance(given, str) else None


def _from_letters(given: Any) -> Any:
    return [_LETTERS.get(each, each) for each in dict.fromkeys(given)] if isinstance(given, str) else given


_Sampler = Annotated[str, expecting(f"one of {', '.join(_NAMES)}", _sampler, _sampler)]


class TextFields(Sampling):
    stream: bool = False
    max_tokens: Limit | None = named("n_predict", "max_completion_tokens", "max_tokens")
    n: Annotated[int, integer(1, MOST_CHOICES)] = named("n_cmpl", "n", default=1)
    n_probs: Alternatives = named("n_probs", "logprobs", default=0)
    n_indent: Integer = 0
    t_max_predict_ms: Integer = 0
    return_tokens: bool = False
    response_fields: Annotated[Many[str], pydantic.Field(max_length=64)] = []
    samplers: Annotated[Many[_Sampler], pydantic.BeforeValidator(_from_letters)] | None = None
    dry_penalty_last_n: Integer | None = None  # here 0 is off
    adaptive_target: Number = -1
    min_keep: Literal[0, 1] = 0
    post_sampling_probs: Annotated[None, unimplemented("the probabilities are the model's own")] = None
    preserved_tokens: Annotated[None, unimplemented("read the tokens, with return_tokens")] = None
    reasoning_budget_start_tag: Annotated[None, unimplemented("bound reasoning on a route for chat")] = None
    lora: Annotated[None, unimplemented("adapters are chosen when the server starts")] = None

    def generation_options(self, served: Served) -> Options:
        options: Options = super().generation_options(served) | {"logprobs": self.n_probs or None}
        if self.seed == _RANDOM_SEED:
            options["seed"] = None
        if options.get("temperature", 0) < 0:
            options["temperature"] = 0
        if self.dry_penalty_last_n == 0:
            options["dry_multiplier"] = 0
        if self.samplers is None or options.get("mirostat"):
            return options
        if "adaptive_p" in self.samplers and self.adaptive_target >= 0:
            raise wrong("adaptive_target", "negative, as adaptive_p is not implemented")
        options |= _listed(self.samplers)
        if "infill" in self.samplers and options.get("temperature") == 0:
            options["temperature"] = (
                _ALMOST_GREEDY  # it counts the tokens that the filters leave, and at 0 none runs
            )
        return options


def _listed(samplers: list[str]) -> Options:
    """They run in this order, and the others do not run."""
    names = dict.fromkeys(samplers)
    options: Options = {
        "samplers": [ours for name in names if name in _SAMPLERS and (ours := _SAMPLERS[name][0])]
    }
    for name in _SAMPLERS.keys() - names:
        options |= _SAMPLERS[name][1]
    return options
