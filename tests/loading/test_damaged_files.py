"""A damaged file of any container gives a result or a `framework.Error`, and a cut one says so."""

import random
import struct

import numpy as np
import pytest
from support.damage import damaged, require_no_plugin_failed, use
from support.models import random_checkpoint
from support.old_files import TINY, write_example, write_llama

import framework

WRITERS = {
    "llama-ggml": lambda path, model: write_llama(path, model, "q4_1", "planar", "ggml"),
    "llama-ggmf": lambda path, model: write_llama(path, model, "q4_0", 0, "ggmf", parts=2),
    "llama-ggjt": lambda path, model: write_llama(path, model, "q4_2", 0, "ggjt"),
    "llama-gguf": lambda path, _: framework.convert(path.parent, path),
    "llama-safetensors": lambda *_: None,
    "gpt2-ggml": lambda path, model: write_example(path, model, variant="transposed"),
    "gptj-ggml": lambda path, model: write_example(path, model, "q5_0", 0),
    "neox-ggml": lambda path, model: write_example(path, model, "q8_0", 0, variant="short"),
    "mpt-ggml": lambda path, model: write_example(path, model, "q4_0", 2, marked=False),
    "starcoder-ggml": lambda path, model: write_example(path, model, "q4_0", 1),
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    family, container = request.param.split("-")
    path = tmp_path / f"model.{container}"
    WRITERS[request.param](path, random_checkpoint(tmp_path, TINY[family]))
    return path


def test_damage_is_survived(path):
    sound, rng, registry = path.read_bytes(), random.Random(0), framework.Registry.installed()
    assert use(path)
    refused = 0
    for _ in range(40):
        path.write_bytes(damaged(sound, rng))
        refused += not use(path, registry=registry)
    require_no_plugin_failed(registry)
    assert refused > 5


def test_a_cut_file_says_so(path):
    sound = path.read_bytes()
    for size in {*np.geomspace(12, len(sound) - 1, 40, dtype=int)}:
        path.write_bytes(sound[:size])
        with pytest.raises(framework.FormatError, match="cut short") as caught:
            framework.sniff(path)
        assert "\n" not in str(caught.value)


def test_a_file_cut_between_tensors(tmp_path):
    path = write_example(tmp_path / "model.bin", random_checkpoint(tmp_path, TINY["gptj"]))
    sound = path.read_bytes()
    path.write_bytes(sound[: sound.index(b"lm_head.bias") - 16])
    with pytest.raises(framework.FormatError, match=r"output\.bias is missing; the file is cut short"):
        framework.sniff(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tjgg" + struct.pack("<I", 4), "no plugin implements this ggjt-v4 file"),
        (b"algg" + struct.pack("<3i", 1, 8, 16), "an adapter, not a model"),
        (b"lmgg" + b"\xff" * 100, "no reading fits"),
    ],
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(framework.Error, match=message):
        framework.sniff(tmp_path / "file")
