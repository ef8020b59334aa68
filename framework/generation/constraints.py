"""JSON schemas, regular expressions and GBNF grammars, through llguidance."""

import json
from collections.abc import Mapping
from typing import Any

import llguidance
import numpy as np
from llguidance.gbnf_to_lark import gbnf_to_lark
from numpy.typing import NDArray

from framework.errors import OptionError
from framework.generation.options import GenerationOptions
from framework.text.tokenizer import Tokenizer

LONGEST_CONSTRAINT = 1 << 18  # characters

# Left to itself, llguidance tokenises fixed text and allows only those tokens. The model chooses instead.
_HEADER = '%llguidance {"no_forcing": true}\n'
# Where any white space is allowed, a small model may never stop writing it.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_LIMITS = llguidance.LLParserLimits(verbose_errors=False)


class _Pieces:
    """A vocabulary as llguidance reads one: the bytes of each token, whatever the kind of tokenizer."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, n_vocab: int) -> None:
        stops = tokenizer.stop_ids
        # One token more than the model has stands for the end, as a vocabulary may have none of its own.
        pieces = [
            tokenizer.piece(token) if token < min(n_vocab, len(tokenizer)) and token not in stops else b""
            for token in range(n_vocab + 1)
        ]
        self.tokens = [piece or b"\xff<[%d]>" % token for token, piece in enumerate(pieces)]
        self.special_token_ids = [token for token, piece in enumerate(pieces) if not piece]
        self.eos_token_id = n_vocab

    def __call__(self, text: bytes) -> list[int]:
        return []  # see _HEADER


def token_table(tokenizer: Tokenizer, n_vocab: int) -> llguidance.LLTokenizer:
    ends = [n_vocab, *(token for token in tokenizer.stop_ids if token < n_vocab)]
    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Pieces(tokenizer, n_vocab)), eos_token=ends)


def _from_schema(text: str) -> str:
    schema = json.loads(text)
    if not isinstance(schema, dict):
        raise ValueError("it must be a JSON object")
    schema["x-guidance"] = {**_JSON_STYLE, **schema.get("x-guidance", {})}
    return f"start: %json {json.dumps(schema, allow_nan=False)}"


def _from_regex(text: str) -> str:
    return str(json.loads(llguidance.LLMatcher.grammar_from_regex(text))["grammars"][0]["lark_grammar"])


def _from_gbnf(text: str) -> str:
    return gbnf_to_lark(text.replace("\r\n", "\n"))


def _as_lark(name: str, source: Mapping[str, Any] | str) -> str:
    text = source.removeprefix("\ufeff") if isinstance(source, str) else json.dumps(dict(source))
    if len(text) > LONGEST_CONSTRAINT:
        raise ValueError(f"it has {len(text):,} characters, and the limit is {LONGEST_CONSTRAINT:,}")
    return _HEADER + {"json_schema": _from_schema, "regex": _from_regex, "grammar": _from_gbnf}[name](text)


class Constraint:
    """Follows one text through a grammar."""

    def __init__(self, table: llguidance.LLTokenizer, options: GenerationOptions) -> None:
        self._name, *others = options.constraints
        if others:
            raise OptionError(f"{self._name} and {others[0]} cannot be used together; give one of them")
        try:
            lark = _as_lark(self._name, getattr(options, self._name))
            self._matcher = llguidance.LLMatcher(table, lark, log_level=0, limits=_LIMITS)
        except Exception as error:  # the GBNF reader raises plain exceptions
            raise self._refusal(str(error)) from None
        self._check()
        self._bits = np.zeros((table.vocab_size + 31) // 32, np.uint32)
        self._address = self._bits.ctypes.data

    def allowed(self) -> NDArray[np.uint32]:
        """A bit for each token."""
        self._matcher.unsafe_compute_mask_ptr(self._address, self._bits.nbytes)
        self._check()
        return self._bits

    def push(self, token: int) -> bool:
        """Whether the text is now complete: nothing more could follow."""
        self._matcher.consume_token(token)
        self._check()
        return self._matcher.is_stopped()

    @property
    def is_satisfied(self) -> bool:
        return self._matcher.is_accepting()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise self._refusal(self._matcher.get_error())

    def _refusal(self, reason: str) -> OptionError:
        return OptionError(f"{self._name} cannot be used: {reason[:500].strip()}")
