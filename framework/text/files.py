"""Vocabularies that come in a file of their own, and the user's changes to any vocabulary."""

import re
from pathlib import Path
from typing import Any

import attrs

from framework.errors import FormatError
from framework.formats.file import File
from framework.formats.metadata import Metadata
from framework.text import huggingface, legacy
from framework.text.checkpoint_files import read_text
from framework.text.vocabulary import TokenType, Vocabulary

_WORLD_LIST = re.compile(rb"(\xef\xbb\xbf)?1 b?['\"]")
_LARGEST = 1 << 28


def read_loose_vocabulary(path: Path) -> Vocabulary | None:
    """A tokenizer.json, a SentencePiece model or a World list. None for anything else."""
    if path.is_dir():
        return None
    file = File(path)
    head = file.read(0, 64) if file.size < _LARGEST else b""
    if _WORLD_LIST.match(head):
        return legacy.from_world_list(read_text(path))
    if head and path.suffix in (".json", ".model"):
        return _with_usual_roles(huggingface.read_vocabulary(path.parent, path))
    return None


def _with_usual_roles(vocabulary: Vocabulary) -> Vocabulary:
    """A tokenizer.json without its configuration does not say which token ends a text."""
    controls = {token: index for index, token in vocabulary.of_type(TokenType.CONTROL).items()}
    if vocabulary.eos_id is not None:
        return vocabulary
    return attrs.evolve(vocabulary, eos_id=controls.get(b"</s>", controls.get(b"<|endoftext|>")))


def restated(vocabulary: Vocabulary, values: Metadata) -> Vocabulary:
    """With whichever of GGUF's plain `tokenizer.*` keys are among `values`."""
    keys = values.under("tokenizer.ggml")
    changes: dict[str, Any] = {}
    for role in "bos", "eos", "unknown":
        if f"{role}_token_id" in keys:
            token_id = keys.integer(f"{role}_token_id", least=-1)
            changes[f"{role}_id"] = None if token_id < 0 else token_id
    for key, field in ("add_bos_token", "add_bos"), ("add_space_prefix", "add_space_prefix"):
        if key in keys:
            changes[field] = keys.flag(key)
    if "add_bos_token" in keys:
        changes["states_add_bos"] = True
    if "add_eos_token" in keys:
        closing = vocabulary.framing.closing
        if (eos_id := changes.get("eos_id", None if closing else vocabulary.eos_id)) is not None:
            closing = [eos_id]
        changes["framing"] = vocabulary.framing.closed_by(closing if keys.flag("add_eos_token") else ())
    if "pre" in keys:
        if vocabulary.model != "gpt2":
            raise FormatError("only byte-level BPE has a pre-tokenizer (tokenizer.ggml.pre)")
        changes |= {"pre": keys.text("pre"), "pre_tokenizer": None, "definition": None}
    if "tokenizer.chat_template" in values:
        changes["chat_template"] = values.text("tokenizer.chat_template") or None
        changes["tool_use_template"] = None
    if "tokenizer.chat_template.tool_use" in values:
        changes["tool_use_template"] = values.text("tokenizer.chat_template.tool_use") or None
    if "tokenizer.chat_opening" in values:
        changes["chat_opening"] = values.text("tokenizer.chat_opening") or None
    return attrs.evolve(vocabulary, **changes)
