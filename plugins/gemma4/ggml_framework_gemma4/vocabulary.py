"""What the files of Gemma 4's tokenizer leave unsaid."""

import attrs

from framework import plugin


@plugin.hookimpl
def adjust_vocabulary(vocabulary: plugin.Vocabulary) -> plugin.Vocabulary | None:
    if vocabulary.pre in ("gemma4", "granite-embed-multi-311m"):
        # The first GGUF files said no, and the model writes nonsense without one.
        return attrs.evolve(vocabulary, add_bos=True)
    # Its tokenizer.json has the shape of Gemma 3's, but GGUF has another model for it.
    is_like_gemma3 = vocabulary.model == "llama" and vocabulary.merges and not vocabulary.add_space_prefix
    if is_like_gemma3 and b"<turn|>" in vocabulary.tokens:
        return attrs.evolve(vocabulary, model="gemma4", pre="gemma4")
    return None
