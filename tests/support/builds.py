"""Builds that take long, shared by the processes of one run of pytest-xdist."""

import os

from filelock import FileLock


def built_once(tmp_path_factory, name, build):
    """A folder that `build` has filled. A process that comes second waits for the first."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    done = folder.with_suffix(".done")
    with FileLock(folder.with_suffix(".lock")):
        if not done.exists():
            folder.mkdir(exist_ok=True)
            build(folder)
            done.touch()
    return folder
