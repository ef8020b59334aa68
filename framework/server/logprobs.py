"""Log-probabilities in OpenAI's two forms."""

import itertools
from collections.abc import Sequence

from framework.api.model import Model
from framework.generation.results import TokenLogprob
from framework.server.responses import Json

MOST_ALTERNATIVES = 20
_IMPOSSIBLE = -9999.0  # JSON has no infinity


def _piece(model: Model, token: int) -> bytes:
    tokenizer = model.runner.optional_tokenizer
    return tokenizer.piece(token, special=True) if tokenizer and token < len(tokenizer) else b""


def _label(model: Model, token: int) -> str:
    """Parts of characters stay distinct, as labels are also keys."""
    return _piece(model, token).decode(errors="backslashreplace")


def chat_logprobs(model: Model, scores: Sequence[TokenLogprob]) -> Json:
    def entry(token: int, logprob: float) -> Json:
        return {
            "token": _label(model, token),
            "logprob": max(logprob, _IMPOSSIBLE),
            "bytes": list(_piece(model, token)),
        }

    content = [
        entry(each.token, each.logprob) | {"top_logprobs": [entry(*other) for other in each.alternatives]}
        for each in scores
    ]
    return {"content": content, "refusal": None}


class TextLogprobs:
    """Follows one text, for the offsets of its tokens."""

    def __init__(self, model: Model, offset: int = 0) -> None:
        self._model = model
        self._offset = offset
        tokenizer = model.runner.optional_tokenizer
        self._decoder = tokenizer.decoder() if tokenizer else None

    def __call__(self, scores: Sequence[TokenLogprob]) -> Json:
        lengths = (len(self._decoder.push(each.token)) if self._decoder else 0 for each in scores)
        *offsets, self._offset = itertools.accumulate(lengths, initial=self._offset)
        return {
            "tokens": [_label(self._model, each.token) for each in scores],
            "token_logprobs": [max(each.logprob, _IMPOSSIBLE) for each in scores],
            "top_logprobs": [self._alternatives(each) for each in scores],
            "text_offset": offsets,
        }

    def prompt(self, first_token: int, scores: Sequence[TokenLogprob]) -> Json:
        """Nothing predicts the first token of a text."""
        found = self([TokenLogprob(first_token, 0, []), *scores])
        found["token_logprobs"][0] = found["top_logprobs"][0] = None
        return found

    def _alternatives(self, score: TokenLogprob) -> dict[str, float]:
        found: dict[str, float] = {}
        for token, logprob in score.alternatives:
            found.setdefault(_label(self._model, token), max(logprob, _IMPOSSIBLE))
        return found
