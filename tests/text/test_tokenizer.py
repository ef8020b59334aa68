"""Behaviour that every tokenizer shares, on vocabularies small enough to check by eye."""

import itertools
import random

import numpy as np
import pytest

from framework.errors import Error, FormatError, OptionError, UnsupportedError
from framework.formats.metadata import Metadata
from framework.text import legacy
from framework.text.choosing import build_tokenizer
from framework.text.gguf import read_keys
from framework.text.tokenizer import Tokenizer
from framework.text.vocabulary import TokenType, Vocabulary

FIXED = [b"", b"", b"", *(bytes([byte]) for byte in range(256))]
SPACE, A, B, SPACE_A, PAD, IM_END = range(259, 265)
KEYS = {
    "model": "gpt2",
    "tokens": [b"a", b"b", b"ab", b"<|end|>", b"<eot>"],
    "token_type": np.array([1, 1, 1, 1, 3]),
    "merges": [b"a b"],
}


@pytest.fixture
def tokenizer():
    entries = [*FIXED, b" ", b"a", b"b", b" a", b"[PAD]", b"<|im_end|>"]
    return build_tokenizer(legacy.from_llama_entries(entries, [0.0] * PAD + [-1000.0] * 2))


def from_keys(**changes):
    keys = {f"tokenizer.ggml.{key}": value for key, value in (KEYS | changes).items()}
    return build_tokenizer(read_keys(Metadata(keys), "gpt-2"))


def test_one_bos(tokenizer):
    assert tokenizer.encode("") == [1]
    assert tokenizer.encode("a") == tokenizer.encode("<s>a", special=True) == [1, SPACE_A]
    assert tokenizer.encode("a", add_bos=False) == [SPACE_A]


def test_control_tokens_only_on_request(tokenizer):
    assert IM_END not in tokenizer.encode("a<|im_end|>")
    assert tokenizer.encode("a<|im_end|>", special=True) == [1, SPACE_A, IM_END]
    assert tokenizer.encode("a[PAD]") == [1, SPACE_A, PAD]
    assert tokenizer.decode([1, SPACE_A, PAD, IM_END]) == "a[PAD]"
    assert tokenizer.decode(np.array([1, SPACE_A, IM_END]), special=True) == "<s>a<|im_end|>"
    assert tokenizer.stop_ids == {2, PAD, IM_END}


@pytest.mark.parametrize(("span", "count"), [((0, 1), 1), ((0, 2), 0), ((4, 6), 0), ((5, 6), 1), ((3, 3), 1)])
def test_a_control_token_may_not_touch_a_plain_span(tokenizer, span, count):
    assert tokenizer.encode("é</s>b", special=True, plain_spans=[span]).count(2) == count


def test_token_id(tokenizer):
    found = [tokenizer.token_id(text) for text in ("a", " a", "c", "</s>", "ab", "")]
    assert found == [A, SPACE_A, 3 + ord("c"), 2, None, None]


def test_streaming_never_breaks_a_character(tokenizer):
    decoder = tokenizer.decoder()
    ids = [*tokenizer.encode("a🦙"), len(tokenizer) + 5, 3 + 0xC3]
    assert [decoder.push(index) for index in ids] == ["", " a", "", "", "", "🦙", "", ""]
    assert (decoder.flush(), decoder.flush()) == ("\ufffd", "")


def test_streamed_bytes_join_to_the_whole_text():
    tokenizer, generator = build_tokenizer(legacy.byte_vocabulary()), random.Random(1)
    for _ in range(300):
        ids, decoder = list(generator.randbytes(12)), tokenizer.decoder()
        text = "".join(map(decoder.push, ids)) + decoder.flush()
        assert text == tokenizer.decode(ids) == bytes(ids).decode(errors="replace")


def test_merging_follows_the_definition():
    generator = random.Random(2)
    words = ["".join(letters) for size in (2, 3, 4) for letters in itertools.product("abé", repeat=size)]
    for _ in range(200):
        scores = {piece: generator.randrange(5) for piece in [*"abé", *generator.sample(words, 25)]}
        symbols = generator.choices("abé", k=30)
        vocabulary = Vocabulary(model="llama", tokens=map(str.encode, scores), scores=tuple(scores.values()))
        ids = build_tokenizer(vocabulary).encode("".join(symbols))
        while joins := [
            (-scores[left + right], at)
            for at, (left, right) in enumerate(itertools.pairwise(symbols))
            if left + right in scores
        ]:
            _, at = min(joins)
            symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        assert ids == [list(scores).index(symbol) for symbol in symbols]


@pytest.mark.parametrize("bad", [-1, 265, 10**30, 1.0, "1", None, True])
def test_bad_id(tokenizer, bad):
    with pytest.raises(OptionError, match=f"token id {bad!r}"):
        tokenizer.decode([A, bad])


@pytest.mark.parametrize(
    "arguments",
    [{"text": b"a"}, {"text": None}, {"text": "a\ud800"}, {"plain_spans": [(0, 9)]}, {"plain_spans": [1]}],
)
def test_bad_argument(tokenizer, arguments):
    with pytest.raises(OptionError):
        tokenizer.encode(**{"text": "a"} | arguments)


def test_gguf_stop_tokens_and_defaults():
    tokenizer = from_keys(eot_token_id=4, pre="default", bos_token_id=2**32 - 1)
    assert (tokenizer.stop_ids, tokenizer.bos_id, tokenizer.vocabulary.pre) == ({3, 4}, None, "gpt-2")
    assert from_keys(bos_token_id=4).encode("aba") == [2, 0]
    assert from_keys(bos_token_id=4, pre="llama-bpe").encode("aba") == [4, 2, 0]


@pytest.mark.parametrize(
    "changes",
    [
        {"model": 3},
        {"tokens": []},
        {"tokens": np.arange(5)},
        {"token_type": np.ones(4)},
        {"token_type": np.full(5, 9)},
        {"token_type": [b"1"] * 5},
        {"merges": [b"ab"]},
        {"merges": [b"a c"]},
        {"merges": [b"b a"]},
        {"merges": "a b"},
        {"eos_token_id": -2},
        {"eot_token_id": "4"},
        {"add_bos_token": "yes"},
        {"model": "llama", "scores": np.zeros(3)},
        {"model": "llama", "scores": np.full(5, np.nan)},
    ],
)
def test_damaged_gguf_keys(changes):
    with pytest.raises(FormatError):
        from_keys(**changes).encode("ab")


@pytest.mark.parametrize("key", ["model", "pre"])
def test_unknown_kind_is_named(key):
    with pytest.raises(UnsupportedError, match="'novel'"):
        from_keys(**{key: "novel"})


def test_arbitrary_tokens_give_a_result_or_an_error():
    generator, results = random.Random(3), 0
    for _ in range(500):
        tokens = [bytes(generator.choices(b"ab \\x\xc3\xa9\xff", k=generator.randrange(4))) for _ in range(9)]
        types = np.array(generator.choices(range(7), k=9))
        merges = [b" ".join(generator.sample(tokens, 2))] * generator.randrange(2)
        model = generator.choice(["llama", "gpt2", "rwkv"])
        try:
            tokenizer = from_keys(model=model, tokens=tokens, token_type=types, merges=merges)
            ids = tokenizer.encode("ab é\\ éa", special=True)
        except Error:
            continue
        assert isinstance(tokenizer.decode([*ids, *range(9)], special=True), str)
        results += 1
    assert results > 300


def test_a_third_partys_tokenizer():
    class Letters(Tokenizer):
        def encode_ordinary(self, text):
            return [ord(letter) - ord("a") for letter in text]

        def token_bytes(self, token_id):
            return self.vocabulary.tokens[token_id]

    types = (TokenType.NORMAL, TokenType.NORMAL, TokenType.CONTROL)
    tokenizer = Letters(Vocabulary(model="letters", tokens=[b"a", b"b", b"<end>"], types=types, eos_id=2))
    assert tokenizer.encode("ba<end>", special=True) == [1, 0, 2]
    assert tokenizer.decode([1, 0, 2]) == "ba"
