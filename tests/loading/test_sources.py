"""Paths and foreign files."""

import gzip
import io
import os
import pickle
import shutil

import pytest
import torch
from support.ggufs import write_gguf

import framework


def torch_file():
    saved = io.BytesIO()
    torch.save({"weight": torch.ones(3)}, saved)
    return saved.getvalue()


FOREIGN = {
    "empty": b"",
    "HTML page": b"\n<!DOCTYPE html>\n<html><body>Not found</body></html>",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "PyTorch pickle": torch_file(),
    "pickle": pickle.dumps({"weight": [1]}, protocol=2),
    "compressed": gzip.compress(b"GGUF"),
    "zeros": bytes(4096),
    "magic number": b"\x89PNG\r\n\x1a\n",
}


@pytest.mark.parametrize("kind", FOREIGN)
@pytest.mark.parametrize("entry", ["load", "sniff", "load_tokenizer"])
def test_a_foreign_file_is_named(tmp_path, kind, entry):
    (tmp_path / "model.gguf").write_bytes(FOREIGN[kind])
    with pytest.raises(framework.FormatError, match=rf"model\.gguf: .*{kind}"):
        getattr(framework, entry)(tmp_path / "model.gguf")


def test_a_checkpoint_cloned_without_lfs(tmp_path, tiny_folder):
    shutil.copy(tiny_folder / "config.json", tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(FOREIGN["PyTorch pickle"])
    with pytest.raises(framework.Error, match="PyTorch pickles"):
        framework.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(FOREIGN["Git LFS pointer"])
    with pytest.raises(framework.Error, match="git lfs pull"):
        framework.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((tiny_folder / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(framework.Error, match="cut short"):
        framework.load(tmp_path)


def test_a_checkpoint_without_a_tokenizer_takes_ids(tmp_path, tiny_folder):
    for name in "config.json", "model.safetensors":
        shutil.copy(tiny_folder / name, tmp_path)
    with framework.load(tmp_path) as model:
        assert len(model.generate([1, 2], max_tokens=4).tokens) == 4
        with pytest.raises(framework.Error, match="without a tokenizer"):
            model.generate("text")


def test_a_folder_stands_for_its_only_gguf(tmp_path):
    write_gguf(tmp_path / "mine.gguf", split_max_tensors=5)
    for name in "mmproj-F16.gguf", "imatrix.gguf", "config.json":
        (tmp_path / name).write_text("{}")
    assert framework.sniff(tmp_path).path.name == "mine-00001-of-00003.gguf"
    (tmp_path / "config.json").unlink()
    write_gguf(tmp_path / "yours.gguf")
    with pytest.raises(framework.Error, match="name a file in it"):
        framework.load(tmp_path)


def test_a_named_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(framework.Error, match="not a regular file"):
        framework.load(tmp_path / "pipe")


@pytest.mark.parametrize(
    "name",
    [
        "gpt2",
        "a/b.gguf",
        "a/b.bin",
        "./a/b",
        "/a/b",
        "a/b/c",
        "here/model",
        "~/absent",
        "",
        "a\0b",
        "hf.co/a",
        "x" * 5000,
    ],
)
def test_a_missing_path_is_never_fetched(tmp_path, monkeypatch, name):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("framework.loading.hub.fetch", lambda *_: pytest.fail("asked the hub"))
    with pytest.raises(framework.NotFoundError, match="does not exist"):
        framework.load(name)


@pytest.mark.parametrize("location", [None, 3, [], [3], b"path"])
def test_a_location_of_the_wrong_type(location):
    with pytest.raises(framework.OptionError):
        framework.load(location)
