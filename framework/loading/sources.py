"""From what a user calls a model to files on disk."""

import os
import re
import reprlib
from collections.abc import Sequence
from pathlib import Path

from framework.errors import NotFoundError, OptionError

PathLike = str | os.PathLike[str]
Location = PathLike | Sequence[PathLike]

_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<tag>[\w.-]+))?", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.(gguf|ggml|bin|safetensors|json|pt|pth|ckpt|model|txt)(\.\d+)?$", re.IGNORECASE)


def locate(location: Location, weights: bool = True) -> tuple[Path, ...]:
    """The local paths, after any download. Without `weights`, only what a tokenizer needs is fetched."""
    if isinstance(location, str) and (named := as_hub_name(location)):
        from framework.loading import hub

        return (hub.fetch(named["repo"], named["tag"], weights),)
    parts = [location] if isinstance(location, str | os.PathLike) else location
    if (
        not isinstance(parts, Sequence)
        or not parts
        or not all(isinstance(p, str | os.PathLike) for p in parts)
    ):
        raise OptionError(f"expected a path, a list of paths or a hub name, not {reprlib.repr(location)}")
    return tuple(_existing(os.fsdecode(part)) for part in parts)


def as_hub_name(text: str) -> re.Match[str] | None:
    """`owner/repo`, unless it could be meant as a path: it ends like a file, or `owner` is a folder here."""
    named = _HUB_NAME.fullmatch(text)
    if not named or _FILE_SUFFIX.search(named["repo"]) or os.path.lexists(text.partition("/")[0]):
        return None
    return named


def _existing(text: str) -> Path:
    path = os.path.expanduser(text)  # noqa: PTH111 (pathlib's raises for an unknown user)
    if os.path.exists(path):  # noqa: PTH110 (pathlib's raises for a name that is too long)
        return Path(path)
    if "://" in text:
        raise NotFoundError(
            f"{text} is a URL; download the file, or give a hub name such as owner/repo:Q4_K_M"
        )
    raise NotFoundError(
        f"{text or repr(text)} does not exist; give a model's file or folder, or a hub name (owner/repo)"
    )
