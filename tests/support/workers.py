"""Workers on loopback, started as a user would."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from support.cli import COMMAND


@contextlib.contextmanager
def running_worker(port=0):
    """The process, with its `address`. ggml's threads spin, so it gets one."""
    arguments = [*COMMAND, "worker", "--port", str(port), "--threads", "1", "--device", "cpu"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, cwd=tempfile.gettempdir()) as worker:
        try:
            line = worker.stderr.readline()
            assert line.startswith("serving CPU"), line
            worker.address = line.split()[-1]
            yield worker
        finally:
            worker.kill()


def children(pid=None):
    """The ids of a process's children, by default this one's."""
    listings = Path(f"/proc/{pid or os.getpid()}/task").glob("*/children")
    return {int(child) for listing in listings for child in listing.read_text().split()}
