import lzma
import subprocess
import sys

import gguf
import numpy as np
import pytest
from support.corpus import CORPUS, needs_corpus
from support.ggufs import random_tensors, write_gguf

import framework

IDS = [3, 1, 4, 1, 5, 9, 2, 6]


def logits(path, **options):
    with framework.load(path, **options) as model:
        return model.logits(IDS)


@pytest.fixture
def plain(tmp_path):
    return logits(write_gguf(tmp_path / "plain.gguf"))


@pytest.fixture
def parts(tmp_path):
    write_gguf(tmp_path / "split.gguf", split_max_tensors=4, small_first_shard=True)
    return sorted(tmp_path.glob("split-*"))


def test_sniff_reports_the_file(tmp_path):
    info = framework.sniff(write_gguf(tmp_path / "a.gguf"))
    assert (info.architecture, info.container, info.format) == ("llama", "gguf", "gguf-v3")
    assert (info.n_vocab, info.n_layer, info.width, info.context_length) == (50, 1, 64, 64)
    assert info.n_parameters == sum(each.size for each in random_tensors().values())


def test_split_files_by_first_name_or_as_a_list(parts, plain):
    assert np.array_equal(logits(parts[0]), plain)
    renamed = [part.rename(part.with_name(f"piece {index}")) for index, part in enumerate(parts)]
    assert np.array_equal(logits(renamed), plain)


def test_split_files_say_what_is_wrong(parts):
    with pytest.raises(framework.Error, match="give the first part"):
        framework.load(parts[1])
    with pytest.raises(framework.Error, match="in order"):
        framework.load([parts[0], parts[2], parts[1], parts[3]])
    with pytest.raises(framework.Error, match="4 part"):
        framework.load(parts[:2])
    parts[2].unlink()
    with pytest.raises(framework.NotFoundError, match=parts[2].name):
        framework.load(parts[0])


@pytest.mark.parametrize("kind", ["UINT8", "INT16", "UINT32", "INT64", "UINT64"])
def test_any_integer_type_serves(tmp_path, plain, kind):
    path = write_gguf(tmp_path / "a.gguf", {"attention.head_count": (2, gguf.GGUFValueType[kind])})
    assert np.array_equal(logits(path), plain)


def test_counts_may_be_stated_for_each_layer(tmp_path, plain):
    counts = {"attention.head_count": [2], "attention.head_count_kv": [2], "feed_forward_length": [96]}
    assert np.array_equal(logits(write_gguf(tmp_path / "a.gguf", counts)), plain)


def test_the_first_of_a_repeated_key_counts(tmp_path):
    path = write_gguf(tmp_path / "a.gguf", {"context_lengtH": 7})
    path.write_bytes(path.read_bytes().replace(b"context_lengtH", b"context_length"))
    assert framework.sniff(path).context_length == 64


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_queries_keys_and_values_may_be_one_tensor(tmp_path, architecture):
    rng, one_head = np.random.default_rng(1), {"attention.head_count_kv": 1}
    fused = {f"blk.0.attn_{letter}.weight": None for letter in "qkv"}
    apart = {}
    for part, shape in ("weight", (128, 64)), ("bias", (128,)):
        whole = fused[f"blk.0.attn_qkv.{part}"] = rng.normal(0, 0.3, shape).astype(np.float32)
        apart |= {f"blk.0.attn_{a}.{part}": b for a, b in zip("qkv", np.split(whole, [64, 96]), strict=True)}
    assert np.array_equal(
        logits(write_gguf(tmp_path / "fused.gguf", one_head, fused, architecture)),
        logits(write_gguf(tmp_path / "apart.gguf", one_head, apart, architecture)),
    )
    with pytest.raises(framework.FormatError, match="does not fit the heads"):
        framework.load(write_gguf(tmp_path / "wrong.gguf", {}, fused, architecture))


def test_a_special_id_outside_the_vocabulary_is_ignored(tmp_path, caplog):
    keys = {"model": "llama", "tokens": ["<unk>", "<s>", "</s>", "a"], "eos_token_id": 32000}
    path = write_gguf(tmp_path / "a.gguf", {f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    with framework.load(path) as model:
        assert len(model.generate([1, 3], max_tokens=4, ignore_eos=True).tokens) == 4
    assert framework.load_tokenizer(path).eos_id == 2
    assert "eos_token_id" in caplog.text
    with pytest.raises(framework.Error, match="32001"):
        framework.load(path, overrides={"tokenizer.ggml.eos_token_id": 32001})


def test_adapters_are_imported_only_when_one_is_given(tmp_path):
    code = "import framework, sys; framework.load(sys.argv[1], device='cpu').logits([1]); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, write_gguf(tmp_path / "a.gguf")], text=True
    )
    assert "framework.runtime.start" in modules and "framework.loading.adapters" not in modules


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64, np.float64])
def test_types_that_ggml_cannot_multiply_are_widened(tmp_path, dtype):
    values = np.random.default_rng(0).integers(-3, 4, (64, 96))
    files = [
        write_gguf(tmp_path / f"{index}.gguf", tensors={"blk.0.ffn_down.weight": values.astype(each)})
        for index, each in enumerate([dtype, np.float32])
    ]
    assert np.array_equal(*map(logits, files))


def test_the_spellings_of_linear_scaling_agree(tmp_path, plain):
    current = logits(
        write_gguf(tmp_path / "a.gguf", {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0})
    )
    assert not np.allclose(current, plain, atol=1e-3)
    assert np.array_equal(logits(write_gguf(tmp_path / "b.gguf", {"rope.scale_linear": 4.0})), current)
    divisors = {"rope_freqs.weight": np.full(16, 4, np.float32)}
    assert np.array_equal(logits(write_gguf(tmp_path / "c.gguf", tensors=divisors)), current)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "mamba"}, "no plugin implements the architecture 'mamba'.*installed.*llama"),
        ({"settings": {"expert_count": 8}}, "expert_used_count"),
        ({"settings": {"rope.scaling.type": "longrope"}}, "longrope"),
        ({"settings": {"attention.head_count": 0}}, "head_count is 0"),
        ({"settings": {"attention.head_count_kv": 3}}, "3 key/value heads"),
        ({"settings": {"attention.head_count_kv": [2, 1]}}, "layers that differ in .*head_count_kv"),
        ({"settings": {"block_count": 2**31 - 1}}, "block_count"),
        ({"settings": {"embedding_length": None}}, "embedding_length is missing"),
        ({"settings": {"rope.dimension_count": 34}}, "dimension_count"),
        ({"settings": {"rope.freq_base": float("nan")}}, "freq_base"),
        ({"tensors": {"blk.0.attn_k.weight": None}}, r"blk\.0\.attn_k\.weight is missing"),
        (
            {"tensors": {"blk.0.attn_k.weight": np.ones((63, 64), np.float32)}},
            r"\[64, 63\], expected \[64, 64\]",
        ),
        ({"tensors": {"blk.0.attn_q_norm.weight": np.ones(32, np.float32)}}, "attn_q_norm.*not implemented"),
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
    ],
)
def test_a_file_that_cannot_run_rightly_is_refused(tmp_path, changes, message):
    with pytest.raises(framework.Error, match=message):
        framework.load(write_gguf(tmp_path / "a.gguf", **changes))


def test_a_cut_file_says_so(tmp_path):
    whole = write_gguf(tmp_path / "whole.gguf").read_bytes()
    for size in (2, 4, 20, 100, 700, 2000, len(whole) - 1):
        (tmp_path / "part.gguf").write_bytes(whole[:size])
        with pytest.raises(framework.FormatError, match=r"cut short.*download it again"):
            framework.load(tmp_path / "part.gguf")


@needs_corpus
@pytest.mark.parametrize("name", ["falcon", "gpt-2", "llama-spm", "mpt", "starcoder"])
def test_load_tokenizer_passes_the_vectors(tmp_path, name):
    stem = CORPUS / f"tokenizers/ggml-vocab-{name}.gguf"
    (tmp_path / "vocabulary.gguf").write_bytes(lzma.decompress(stem.with_suffix(".gguf.xz").read_bytes()))
    tokenizer = framework.load_tokenizer(tmp_path / "vocabulary.gguf")
    texts = stem.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [[*map(int, line.split())] for line in stem.with_suffix(".gguf.out").read_text().splitlines()]
    assert [tokenizer.encode(text, add_bos=False) for text in texts] == expected
