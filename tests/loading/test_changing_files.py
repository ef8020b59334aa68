"""A model's files change under it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.ggufs import random_tensors, write_gguf

import framework

IDS = [1, 7, 69_999, 30]


@pytest.fixture
def pair(tmp_path):
    """Two models of one size, with tables large enough to be worth mapping."""
    rng = np.random.default_rng(0)
    tables = [
        {name: rng.normal(size=(70_000, 64)).astype("f2") for name in ("token_embd.weight", "output.weight")}
        for _ in range(2)
    ]
    tables[1] |= {name: -each for name, each in random_tensors().items() if name.startswith("blk")}
    return [write_gguf(tmp_path / f"{index}.gguf", tensors=each) for index, each in enumerate(tables)]


def overwrite_keeping_times(path, other):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(other.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


HARMFUL = {
    "cp": lambda path, other: shutil.copyfile(other, path),
    "truncate": lambda path, _: os.truncate(path, 4096),
    "keeping times": overwrite_keeping_times,
}
HARMLESS = {
    "replace": lambda path, other: other.replace(path),
    "delete": lambda path, _: path.unlink(),
    "rename": lambda path, _: path.rename(path.with_suffix(".old")),
    "chmod": lambda path, _: path.chmod(0o400),
    "link": lambda path, _: os.link(path, path.with_suffix(".twin")),
}


@pytest.mark.parametrize("change", [*HARMFUL, *HARMLESS])
@pytest.mark.parametrize("kernels", [None, "ggml"])
def test_a_loaded_model_is_unmoved(pair, tmp_path, change, kernels):
    path, other = pair
    with framework.load(shutil.copy(path, tmp_path / "original"), kernels=kernels) as original:
        expected = original.logits(IDS)
        original.session().save(tmp_path / "expected")
    with framework.load(path, kernels=kernels) as model:
        assert str(path) not in Path("/proc/self/maps").read_text()
        (HARMFUL | HARMLESS)[change](path, other)
        assert np.array_equal(model.logits(IDS), expected)
        if change in HARMLESS:
            model.session().save(tmp_path / "saved")
            assert (tmp_path / "saved").read_bytes() == (tmp_path / "expected").read_bytes()
        else:
            with pytest.raises(framework.NotFoundError, match="has changed"):
                model.session().save(tmp_path / "saved")


@pytest.mark.parametrize("change", HARMFUL)
@pytest.mark.parametrize("job", ["load", "quantize", "convert"])
def test_a_change_half_way_is_an_error(pair, tmp_path, change, job):
    changes = [HARMFUL[change]]

    def progress(share):
        if share > 0.3 and changes:
            changes.pop()(*pair)

    with pytest.raises(framework.NotFoundError, match="has changed"):
        if job == "convert":
            framework.convert(pair[0], tmp_path / "out", progress=progress)
        else:
            framework.load(pair[0], progress=progress, quantize="q8_0" if job == "quantize" else None)


@pytest.mark.parametrize("change", [lambda path: path.write_text(path.read_text() + " "), Path.unlink])
def test_a_tokenizer_is_never_read_from_a_changed_file(tiny_folder, tmp_path, change):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    with framework.load(folder) as untouched, framework.load(folder) as model:
        (folder / "notes.txt").write_text("another file does not count")
        assert untouched.tokenize("ab")
        change(folder / "tokenizer.json")
        assert untouched.tokenize("ab")
        with pytest.raises(framework.NotFoundError, match=r"tokenizer\.json has changed"):
            model.tokenize("ab")


def test_a_session_is_stamped_with_the_adapter_that_was_loaded(tiny_folder, tmp_path):
    import peft
    import transformers

    for name in "adapter", "newer":
        base = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)
        peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False)).save_pretrained(
            tmp_path / name
        )
    first = shutil.copytree(tmp_path / "adapter", tmp_path / "first")

    def progress(share):
        if share == 1:
            (tmp_path / "newer/adapter_model.safetensors").replace(
                tmp_path / "adapter/adapter_model.safetensors"
            )

    with framework.load(tiny_folder, lora=tmp_path / "adapter", progress=progress) as model:
        model.session().save(tmp_path / "saved")
    with framework.load(tiny_folder, lora=first) as model:
        assert model.restore_session(tmp_path / "saved").tokens == []
