"""Vocabularies from before GGUF, which list only the bytes that each token prints."""

import ast
import math
import re
from collections.abc import Collection, Sequence

from framework.errors import FormatError
from framework.text import spelling
from framework.text.vocabulary import TokenType, Vocabulary

_CONTROL = re.compile(rb"<\|[\w-]+\|>|<fim[_-]\w+>")
_MARKUP = re.compile(rb"<\w+>")
_SEVERAL_WORDS = re.compile(rb"[!-~] ")  # merging never crosses words, so such a token was added
_REPLACEMENT = "\ufffd".encode()
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}
_ADDED_TOKEN_SCORE = -1000.0
_FIRST_LLAMA_PIECE = 259


def from_raw_bytes(entries: Sequence[bytes], pre: str, stop_tokens: Collection[bytes] = ()) -> Vocabulary:
    """Byte-level BPE with no merges. `stop_tokens` are control tokens that end a reply, if present."""
    entries = _with_lost_spaces(_with_single_bytes(entries))
    first_byte = entries.index(b"!") if b"!" in entries else 0
    added_spaces = _added_spaces(entries)
    ids: dict[bytes, int] = {}
    tokens, types = [], []
    for index, entry in enumerate(entries):
        if not entry or ids.setdefault(entry, index) != index:
            kind, token = TokenType.UNUSED, entry and spelling.to_byte_level(entry)
        elif (
            entry in stop_tokens
            or _CONTROL.fullmatch(entry)
            or (index < first_byte and _MARKUP.fullmatch(entry))
        ):
            kind, token = TokenType.CONTROL, entry
        elif _SEVERAL_WORDS.search(entry):
            kind, token = TokenType.USER_DEFINED, entry
        else:
            kind, token = TokenType.NORMAL, spelling.to_byte_level(entry)
        if index in added_spaces:
            kind, token = TokenType.USER_DEFINED, entry
        tokens.append(token)
        types.append(kind)
    end_of_text = ids.get(b"<|endoftext|>")
    return Vocabulary(
        model="gpt2",
        tokens=tokens,
        types=tuple(types),
        pre=pre,
        bos_id=end_of_text,
        eos_id=end_of_text,
        stop_ids=tuple(ids[token] for token in stop_tokens if token in ids),
    )


def _added_spaces(entries: Sequence[bytes]) -> set[int]:
    """NeoX's tokenizer appends runs of spaces, longest first. Merging could only make them shortest first."""
    lengths = [len(entry) if not entry.strip(b" ") else 0 for entry in entries]
    for last in range(len(entries) - 1, 0, -1):
        if lengths[last] == 2:
            first = last
            while first and lengths[first - 1] > lengths[first]:
                first -= 1
            if first < last:
                return set(range(first, last + 1))
    return set()


def _with_lost_spaces(entries: Sequence[bytes]) -> Sequence[bytes]:
    """Some converters turned " ." into ".". Of two such twins, the later nearly always had the space."""
    if b" ." in entries or b" ," in entries:
        return entries
    seen: set[bytes] = set()
    repaired = []
    for entry in entries:
        is_twin = entry in seen and entry.startswith((b".", b",", b"?", b"!")) and entry != entries[-1]
        repaired.append(b" " + entry if is_twin else entry)
        seen.add(entry)
    return repaired


def _with_single_bytes(entries: Sequence[bytes]) -> Sequence[bytes]:
    """Restores, from their position, the bytes that a converter decoded to U+FFFD."""
    if b"!" not in entries:
        return entries
    start = entries.index(b"!")
    for absent in set(), _NEVER_IN_UTF8:
        singles = [bytes([byte]) for byte in spelling.BYTE_ORDER if byte not in absent]
        end = start + len(singles)
        if list(entries[start:end]) == [single if single.isascii() else _REPLACEMENT for single in singles]:
            return [*entries[:start], *singles, *entries[end:]]
    return entries


def from_llama_entries(entries: Sequence[bytes], scores: Sequence[float] | None = None) -> Vocabulary:
    """The SentencePiece vocabulary of a `ggml` (no scores), `ggmf` or `ggjt` file."""
    size = len(entries)
    if size < _FIRST_LLAMA_PIECE:
        raise FormatError(f"a LLaMA vocabulary has at least {_FIRST_LLAMA_PIECE} tokens, not {size}")
    if scores is None:
        scores = [-index if entry.strip(b" ") else -1e9 for index, entry in enumerate(entries)]
    if len(scores) != size or any(map(math.isnan, scores)):
        raise FormatError("the vocabulary does not have a valid score for each token")
    end = size
    while end > _FIRST_LLAMA_PIECE and scores[end - 1] == _ADDED_TOKEN_SCORE:
        end -= 1
    pieces = [entry.replace(b" ", spelling.SPACE_MARK) for entry in entries[_FIRST_LLAMA_PIECE:end]]
    return Vocabulary(
        model="llama",
        # The fixed tokens come from their ids: the earliest converter stored half the bytes as U+FFFD.
        tokens=[b"<unk>", b"<s>", b"</s>", *spelling.BYTE_TOKENS, *pieces, *entries[end:]],
        types=(TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL)
        + (TokenType.BYTE,) * 256
        + (TokenType.NORMAL,) * len(pieces)
        + (TokenType.USER_DEFINED,) * (size - end),
        scores=tuple(map(float, scores)),
        unknown_id=0,
        bos_id=1,
        eos_id=2,
        add_bos=True,
        add_space_prefix=True,
    ).with_control_tokens()


def byte_vocabulary() -> Vocabulary:
    """256 tokens, whose ids are the bytes."""
    return Vocabulary(model="rwkv", tokens=[spelling.escape(bytes([byte])) for byte in range(256)])


def from_world_list(listing: str) -> Vocabulary:
    """RWKV's World vocabulary. Each line has an id, a Python literal and its length in bytes."""
    tokens = [b"<s>"]
    for number, line in enumerate(listing.removeprefix("\ufeff").strip().split("\n"), 1):
        try:
            index, _, rest = line.partition(" ")
            literal, _, length = rest.rpartition(" ")
            is_plain = literal[:1] == literal[-1:] == "'" and "\\" not in literal  # ten times quicker
            value = literal[1:-1] if is_plain else ast.literal_eval(literal)
            raw = value.encode() if isinstance(value, str) else value
            is_sound = isinstance(raw, bytes) and (int(index), int(length)) == (number, len(raw))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            is_sound = False
        if not is_sound:
            raise FormatError(f"line {number} of the World vocabulary is not `{number} 'token' length`")
        tokens.append(spelling.escape(raw))
    types = (TokenType.CONTROL,) + (TokenType.NORMAL,) * (len(tokens) - 1)
    return Vocabulary(model="rwkv", tokens=tokens, types=types, bos_id=0, eos_id=0)
