"""What the readers of a checkpoint's tokenizer files share."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from framework.errors import FormatError
from framework.formats.json_files import parse_json
from framework.text import roles, spelling
from framework.text.vocabulary import TokenType, Vocabulary

_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration")
_MOST_TOKENS = 1 << 22
_ADDED_TOKEN_SCORE = -1000.0


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not UTF-8 text") from None


def optional_json(path: Path) -> dict[str, Any]:
    return parse_json(read_text(path), str(path)) if path.is_file() else {}


def named_token(settings: Mapping[str, Any], role: str, default: str = "") -> bytes:
    name = settings.get(f"{role}_token")
    return str((name.get("content") if isinstance(name, dict) else name) or default).encode()


def generates(folder: Path) -> bool:
    return bool(_GENERATES.search(str(optional_json(folder / "config.json").get("architectures"))))


def checked_id(index: Any) -> int:
    if not isinstance(index, int) or not 0 <= index < _MOST_TOKENS:
        raise FormatError(f"the tokenizer has the id {index!r}, expected 0 to {_MOST_TOKENS - 1}")
    return index


def _id_count(ids: Iterable[int]) -> int:
    ordered = sorted(ids)
    return max(map(checked_id, ordered[:1] + ordered[-1:]), default=-1) + 1


def by_id(ids: Mapping[str, int]) -> list[bytes]:
    tokens = [b""] * _id_count(ids.values())
    for token, index in ids.items():
        tokens[index] = token.encode()
    return tokens


def with_added_tokens(vocabulary: Vocabulary, added: Mapping[int, Any]) -> Vocabulary:
    """Tokens that already have a special type keep it."""
    if not added:
        return vocabulary
    missing = _id_count(added) - len(vocabulary)
    tokens = [*vocabulary.tokens, *[b""] * missing]
    types = [*vocabulary.types, *[TokenType.UNUSED] * missing]
    stripping = {*vocabulary.stripping_ids, *(index for index in added if added[index].get("rstrip"))}
    for index, entry in added.items():
        if types[index] not in (TokenType.NORMAL, TokenType.UNUSED):
            continue
        tokens[index] = entry["content"].encode()
        if entry.get("special") or roles.looks_like_control(tokens[index]):
            types[index] = TokenType.UNKNOWN if index == vocabulary.unknown_id else TokenType.CONTROL
        else:
            types[index] = TokenType.USER_DEFINED
            if vocabulary.model != "gpt2":
                tokens[index] = tokens[index].replace(spelling.SPACE_MARK, b" ")
    scores = vocabulary.scores and [*vocabulary.scores, *[_ADDED_TOKEN_SCORE] * missing]
    return attrs.evolve(
        vocabulary, tokens=tokens, types=types, scores=scores, stripping_ids=frozenset(stripping)
    )
