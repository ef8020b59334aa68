"""Every old container and block layout, written here from random models, against transformers."""

import subprocess
import sys

import numpy as np
import pytest
from support.cli import run_cli
from support.corpus import relative_error
from support.models import random_checkpoint, random_ids, reference_logits
from support.old_files import LLAMA_ENTRIES, TINY, TINY_ENTRIES, write_example, write_llama

import framework
from framework.api.load import settled_model
from framework.loading.options import ReadOptions
from framework.plugin import Tensor

IDS = random_ids(12)


@pytest.fixture
def make(tmp_path):
    return lambda family, **changes: random_checkpoint(tmp_path / "checkpoint", TINY[family] | changes)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bin"


def assert_matches(path, reference, **options):
    # F32 keeps the rounding of activations out of it, so that only the reading is tested.
    with framework.load(path, quantize="f32", **options) as model:
        assert relative_error(model.logits(IDS), reference_logits(reference, IDS)[-1]) < 0.02
        return model.info


@pytest.mark.parametrize(
    ("container", "version", "kind", "era", "format"),
    [
        ("ggml", 0, "f16", 0, "ggml"),
        ("ggml", 0, "q4_0", 0, "ggml"),
        ("ggml", 0, "q4_0", "planar", "ggml-planar"),
        ("ggml", 0, "q4_1", "planar", "ggml-planar"),
        ("ggmf", 1, "q4_1", 0, "ggmf-v1"),
        *(("ggjt", 1, kind, 0, "ggjt-v1") for kind in ("q4_2", "q4_3", "q5_0", "q5_1", "q8_0")),
        *(("ggjt", 2, kind, 1, "ggjt-v2") for kind in ("q4_0", "q4_1", "q5_0")),
        ("ggjt", 3, "q4_0", 2, "ggjt-v3"),
    ],
)
def test_llama(make, path, container, version, kind, era, format):
    reference = make("llama", num_key_value_heads=2)
    info = assert_matches(write_llama(path, reference, kind, era, container, version), reference)
    assert (info.architecture, info.container, info.format) == ("llama", container, format)


@pytest.mark.parametrize(
    ("family", "kind", "era", "writing", "format"),
    [
        ("gpt2", "f16", 0, {"variant": "transposed"}, "ggml-transposed"),
        ("gpt2", "q4_0", "planar", {}, "ggml-planar"),
        ("gpt2", "q8_0", 1, {}, "ggml-q1"),
        ("gptj", "f32", 0, {"variant": "transposed"}, "ggml-transposed"),
        ("gptj", "q4_1", "planar", {}, "ggml-planar"),
        ("gptj", "q5_1", 0, {}, "ggml-q0"),
        ("neox", "q4_3", 0, {}, "ggml-q0"),
        ("neox", "q4_0", 2, {}, "ggml-q2"),
        ("mpt", "q4_0", 1, {"marked": False}, "ggml-q1"),
        ("mpt", "q4_0", 2, {"marked": False}, "ggml-q2"),
        ("starcoder", "f16", 0, {}, "ggml"),
        ("starcoder", "q4_1", 0, {}, "ggml-q0"),
    ],
)
def test_example_programs(make, path, family, kind, era, writing, format):
    reference = make(family)
    info = assert_matches(write_example(path, reference, kind, era, **writing), reference)
    assert (info.architecture, info.format) == (family, format)
    if family == "starcoder":
        assert info.metadata["starcoder.attention.head_count_kv"] == 1


def test_parts(make, path, tmp_path):
    reference = make("llama")
    assert_matches(write_llama(path, reference, "q4_0", 0, "ggmf", parts=2), reference)
    with pytest.raises(framework.FormatError, match="give the first"):
        framework.sniff(tmp_path / "model.bin.1")
    second = (tmp_path / "model.bin.1").rename(tmp_path / "second")
    assert_matches([path, second], reference)
    with pytest.raises(framework.NotFoundError, match=r"part 2 .* missing: .*model\.bin\.1"):
        framework.sniff(path)
    second.write_bytes(second.read_bytes()[:-9])
    with pytest.raises(framework.FormatError, match=r"second .* cut short"):
        framework.sniff([path, second])


def test_gpt4all_lists_one_token_too_few(make, path):
    reference = make("llama")
    assert_matches(write_llama(path, reference, "q4_0", 0, "ggml", entries=LLAMA_ENTRIES[:-1]), reference)
    assert framework.load_tokenizer(path).piece(299) == b"<pad>"


def test_mpt_double_encoding(make, path):
    write_example(path, make("mpt"), entries=[entry.decode("latin-1").encode() for entry in TINY_ENTRIES])
    assert framework.load_tokenizer(path).encode("é") == [1 + byte for byte in "é".encode()]


@pytest.mark.parametrize(
    ("family", "token"), [("starcoder", b"<|end|>"), ("starcoder", b"<|end_of_turn|>"), ("neox", b"### End")]
)
def test_stop_tokens(make, path, family, token):
    write_example(path, make(family), entries=[*TINY_ENTRIES[:-2], token, b"### Response:\n"])
    tokenizer = framework.load_tokenizer(path)
    assert tokenizer.stop_ids == {0, 298}
    assert tokenizer.encode("### Response:\n") == [299]


def test_forcing_a_reading(make, path):
    reference = make("starcoder")
    write_example(path, reference, "q5_0", 1, marked=False)  # the header says version 0
    assert assert_matches(path, reference, format="ggml-q1").architecture == "starcoder"
    assert assert_matches(path, reference, format="ggml-q1", architecture="gpt2").architecture == "gpt2"
    assert framework.sniff(path, plugin="gpt2").plugin == "gpt2"
    with pytest.raises(framework.OptionError, match="ggml-q0, ggml-q1, ggml-q2"):
        framework.sniff(path, architecture="starcoder", format="ggjt-v3")
    with pytest.raises(framework.FormatError, match="not what the options say"):
        framework.sniff(path, architecture="mpt")


def test_two_claimants(tiny_folder):
    import framework_llama

    class Rival:
        read_model = staticmethod(framework_llama.read_model)

    registry = framework.Registry.installed()
    registry.register(Rival(), "rival")
    assert framework.sniff(tiny_folder, registry=registry).plugin == "rival"
    registry.register(Rival(), "other")
    with pytest.raises(framework.PluginError, match=r"other and rival .* plugin="):
        framework.sniff(tiny_folder, registry=registry)
    assert framework.sniff(tiny_folder, registry=registry, plugin="rival").plugin == "rival"


def test_assumptions_can_be_overridden(make, path):
    reference = make("llama", rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    write_llama(path, reference, "f16", 2, "ggjt", 3)
    assumed = {each.key for each in framework.sniff(path).assumptions}
    assert assumed == {
        "llama.context_length",
        "llama.attention.layer_norm_rms_epsilon",
        "llama.rope.freq_base",
    }
    info = assert_matches(path, reference, overrides={"rope.freq_base": 50})
    assert len(info.assumptions) == 2
    assert framework.load_tokenizer(path, overrides={"tokenizer.ggml.eos_token_id": 7}).eos_id == 7
    with pytest.raises(framework.OptionError, match="did you mean"):
        framework.sniff(path, overrides={"tokenizer.ggml.eos_token": 7})


@pytest.mark.parametrize("version", [1, 3])
def test_code_llama_is_known_by_its_vocabulary(make, path, version):
    entries = [*LLAMA_ENTRIES, *(b"%d" % index for index in range(300, 32016))]
    info = framework.sniff(
        write_llama(path, make("llama", vocab_size=32016), "f16", 2, "ggjt", version, 1, entries)
    )
    assert (info.context_length, info.metadata["llama.rope.freq_base"]) == (16384, 1e6)


def test_a_trial_that_settles_nothing_says_so(make, path, caplog):
    reference = make("neox", use_parallel_residual=False)
    write_example(path, reference, variant="short")
    assert "did not settle" in settled_model(path, ReadOptions()).info().assumptions[-1].grounds
    caplog.clear()
    assert_matches(path, reference, overrides={"use_parallel_residual": False})
    assert not caplog.records


def test_another_tokenizer(make, path, tmp_path):
    write_llama(path, make("llama"), "f16", 2, "ggjt", 3)
    folder = tmp_path / "checkpoint"
    ready = framework.load_tokenizer(folder)
    (tmp_path / "elsewhere").mkdir()
    alone = tmp_path / "elsewhere/words.json"
    alone.write_bytes(b"\xef\xbb\xbf" + (folder / "tokenizer.json").read_bytes())
    converted = tmp_path / "model.gguf"
    framework.convert(path, converted, tokenizer=alone)
    for source in folder, alone, ready, converted:
        with framework.load(path, tokenizer=source) as model:
            assert (model.tokenize("Hi there"), model.tokenizer.eos_id) == (ready.encode("Hi there"), 0)
    world = tmp_path / "world.txt"
    world.write_bytes(b"1 'a' 1\r\n2 'b' 1\r\n3 'ab' 2\r\n")
    assert framework.load_tokenizer(path, tokenizer=world).encode("aba") == [3, 1]
    world.write_text("".join(f"{index} '{index:03}' 3\n" for index in range(1, 400)))
    with pytest.raises(framework.OptionError, match="400 tokens, but the model only 300"):
        framework.load(path, tokenizer=world)


def test_inspect_explains(make, path):
    shown = run_cli("inspect", write_example(path, make("gptj"), "q4_0", "planar")).stdout
    for line in "ggml-planar", "field by field", "gptj.rope.freq_base = 10000", "gptj in ggml-q0: ", "absurd":
        assert line in shown


def test_sniffing_loads_no_extension(make, path):
    write_example(path, make("starcoder"), "q4_0", 0)
    code = "import framework, sys; framework.sniff(sys.argv[1]); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert "libggml" not in maps and "_pieces" not in maps


@pytest.mark.parametrize("seed", range(4))
def test_any_rows_of_joined_parts(seed):
    rng = np.random.default_rng(seed)
    parts = rng.random((3, 5, 4), np.float32)
    for axis, whole in enumerate((np.hstack(parts), np.vstack(parts))):
        start, stop = sorted(rng.choice(len(whole) + 1, 2, replace=False))
        joined = Tensor.joined([Tensor.of_floats(part) for part in parts], axis)
        assert (joined.floats(start, stop) == whole[start:stop]).all()
