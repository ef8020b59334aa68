"""A tokenizer.json, run by the `tokenizers` library."""

import contextlib
import json
import re
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from framework.errors import FormatError, require_room
from framework.text import patterns, spelling, splitting
from framework.text._pieces import Unigram
from framework.text.algorithms import unigram
from framework.text.long_texts import encode_in_pieces
from framework.text.tokenizer import Span, Tokenizer, outside
from framework.text.vocabulary import TokenType, Vocabulary

# The first that no token crosses is used.
_BOUNDARIES = [
    re.compile(rf"[^\W_](?=[{ends}])") for ends in (" \u2581\n\u3002\uff0c", " \u2581\n", " \u2581")
]
_PREFIX_ONLY_FIRST = re.compile(rb'"prepend_scheme"\s*:\s*"first"')


class PipelineTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._definition = vocabulary.definition or b""
        self._prefixes_every_stretch = vocabulary.model != "bert" and not _PREFIX_ONLY_FIRST.search(
            self._definition
        )
        controls = vocabulary.of_type(TokenType.CONTROL).items()
        self._control_tokens = {index: token for index, token in controls if index != vocabulary.unknown_id}
        self._lock = threading.Lock()  # whether control tokens are parsed is a setting of the pipeline

    def encode_ordinary(self, text: str) -> list[int]:
        return self._run_in_chunks(text, special=False)

    def token_bytes(self, token_id: int) -> bytes:
        spell = spelling.from_byte_level if self.vocabulary.model == "gpt2" else spelling.from_sentencepiece
        return spell(self.vocabulary.tokens[token_id])

    def _encode(self, text: str, special: bool, plain_spans: Sequence[Span]) -> list[int]:
        ids = self._run_in_chunks(text, special)
        if not special or not plain_spans:
            return ids
        # The pipeline has its own rules for the spaces around control tokens, so its ids stand unless
        # a plain span made one: by spelling it, or with text that is normalised into it.
        found = self._controls.find(text)
        allowed = outside(found, plain_spans)
        if len(found) == len(allowed) and sum(index in self._control_tokens for index in ids) <= len(allowed):
            return ids
        return super()._encode(text, special, plain_spans)

    def _run_in_chunks(self, text: str, special: bool) -> list[int]:
        def encode(lead: str, piece: str) -> list[int]:
            if not self.vocabulary.add_space_prefix:
                return self._run(piece, special)
            # The lead takes the space that SentencePiece would put in front of the piece.
            return self._run(lead + piece, special)[len(self._run(lead, special)) :]

        return (
            self._run(text, special)
            if len(text) < 1 << 16
            else encode_in_pieces(text, self._boundary, encode)
        )

    def _run(self, text: str, special: bool) -> list[int]:
        with self._lock, _reported():
            self._pipeline.encode_special_tokens = not special
            ids: list[int] = self._pipeline.encode(splitting.with_room(text), add_special_tokens=False).ids
            if special or self._control_tokens.keys().isdisjoint(ids):
                return ids
            return [part for index in ids for part in self._as_text(index)]

    def _as_text(self, index: int) -> list[int]:
        """The library's models take a control token that is among their pieces like any other piece."""
        if index not in self._control_tokens:
            return [index]
        letters = self._control_tokens[index].decode(errors="replace")
        return [token.id for letter in letters for token in self._pipeline.model.tokenize(letter)]

    @cached_property
    def _boundary(self) -> re.Pattern[str] | None:
        """Places that no token crosses, if any are known."""
        vocabulary = self.vocabulary
        crossing = b" ".join(self._added_ids) + b" "
        if vocabulary.model != "gpt2":
            boundaries, crossing = _BOUNDARIES, b"\0".join([*vocabulary.tokens, crossing])
        else:
            known = patterns.PRE_TOKENIZERS.get(vocabulary.pre or "")
            boundaries = [known.word_end] if known and known.word_end else []
        text = crossing.decode(errors="replace")
        return next((boundary for boundary in boundaries if not boundary.search(text)), None)

    @cached_property
    def _pipeline(self) -> Any:
        import tokenizers

        require_room(24 * len(self._definition))
        pipeline: Any = tokenizers.Tokenizer.from_buffer(self._definition)
        pipeline.no_truncation()
        pipeline.no_padding()
        if getattr(pipeline.model, "dropout", None):
            pipeline.model.dropout = None
        listed = pipeline.get_added_tokens_decoder()
        additions, size = [], pipeline.get_vocab_size()
        for index, token in self.vocabulary.of_type(TokenType.CONTROL, TokenType.USER_DEFINED).items():
            is_control = self.vocabulary.types[index] == TokenType.CONTROL
            if index not in listed:
                # Other files of a checkpoint can add tokens that tokenizer.json does not list.
                known_id = pipeline.token_to_id(token.decode())
                if index == (size if known_id is None else known_id):
                    additions.append(tokenizers.AddedToken(token.decode(), special=is_control))
                    size += known_id is None
            elif is_control and not listed[index].special:
                listed[index].special = True
                additions.append(listed[index])
        if additions:
            pipeline.add_tokens(additions)
        return pipeline


class UnigramPipelineTokenizer(PipelineTokenizer):
    """Has the library only prepare plain text. Its own Unigram is large and slow to build."""

    def _run(self, text: str, special: bool) -> list[int]:
        if special or self._has_user_defined:
            return super()._run(text, special)
        return self._unigram.encode(self._preparation.words(splitting.with_room(text)))

    @cached_property
    def _has_user_defined(self) -> bool:
        return TokenType.USER_DEFINED in self.vocabulary.types

    @cached_property
    def _preparation(self) -> "Preparation":
        return Preparation(json.loads(self._definition))

    @cached_property
    def _unigram(self) -> Unigram:
        return unigram(self.vocabulary)


class Preparation:
    """A tokenizer.json's normaliser and pre-tokenizer, without the cost of its model."""

    def __init__(self, definition: dict[str, Any]) -> None:
        import tokenizers

        empty = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
        stages = definition | {"model": empty, "added_tokens": []}
        with _reported():
            pipeline = tokenizers.Tokenizer.from_str(json.dumps(stages))
        self._normalizer, self._pre_tokenizer = pipeline.normalizer, pipeline.pre_tokenizer

    def words(self, text: str) -> list[str]:
        with _reported():
            if self._normalizer is not None:
                text = self._normalizer.normalize_str(text)
            if self._pre_tokenizer is None:
                return [text]
            return [word for word, _ in self._pre_tokenizer.pre_tokenize_str(text)]


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # The library raises plain `Exception`s, and its panics have no class that can be imported.
        if type(error).__name__ not in ("Exception", "ValueError", "PanicException"):
            raise
        raise FormatError(f"tokenizer.json is damaged: {error}") from None
