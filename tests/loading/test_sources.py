"""Paths, foreign files and hub names."""

import gzip
import http.server
import io
import json
import os
import pickle
import shutil
import threading
from hashlib import sha256

import pytest
import torch
from support.cli import run_cli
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


def test_a_folder_of_ggufs_suggests_one(tmp_path):
    write_gguf(tmp_path / "mine.gguf")
    with pytest.raises(framework.Error, match=r"such as mine\.gguf"):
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


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the files of `server.folder` as the repository owner/repo."""

    COMMIT = "c" * 40

    def do_GET(self):
        name = self.path.partition("/resolve/")[2].partition("/")[2]
        if self.path.startswith("/api/models/owner/repo"):
            files = [{"rfilename": path.name} for path in self.server.folder.iterdir()]
            body = json.dumps({"id": "owner/repo", "sha": self.COMMIT, "siblings": files}).encode()
        elif name:
            body = (self.server.folder / name).read_bytes()
        else:
            return self.send_error(404)
        self.send_response(200)
        for header in (
            ("Content-Length", len(body)),
            ("X-Repo-Commit", self.COMMIT),
            ("ETag", sha256(body).hexdigest()),
        ):
            self.send_header(*header)
        self.end_headers()
        return self.wfile.write(body) if self.command == "GET" else None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_tag_picks_a_gguf_which_then_works_offline(tmp_path):
    (folder := tmp_path / "repo").mkdir()
    for context, tag in enumerate(["Q4_K_M", "Q4_K", "IQ4_K"], 10):
        write_gguf(folder / f"tiny-{tag}.gguf", {"context_length": context})
    write_gguf(folder / "tiny-Q8_0.gguf", {"context_length": 13}, split_max_tensors=5)
    write_gguf(
        folder / "tiny-Q4_K_M.gguf", {"context_length": 10}, split_max_tensors=5
    )  # both whole and split
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = folder
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            **os.environ,
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
        }

        def context_of(name):
            done = run_cli("inspect", "--json", name, env=env)
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)["context_length"], "downloading" in done.stderr

        assert context_of("owner/repo:q4_k") == (11, True)
        assert context_of("owner/repo:Q8_0") == (13, True)
        assert context_of("owner/repo") == (10, True)
        assert (
            "it has tiny-IQ4_K.gguf, tiny-Q4_K.gguf" in run_cli("inspect", "owner/repo:Q2_K", env=env).stderr
        )
        assert "does not exist" in run_cli("inspect", "owner/other", env=env).stderr
        server.shutdown()
    assert context_of("owner/repo:Q4_K_M") == (10, False)
