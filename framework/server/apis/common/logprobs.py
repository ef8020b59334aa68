"""Log-probabilities in OpenAI's two forms. Their lists are iterators, which `rendering` writes bit by bit."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated

from framework import Tokenizer, TokenLogprob
from framework.server.wire.fields import integer
from framework.server.wire.rendering import Json

Alternatives = Annotated[int, integer(0, 20)]

_IMPOSSIBLE = -9999.0  # JSON has no infinity


def _piece(tokenizer: Tokenizer | None, token: int) -> bytes:
    return tokenizer.piece(token, special=True) if tokenizer and token < len(tokenizer) else b""


def _label(tokenizer: Tokenizer | None, token: int) -> str:
    """Parts of characters stay distinct, as labels are also keys."""
    return _piece(tokenizer, token).decode(errors="backslashreplace")


def entries(tokenizer: Tokenizer | None, scores: Sequence[TokenLogprob], ids: bool = False) -> Iterator[Json]:
    """The form of OpenAI's chat, which the other APIs have taken over."""

    def entry(token: int, logprob: float) -> Json:
        return {
            **({"id": token} if ids else {}),
            "token": _label(tokenizer, token),
            "logprob": max(logprob, _IMPOSSIBLE),
            "bytes": list(_piece(tokenizer, token)),
        }

    for each in scores:
        yield entry(each.token, each.logprob) | {
            "top_logprobs": [entry(*other) for other in each.alternatives]
        }


def chat_logprobs(tokenizer: Tokenizer | None, scores: Sequence[TokenLogprob]) -> Json:
    return {"content": entries(tokenizer, scores), "refusal": None}


class TextLogprobs:
    """Follows one text, for the offsets of its tokens. So its results are to be written in their order."""

    def __init__(self, tokenizer: Tokenizer | None, offset: int = 0) -> None:
        self._tokenizer = tokenizer
        self._offset = offset
        self._decoder = tokenizer.decoder() if tokenizer else None

    def __call__(self, scores: Sequence[TokenLogprob]) -> Json:
        return {
            "tokens": (_label(self._tokenizer, each.token) for each in scores),
            "token_logprobs": (max(each.logprob, _IMPOSSIBLE) for each in scores),
            "top_logprobs": map(self._alternatives, scores),
            "text_offset": (self._passing(each.token) for each in scores),
        }

    def prompt(self, first_token: int, scores: Sequence[TokenLogprob]) -> Json:
        """Nothing predicts the first token of a text."""
        first = self([TokenLogprob(first_token, 0, [])]) | {"token_logprobs": [None], "top_logprobs": [None]}
        return joined(first, self(scores))

    def _passing(self, token: int) -> int:
        start = self._offset
        self._offset += len(self._decoder.push(token)) if self._decoder else 0
        return start

    def _alternatives(self, score: TokenLogprob) -> dict[str, float]:
        found: dict[str, float] = {}
        for token, logprob in score.alternatives:
            found.setdefault(_label(self._tokenizer, token), max(logprob, _IMPOSSIBLE))
        return found


def joined(first: Json, second: Json) -> dict[str, Iterator[object]]:
    return {name: itertools.chain(each, second[name]) for name, each in first.items()}
