"""Files and options that could give wrong text with no error."""

import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.ggufs import write_gguf
from support.models import GPT2, PYTHIA, TINY_LLAMA, random_checkpoint, random_ids

import framework
from framework.runtime.start import kernel_sets

IDS = random_ids(20, n_vocab=50)


def logits(path, **options):
    with framework.load(path, threads=1, **options) as model:
        return model.logits(IDS)


def overwrite(path, name, change):
    tensor = next(each for each in gguf.GGUFReader(path, "r+").tensors if each.name == name)
    change(tensor.data)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    random_checkpoint(folder, {**TINY_LLAMA, "hidden_size": 256, "intermediate_size": 256})
    return folder


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("recipe", ["q8_0", "q4_k_m", "iq4_xs"])
@pytest.mark.parametrize("name", ["blk.0.attn_norm", "blk.1.ffn_norm", "output_norm"])
def test_nan_in_a_norm_of_a_quantised_model(wide, tmp_path, kernels, recipe, name):
    path = framework.convert(wide, tmp_path / "model.gguf", recipe)
    overwrite(path, f"{name}.weight", lambda data: data.put(3, np.nan))
    with (
        framework.load(path, kernels=kernels, threads=1) as model,
        pytest.raises(framework.Error, match="NaN"),
    ):
        model.generate(IDS, max_tokens=1)


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("layer", ["ffn_up", "ffn_down"])
def test_nan_in_a_blocks_scale(wide, tmp_path, kernels, layer):
    path = framework.convert(wide, tmp_path / "model.gguf", "q4_k_s")
    # ggml's own kernels keep only a NaN that reaches the residual stream.
    layer = "attn_output" if (kernels, layer) == ("ggml", "ffn_up") else layer
    overwrite(path, f"blk.0.{layer}.weight", lambda data: data.put([0, 1], 0xFF))
    with (
        framework.load(path, kernels=kernels, threads=1) as model,
        pytest.raises(framework.Error, match="NaN"),
    ):
        model.generate(IDS, max_tokens=1)


@pytest.mark.parametrize("patch", ["a.safetensors", "z.safetensors"])
def test_the_index_chooses_between_two_shards(tiny_folder, tmp_path, patch):
    name, main = "model.layers.0.mlp.down_proj.weight", "model-00001-of-00001.safetensors"
    weights = load_file(tiny_folder / "model.safetensors")
    whole, patched = (shutil.copytree(tiny_folder, tmp_path / each) for each in ("whole", "patched"))
    save_file(weights | {name: -weights[name]}, whole / "model.safetensors")
    (patched / "model.safetensors").rename(patched / main)
    save_file({name: -weights[name]}, patched / patch)
    index = patched / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict.fromkeys(weights, main) | {name: patch}}))
    assert np.array_equal(logits(patched), logits(whole))

    index.write_text(
        json.dumps({"weight_map": dict.fromkeys(weights.keys() - {name}, main) | {"other": patch}})
    )
    with pytest.raises(framework.FormatError, match=f"{name} is in both"):
        framework.load(patched)
    with pytest.raises(framework.FormatError, match=" is in both"):
        framework.load([whole / "model.safetensors", patched / patch])


def test_a_tensor_in_two_parts_of_a_gguf(tmp_path):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=6)
    first, second = sorted(tmp_path.iterdir())
    second.write_bytes(second.read_bytes().replace(b"blk.0.attn_v.weight", b"blk.0.attn_q.weight"))
    with pytest.raises(framework.FormatError, match=r"blk\.0\.attn_q\.weight is in .* an earlier part"):
        framework.load(first)


def test_a_rounded_cache_is_refused_only_where_it_harms():
    with pytest.raises(framework.OptionError, match="q8_0 cache is too coarse"):
        framework.load(PYTHIA, cache_type="q8_0")
    with framework.load(GPT2, cache_type="q8_0") as model:
        assert model.generate("1 2 3 4", max_tokens=1, temperature=0).text == " 5"


@pytest.fixture(scope="module")
def pythia(tmp_path_factory):
    return framework.convert(PYTHIA, tmp_path_factory.mktemp("pythia") / "recent.gguf", "q8_0")


def rewritten(source, path, interleave, dated):
    shutil.copy(source, path)

    def by_head(data):
        data[...] = data.reshape(3, 8, -1).swapaxes(0, 1).reshape(data.shape).copy()

    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if interleave and "attn_qkv" in tensor.name:
            by_head(tensor.data)
    if dated:
        path.write_bytes(path.read_bytes().replace(b"gptneox.vocab_size", b"general.stray_note", 1))
    return path


@pytest.mark.parametrize(("interleave", "dated"), [(True, True), (True, False), (False, True)])
def test_a_trial_finds_the_order_of_a_neox_ggufs_heads(pythia, tmp_path, interleave, dated):
    path = rewritten(pythia, tmp_path / "old.gguf", interleave, dated)
    with framework.load(path, threads=1) as model:
        assert model.info.format == ("gguf-interleaved" if interleave else "gguf-v3")
        assert np.array_equal(model.logits(IDS), logits(pythia))
    assert not framework.sniff(path, format="gguf-v3").assumptions
    converted = framework.convert(path, tmp_path / "new.gguf")
    assert not framework.sniff(converted).assumptions
    assert np.array_equal(logits(converted), logits(pythia))


def test_a_recent_neox_gguf_needs_no_trial(pythia):
    assert not framework.sniff(pythia).assumptions
