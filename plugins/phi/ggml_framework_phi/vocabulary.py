"""Phi-3's added tokens swallow the white space after them. GGUF has no key for that, so the name tells."""

import re

import attrs

from framework import plugin

_NAME = re.compile("phi-?3", re.IGNORECASE)
_KEEP_SPACE = frozenset({b"<unk>", b"<s>", b"<|endoftext|>"})
_ADDED = plugin.TokenType.CONTROL, plugin.TokenType.USER_DEFINED, plugin.TokenType.UNKNOWN


@plugin.hookimpl
def adjust_vocabulary(vocabulary: plugin.Vocabulary, metadata: plugin.Metadata) -> plugin.Vocabulary | None:
    if _NAME.search(str(metadata.get("general.name"))):
        added = vocabulary.of_type(*_ADDED)
        stripping = frozenset(index for index, token in added.items() if token not in _KEEP_SPACE)
        vocabulary = attrs.evolve(vocabulary, stripping_ids=stripping)
    if not vocabulary.stripping_ids:
        return None
    needed = _KEEP_SPACE | {b"</s>"}  # llama.cpp refuses a file of this name that lacks one
    return attrs.evolve(
        vocabulary, name_tag="phi3" if vocabulary.tokens.find(needed).keys() == needed else None
    )
