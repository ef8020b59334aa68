"""JSON schemas, regular expressions and GBNF grammars, through llguidance."""

import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import llguidance
import numpy as np
from numpy.typing import NDArray

from framework.errors import OptionError
from framework.generation import grammars
from framework.generation.options import GenerationOptions
from framework.text.tokenizer import Tokenizer

LONGEST_CONSTRAINT = 1 << 18  # characters

_LONGEST_PLAIN = 2048
_MULTIPLYING = re.compile(r"\$ref|allOf|anyOf|oneOf")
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
        return []  # never asked, as no grammar forces tokens


def token_table(tokenizer: Tokenizer, n_vocab: int) -> llguidance.LLTokenizer:
    ends = [n_vocab, *(token for token in tokenizer.stop_ids if token < n_vocab)]
    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Pieces(tokenizer, n_vocab)), eos_token=ends)


@functools.lru_cache(maxsize=64)
def _tried_apart(kind: str, text: str) -> str:
    """Long chains of rules overflow llguidance's stack, and a short grammar can compile for ever."""
    child = subprocess.run(
        [sys.executable, "-S", grammars.__file__],
        input=json.dumps([kind, text]).encode(),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
    )
    if child.returncode:
        raise ValueError(f"it is nested too deeply, or takes over {grammars.CPU_SECONDS} seconds to compile")
    lark, error = json.loads(child.stdout)
    if error:
        raise ValueError(error)
    return str(lark)


def _as_lark(kind: str, source: Mapping[str, Any] | str) -> str:
    text = source.removeprefix("\ufeff") if isinstance(source, str) else json.dumps(dict(source))
    if len(text) > LONGEST_CONSTRAINT:
        raise ValueError(f"it has {len(text):,} characters, and the limit is {LONGEST_CONSTRAINT:,}")
    is_plain = kind != "grammar" and len(text) <= _LONGEST_PLAIN
    if is_plain and not (kind == "json_schema" and _MULTIPLYING.search(json.dumps(json.loads(text)))):
        return grammars.as_lark(kind, text)
    return _tried_apart(kind, text)


class Constraint:
    """Follows one text through a grammar."""

    def __init__(self, table: llguidance.LLTokenizer, options: GenerationOptions) -> None:
        self._name, *others = options.constraints
        if others:
            raise OptionError(f"{self._name} and {others[0]} cannot be used together; give one of them")
        try:
            lark = _as_lark(self._name, getattr(options, self._name))
            self._matcher = llguidance.LLMatcher(table, lark, log_level=0, limits=_LIMITS)
        except (ValueError, TypeError, RecursionError, OSError) as error:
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
        reason = re.split("<backtrace>|<state>|<non-verbose/>", reason)[0][:500].strip()
        if reason.startswith("NoExtension"):
            reason = "no text that this vocabulary can write would satisfy it"
        return OptionError(f"{self._name} cannot be used: {reason}")
