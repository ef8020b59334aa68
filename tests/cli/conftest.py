import os
import sys

import pexpect
import pytest
from support.cli import COMMAND
from support.scripted import scripted_checkpoint

from framework.cli import main

# After "!" it never ends, and after "^" it tries to clear the screen.
CHAINS = ["abcde", "\nXYZ", "UV:W", "!121", "^\x1b[3J"]


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    return scripted_checkpoint(tmp_path_factory.mktemp("scripted"), CHAINS, context_length=2048)


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs a command in this process, which is quicker. Gives its exit status, stdout and stderr."""

    def run(*arguments, stdin=b""):
        (tmp_path / "stdin").write_bytes(stdin)
        with (tmp_path / "stdin").open() as stream, pytest.raises(SystemExit) as ended:
            monkeypatch.setattr(sys, "stdin", stream)
            monkeypatch.setattr(sys, "argv", ["framework", *map(str, arguments)])
            main()
        return ended.value.code or 0, *capfd.readouterr()

    return run


@pytest.fixture
def terminal(tmp_path):
    """Starts a command in a pseudo-terminal."""
    children = []

    def spawn(*arguments, **variables):
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
        program, *rest = *COMMAND, *map(str, arguments), "-t", "1"
        children.append(
            pexpect.spawn(program, rest, cwd=tmp_path, env=environment, encoding="utf-8", timeout=60)
        )
        return children[-1]

    yield spawn
    for child in children:
        child.close(force=True)
