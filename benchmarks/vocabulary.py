"""Made-up vocabularies of a real size, so that loading one costs what it does in a real file."""

import random
import string

from gguf import GGUFWriter, TokenType

from .shapes import Shape
from .worker import TEXT_PROMPT

LONGEST_WORD = 10


def add_vocabulary(writer: GGUFWriter, shape: Shape) -> None:
    add = {"llama": add_sentencepiece, "rwkv": add_rwkv}.get(shape.tokenizer, add_byte_level_bpe)
    add(writer, shape)


def invent_merges(count: int, space: str) -> list[tuple[str, str]]:
    """Pairs that each join two earlier tokens into a new one, starting with the words of the text prompt."""
    merges = {
        word[: end + 1]: (word[:end], word[end])
        for word in TEXT_PROMPT.replace(" ", " " + space).split()
        for end in range(1, len(word))
    }
    rng = random.Random(0)
    starts, endings = [space, *string.ascii_letters], list(string.ascii_lowercase)
    while len(merges) < count:
        left, right = rng.choice(starts), endings[int(len(endings) * rng.random() ** 4)]
        word = left + right
        if len(word) <= LONGEST_WORD and word not in merges:
            merges[word] = left, right
            starts.append(word)
            if word.isascii() and word.islower():
                endings.append(word)
    return list(merges.values())


def add_sentencepiece(writer: GGUFWriter, shape: Shape) -> None:
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.ascii_letters]
    tokens += map("".join, invent_merges(shape.vocabulary - len(tokens), "▁"))
    special = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL] + [TokenType.BYTE] * 256
    add_tokens(writer, "llama", tokens, special, bos=1, eos=2)
    writer.add_token_scores([-float(rank) for rank in range(len(tokens))])


def add_byte_level_bpe(writer: GGUFWriter, shape: Shape) -> None:
    alphabet = [*range(33, 127), *range(161, 173), *range(174, 256 + 68)]
    tokens = ["<|endoftext|>", *map(chr, alphabet)]
    merges = invent_merges(shape.vocabulary - len(tokens), "Ġ")
    add_tokens(writer, "gpt2", [*tokens, *map("".join, merges)], [TokenType.CONTROL])
    writer.add_tokenizer_pre(shape.tokenizer)
    writer.add_token_merges([" ".join(pair) for pair in merges])


def add_rwkv(writer: GGUFWriter, shape: Shape) -> None:
    tokens = ["<s>", *(repr(bytes([byte]))[2:-1] for byte in range(256))]
    tokens += ("".join(pair).replace("▁", " ") for pair in invent_merges(shape.vocabulary - len(tokens), "▁"))
    add_tokens(writer, "rwkv", tokens, [TokenType.CONTROL])


def add_tokens(
    writer: GGUFWriter,
    model: str,
    tokens: list[str],
    first_types: list[TokenType],
    bos: int = 0,
    eos: int = 0,
) -> None:
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(first_types + [TokenType.NORMAL] * (len(tokens) - len(first_types)))
    writer.add_bos_token_id(bos)
    writer.add_eos_token_id(eos)
