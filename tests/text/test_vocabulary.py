"""Packed strings, and what plugins add to a vocabulary."""

import random
import struct
import tracemalloc

import pytest

import framework
from framework.errors import FormatError
from framework.formats.file import Cursor, File
from framework.formats.gguf_writer import header
from framework.formats.strings import Strings


def random_strings(seed):
    generator = random.Random(seed)
    return [bytes(generator.choices(b"\0ab", k=generator.choice([0, 1, 2, 3, 70]))) for _ in range(seed * 7)]


@pytest.mark.parametrize("seed", range(8))
def test_packed_strings_read_like_a_tuple(seed):
    plain = tuple(random_strings(seed))
    packed = Strings.of(plain)
    assert packed == plain == tuple(packed[index] for index in range(-len(plain), 0))
    assert packed[1::3] == plain[1::3]
    assert packed.longest == max(map(len, plain), default=0)
    wanted = {b"a", b"\0b", b"aba", b"c"}
    assert packed.find(wanted) == {each: plain.index(each) for each in wanted if each in plain}
    with pytest.raises(IndexError):
        packed[len(plain)]


@pytest.mark.parametrize("layout", "IQ")
@pytest.mark.parametrize("buffer", [1, 13, 100, 1 << 16])
def test_strings_are_read_across_buffers(layout, buffer, tmp_path):
    plain = random_strings(20)
    (tmp_path / "list").write_bytes(b"".join(struct.pack(f"<{layout}", len(each)) + each for each in plain))
    file = File(tmp_path / "list")
    cursor = Cursor(file, buffer=buffer)
    assert cursor.strings(len(plain), layout, 70) == plain
    assert cursor.remaining == 0
    for count, longest in (len(plain) + 1, 70), (len(plain), 69):
        with pytest.raises(FormatError):
            Cursor(file, buffer=buffer).strings(count, layout, longest)


def write(path, tokens, **keys):
    keys = {f"tokenizer.ggml.{key}": value for key, value in (keys | {"tokens": tokens}).items()}
    path.write_bytes(header({"general.architecture": "llama"} | keys, {}))
    return path


def test_a_vocabulary_takes_little_more_than_its_bytes(tmp_path):
    path = write(tmp_path / "vocabulary.gguf", [b"%08d" % index for index in range(20_000)], model="llama")
    framework.load_tokenizer(path)  # for the imports
    tracemalloc.start()
    tokenizer = framework.load_tokenizer(path)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 30 * len(tokenizer)  # a `bytes` of 8 in a tuple takes 49


def test_gemma4s_plugin_insists_on_a_bos(tmp_path):
    keys = {"model": "gemma4", "merges": [b"a b"], "bos_token_id": 0, "add_bos_token": False}
    path = write(tmp_path / "vocabulary.gguf", [b"<bos>", b"a", b"b", b"ab"], **keys)
    assert framework.load_tokenizer(path).encode("ab") == [0, 3]
