"""Counts for Prometheus, in its text format."""

import collections
import math
from collections.abc import Iterable, Mapping

from framework import Completion, Model

_FAMILIES = {
    "requests": ("counter", "Requests, by route and status. 499: the client left before an answer began."),
    "generations": ("counter", "Texts that have ended, by reason."),
    "prompt_tokens": ("counter", "Prompt tokens that were evaluated for those."),
    "cached_tokens": ("counter", "Prompt tokens that were found in the cache instead."),
    "generated_tokens": ("counter", "Tokens in those texts."),
    "generation_seconds": ("counter", "Their time after the first token."),
    "first_token_seconds": ("histogram", "Their time until the first token, waiting included."),
    "running": ("gauge", "Sequences in the batch."),
    "waiting": ("gauge", "Sequences that wait for a place in it."),
    "queue": ("gauge", "Requests that count towards --max-queue."),
}
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, math.inf)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def _labels(**labels: str) -> str:
    return "{" + ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items()) + "}"


class Metrics:
    def __init__(self, models: Iterable[str]) -> None:
        # For each family, the values by what follows its name on a line.
        self._samples: dict[str, dict[str, float]] = {
            name: collections.defaultdict(int) for name in _FAMILIES
        }
        for name in models:
            for family in "prompt_tokens", "cached_tokens", "generated_tokens", "generation_seconds":
                self.count(family, 0, model=name)

    def count(self, family: str, amount: float = 1, **labels: str) -> None:
        self._samples[family][_labels(**labels)] += amount

    def record(self, model: str, done: Completion) -> None:
        timings = done.timings
        self.count("generations", model=model, reason=done.finish_reason)
        self.count("prompt_tokens", timings.prompt_tokens, model=model)
        self.count("cached_tokens", timings.cached_tokens, model=model)
        self.count("generated_tokens", len(done.tokens), model=model)
        self.count("generation_seconds", timings.generation_seconds, model=model)
        if done.tokens:
            histogram = self._samples["first_token_seconds"]
            for bound in _BUCKETS:
                labels = _labels(model=model, le="+Inf" if bound == math.inf else str(bound))
                histogram[f"_bucket{labels}"] += timings.prompt_seconds <= bound
            histogram[f"_sum{_labels(model=model)}"] += timings.prompt_seconds
            histogram[f"_count{_labels(model=model)}"] += 1

    def text(self, queue: int, models: Mapping[str, Model]) -> str:
        self._samples["queue"][""] = queue
        self._samples["running"].clear()
        self._samples["waiting"].clear()
        for name, model in models.items():
            activity, labels = model.activity, _labels(model=name)
            self._samples["running"][labels] = activity.running
            self._samples["waiting"][labels] = activity.waiting
        lines = []
        for family, (kind, meaning) in _FAMILIES.items():
            name = f"framework_{family}_total" if kind == "counter" else f"framework_{family}"
            lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
            lines += [f"{name}{rest} {value}" for rest, value in self._samples[family].items()]
        return "\n".join(lines) + "\n"
