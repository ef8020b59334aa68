import importlib.metadata
import logging
import struct

import gguf
import huggingface_hub
import numpy as np
import pytest
from support.corpus import relative_error
from support.models import PYTHIA, random_ids, reference_logits
from support.rwkv import random_rwkv
from support.rwkv_reference import VERSIONS, last_logits, random_weights, write_rwkv_cpp

import framework
from framework.runtime.start import kernel_sets

IDS = random_ids(37, n_vocab=256)
every_version = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture
def write(tmp_path):
    return lambda version, **sizes: write_rwkv_cpp(tmp_path / "rwkv.bin", random_weights(version, **sizes))


def logits(path, **options):
    with framework.load(path, **options) as model:
        return model.logits(IDS)


def rewritten(path, change):
    """A copy of a GGUF file. `change` edits its tensors, which are numpy arrays by name."""
    reader = gguf.GGUFReader(path)
    writer = gguf.GGUFWriter(path.with_stem("changed"), reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if key.startswith("rwkv"):
            writer.add_key_value(key, field.contents(), field.types[0])
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    change(tensors)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_stem("changed")


@every_version
@pytest.mark.parametrize(
    "sizes",
    [
        {"n_head": 3, "head_size": 7, "rank": 3, "n_layer": 1},
        {"n_head": 2, "head_size": 64, "rank": 32},
        {"n_head": 4, "head_size": 83, "rank": 16, "n_layer": 2},  # every width of strip, and a partial band
    ],
    ids=lambda sizes: f"heads-of-{sizes['head_size']}",
)
def test_matches_the_maths(tmp_path, version, sizes):
    weights = random_weights(version, **sizes)
    path, expected = write_rwkv_cpp(tmp_path / "rwkv.bin", weights), last_logits(weights, version, IDS)
    assert framework.sniff(path).architecture == "rwkv"
    for kernels in kernel_sets():
        assert relative_error(logits(path, kernels=kernels), expected) < 1e-4, kernels


def test_version_4_survives_keys_that_overflow_an_exponential(tmp_path):
    weights = random_weights(4, n_layer=1)
    weights["blocks.0.att.key.weight"] *= 300
    found = logits(write_rwkv_cpp(tmp_path / "rwkv.bin", weights))
    assert relative_error(found, last_logits(weights, 4, IDS)) < 1e-3


@pytest.mark.parametrize(
    "config",
    [
        {"hidden_size": 50, "intermediate_size": 77, "layer_norm_epsilon": 1e-2, "rescale_every": 0},
        {"hidden_size": 300, "intermediate_size": None, "num_hidden_layers": 5, "rescale_every": 2},
        {"attention_hidden_size": 40, "use_cache": False},
        {"tie_word_embeddings": True},
    ],
)
def test_matches_transformers(tmp_path, config):
    expected = reference_logits(random_rwkv(tmp_path, **config), IDS)[-1]
    assert relative_error(logits(tmp_path), expected) < 1e-4
    np.testing.assert_array_equal(
        logits(framework.convert(tmp_path, tmp_path / "out.gguf")), logits(tmp_path)
    )


@every_version
@pytest.mark.parametrize("quantize", [None, "q4_0"])
def test_a_result_depends_on_neither_steps_nor_threads(write, version, quantize):
    path = write(version, n_head=4, head_size=16, n_ff=64)
    whole = logits(path, quantize=quantize, threads=1)
    for batch_size in 1, 5:
        found = logits(path, quantize=quantize, batch_size=batch_size, threads=3)
        assert relative_error(found, whole) < 1e-5


@every_version
def test_a_batch_of_unequal_lengths_equals_each_alone(write, version):
    path, prompts = write(version), [random_ids(length, length, 256) for length in (1, 19, 4, 33)]
    options = {"max_tokens": 12, "temperature": 0}
    with framework.load(path) as together, framework.load(path) as alone:
        expected = [alone.generate(prompt, **options).tokens for prompt in prompts]
        assert [done.tokens for done in together.generate_batch(prompts, **options)] == expected


@every_version
def test_converting_changes_nothing(write, tmp_path, version):
    path = write(version)
    out = framework.convert(path, tmp_path / "out.gguf")
    assert framework.sniff(out).metadata["general.architecture"] == f"rwkv{int(version)}"
    np.testing.assert_array_equal(logits(out), logits(path))
    assert framework.load_tokenizer(out).encode("é\0") == [195, 169, 0]


@pytest.mark.parametrize("version", [6, 7])
def test_only_the_large_matrices_are_quantised(write, tmp_path, version):
    out = framework.convert(
        write(version, head_size=32, rank=32, n_ff=64), tmp_path / "out.gguf", type="q8_0"
    )
    quantised = {
        each.name.split(".")[-2] for each in gguf.GGUFReader(out).tensors if each.tensor_type.name == "Q8_0"
    }
    assert {name.rpartition("_")[2] for name in quantised} - {"gate"} == {
        "embd",
        "output",
        "key",
        "value",
        "receptance",
    }


def test_gguf_with_separate_blends_and_rescaled_layers(write, tmp_path):
    def make_old(tensors):
        for layer in range(3):
            fused = tensors.pop(f"blk.{layer}.time_mix_lerp_fused.weight")
            for letter, values in zip("wkvrg", fused, strict=True):
                tensors[f"blk.{layer}.time_mix_lerp_{letter}.weight"] = values
        for name in "time_mix_output", "channel_mix_value":
            tensors[f"blk.2.{name}.weight"] /= 2

    current = framework.convert(write(6), tmp_path / "current.gguf")
    old = rewritten(current, make_old)
    assert relative_error(logits(old, overrides={"rescale_every_n_layers": 2}), logits(current)) < 1e-4
    assert relative_error(logits(old), logits(current)) > 0.05


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"token_shift_count": 1}, "token_shift_count"),
        ({"wkv.head_size": 5}, "heads of 5"),
        ({"wkv.head_size": 12}, "time_mix_first"),
        ({"time_mix_extra_dim": 4}, "time_mix_w1"),
        ({"block_count": 2}, "blk.2"),
        ({"general.architecture": "rwkv6qwen2"}, "general.architecture"),
    ],
)
def test_settings_that_do_not_fit_are_named(write, overrides, message):
    with pytest.raises(framework.Error, match=message):
        framework.load(write(6), overrides=overrides)


@every_version
def test_any_missing_or_misshapen_tensor_is_an_error(tmp_path, version):
    weights = random_weights(version, n_layer=2, n_vocab=8)
    for name in [name for name in weights if name != "emb.weight"]:
        without = {other: values for other, values in weights.items() if other != name}
        for changed in without, without | {name: np.ones(5)}, without | {name: np.ones((5, 1, 2))}:
            with pytest.raises(framework.Error):
                framework.load(write_rwkv_cpp(tmp_path / "rwkv.bin", changed))


@pytest.mark.parametrize("offset", [4, 8, 12, 16])
@pytest.mark.parametrize("value", [-1, 0, 1, 2**31 - 1])
def test_an_altered_header_is_an_error(write, offset, value):
    path = write(7)
    data = bytearray(path.read_bytes())
    struct.pack_into("<i", data, offset, value)
    path.write_bytes(data)
    with pytest.raises(framework.Error):
        framework.load(path)


def test_the_world_vocabulary_is_chosen_by_size(write):
    tokenizer = framework.load_tokenizer(write(5.2, n_head=1, n_vocab=65536))
    assert (tokenizer.encode("Hello world"), tokenizer.eos_id) == ([33155, 40213], 0)


def test_the_choice_of_vocabulary_is_shown_and_can_be_overridden(write, tiny_folder):
    path = write(4, n_head=1, n_vocab=65536)
    assert ["World" in each.grounds for each in framework.sniff(path).assumptions] == [True]
    with framework.load(path, tokenizer=tiny_folder) as model:
        assert (len(model.tokenize("Hello")), model.info.assumptions) == (5, ())


def test_a_checkpoint_without_a_tokenizer_gets_one_by_size(tmp_path):
    random_rwkv(tmp_path, vocab_size=256)
    (tmp_path / "tokenizer.json").unlink()
    assert framework.load_tokenizer(tmp_path).encode("Hi") == list(b"Hi")


def test_a_world_model_names_its_chat_format_as_llama_cpp_does(write, tmp_path):
    out = framework.convert(write(7, n_head=1, n_vocab=65536), tmp_path / "out.gguf")
    assert framework.sniff(out).metadata["tokenizer.chat_template"] == "rwkv-world"


def test_the_neox_vocabulary_is_pythias(write):
    text = "Cafe\u0301    keeps   spaces\n"
    tokenizer = framework.load_tokenizer(write(4, n_head=1, n_vocab=50277))
    assert (tokenizer.encode(text), tokenizer.eos_id) == (framework.load_tokenizer(PYTHIA).encode(text), 0)


@pytest.mark.parametrize(
    ("n_vocab", "advice"), [(50277, "when online"), (65536, "pip install rwkv"), (300, "")]
)
def test_token_ids_work_without_a_vocabulary(write, home, monkeypatch, caplog, n_vocab, advice):
    def offline(*_, **__):
        raise ConnectionError("no network")

    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    with framework.load(write(4, n_head=1, n_vocab=n_vocab)) as model, caplog.at_level(logging.WARNING):
        monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
        monkeypatch.setattr(huggingface_hub.HfApi, "model_info", offline)
        monkeypatch.setattr(importlib.metadata, "distribution", absent)
        assert len(model.generate(IDS, max_tokens=3).tokens) == 3
        assert advice in caplog.text
        with pytest.raises(framework.Error, match="token ids"):
            model.tokenize("Hello")
