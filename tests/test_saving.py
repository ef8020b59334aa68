"""What holds for every file that we write: sessions, converted models and chats."""

import errno
import os
import shutil
import stat
import struct
import subprocess
import sys

import pytest
from support.ggufs import write_gguf

import framework
from framework import atomic
from framework.cli.conversation import Conversation


@pytest.fixture(params=["unnamed", "named"])
def drafts(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return request.param


@pytest.fixture(params=["session", "convert", "chat"])
def save(request, tiny, tiny_folder, drafts):
    return {
        "session": tiny.session().save,
        "convert": lambda path: framework.convert(tiny_folder, path, overwrite=True),
        "chat": Conversation().save,
    }[request.param]


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_mode(save, tmp_path, mode):
    (tmp_path / "usual").touch()
    save(tmp_path / "out")
    assert mode_of(tmp_path / "out") == mode_of(tmp_path / "usual")
    (tmp_path / "out").chmod(mode)
    save(tmp_path / "out")
    assert mode_of(tmp_path / "out") == mode


def test_links_are_written_through(save, tmp_path):
    (tmp_path / "store").mkdir()
    link, real = tmp_path / "link", tmp_path / "store/real"
    link.symlink_to("store/real")
    save(link)
    first = real.stat().st_ino
    save(link)
    assert link.is_symlink()
    assert real.stat().st_ino != first
    assert sorted(tmp_path.rglob("*")) == [link, real.parent, real]
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(framework.WriteError, match="symbolic links"):
        save(tmp_path / "loop")


def test_a_private_file_has_a_private_draft(drafts, tmp_path):
    (tmp_path / "out").touch(0o600)
    with atomic.new_file(tmp_path / "out", 0, overwrite=True) as stream:
        assert stat.S_IMODE(os.fstat(stream.fileno()).st_mode) == 0o600


def test_an_access_list_is_kept(tmp_path):
    # The owner may write, user 1234 may read, and the group may not, though the mode shows the mask.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    (out := tmp_path / "out").touch()
    try:
        os.setxattr(out, "system.posix_acl_access", access)
    except OSError as error:
        assert error.errno == errno.ENOTSUP
        pytest.skip("this file system has no access lists")
    with atomic.new_file(out, 0, overwrite=True):
        pass
    assert os.getxattr(out, "system.posix_acl_access") == access


def test_a_killed_writer_leaves_no_draft_for_long(drafts, tmp_path):
    script = f"""
import os, pathlib
from framework import atomic
{"del os.O_TMPFILE" if drafts == "named" else ""}
with atomic.new_file(pathlib.Path("killed"), 0, True):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    assert drafts == "unnamed" or list(tmp_path.iterdir())
    for name in "next.0123456789ab.part", "download.0123456789ab.part":
        (tmp_path / name).touch()
    with atomic.new_file(tmp_path / "slow", 0, True) as slow:
        slow.write(b"whole")
        with atomic.new_file(tmp_path / "next", 0, True):
            pass
    assert sorted(each.name for each in tmp_path.iterdir()) == ["download.0123456789ab.part", "next", "slow"]
    assert (tmp_path / "slow").read_bytes() == b"whole"


def test_a_session_never_replaces_a_model(tiny_folder, tmp_path, monkeypatch):
    own, other = (shutil.copytree(tiny_folder, tmp_path / name) for name in ("own", "other"))
    words = shutil.copy(tiny_folder / "tokenizer.json", tmp_path / "words.json")
    (tmp_path / "link").symlink_to(other / "config.json")
    os.link(own / "config.json", tmp_path / "twin")
    gguf = write_gguf(tmp_path / "model.gguf")
    monkeypatch.chdir(tmp_path)
    with framework.load("own", tokenizer="words.json") as model:
        monkeypatch.chdir(other)
        links = tmp_path / "link", tmp_path / "twin"
        for path in *own.iterdir(), *other.iterdir(), words, gguf, *links:
            before = path.read_bytes()
            with pytest.raises(framework.OptionError, match="part of a model"):
                model.session().save(path)
            assert path.read_bytes() == before
        for _ in range(2):
            model.session().save(own / "beside.session")


def test_convert_never_replaces_its_tokenizer(tiny_folder, tmp_path):
    words = shutil.copy(tiny_folder / "tokenizer.json", tmp_path / "words.json")
    with pytest.raises(framework.OptionError, match="part of what is being converted"):
        framework.convert(tiny_folder, words, tokenizer=words, overwrite=True)
