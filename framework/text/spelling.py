"""How each kind of vocabulary writes a token's bytes."""

import codecs
import re

SPACE_MARK = "\u2581".encode()  # SentencePiece's space
BYTE_TOKENS = {b"<0x%02X>" % byte: byte for byte in range(256)}

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_ORDER = _VISIBLE + sorted(set(range(256)).difference(_VISIBLE))  # of byte-level BPE's first tokens
_LETTERS = {
    byte: chr(byte if rank < len(_VISIBLE) else 256 + rank - len(_VISIBLE))
    for rank, byte in enumerate(BYTE_ORDER)
}
_ALPHABET = "".join(_LETTERS[byte] for byte in range(256))
_BYTES = {letter: byte for byte, letter in _LETTERS.items()}

_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.)", re.DOTALL)
_NAMED_ESCAPES = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}


def to_byte_level(raw: bytes) -> bytes:
    """Writes each byte as a letter of GPT-2's alphabet, in which a space is `Ġ`."""
    return raw.decode("latin-1").translate(_ALPHABET).encode()


def from_byte_level(token: bytes) -> bytes:
    try:
        return bytes(_BYTES[letter] for letter in token.decode())
    except (KeyError, UnicodeDecodeError):
        return token  # an added token that the file does not mark as one


def with_space_marks(text: str) -> str:
    return text.replace(" ", "\u2581")


def from_sentencepiece(token: bytes) -> bytes:
    byte = BYTE_TOKENS.get(token)
    return token.replace(SPACE_MARK, b" ") if byte is None else bytes([byte])


def from_word_piece(token: bytes, continuation: bytes = b"##") -> bytes:
    """Marks the tokens that begin a word, as GGUF does, in place of those that continue one."""
    continues = token.startswith(continuation) and len(token) > len(continuation)
    return token[len(continuation) :] if continues else token and SPACE_MARK + token


def escape(raw: bytes) -> bytes:
    """Writes bytes like the inside of a Python literal, as RWKV's GGUF files do."""
    return codecs.encode(raw.decode("latin-1"), "unicode_escape").replace(b"'", b"\\'")


def unescape(token: bytes) -> bytes:
    def replace(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code[1:], 16)]) if len(code) == 3 else _NAMED_ESCAPES.get(code, code)

    return _ESCAPE.sub(replace, token) if b"\\" in token else token
