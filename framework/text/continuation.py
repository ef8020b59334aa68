"""Text that goes on from tokens that are already there."""

from framework.text.tokenizer import Tokenizer


def encode_continuation(tokenizer: Tokenizer, text: str) -> list[int]:
    """Without a BOS, and without the space that SentencePiece puts before a text."""
    ids = tokenizer.encode(text, add_bos=False)
    if not tokenizer.vocabulary.add_space_prefix:
        return ids
    # A line break takes that space, unless the vocabulary joins it to what follows.
    anchor, anchored = tokenizer.encode("\n", add_bos=False), tokenizer.encode("\n" + text, add_bos=False)
    return anchored[len(anchor) :] if anchored[: len(anchor)] == anchor else ids
