"""One wheel, built from the sdist, and one clean environment outside the checkout that it is installed in."""

import os
import subprocess
import sys
from pathlib import Path

import attrs
import pytest
import uv
from support.builds import built_once

CHECKOUT = Path(__file__).parents[2]
UV = uv.find_uv_bin()


def run(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, **settings)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode()


@attrs.frozen
class Environment:
    folder: Path
    uv = UV

    def run(self, program, *arguments, activated=False, cwd=None):
        variables = {
            key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "VIRTUAL_ENV")
        }
        if activated:
            variables |= {"VIRTUAL_ENV": str(self.folder), "PATH": f"{self.folder}/bin:{variables['PATH']}"}
        return run(self.folder / "bin" / program, *arguments, env=variables, cwd=cwd or self.folder.parent)

    def python(self, code, *arguments, **settings):
        return self.run("python", "-c", code, *arguments, **settings)


@pytest.fixture(scope="package")
def checkout():
    return CHECKOUT


@pytest.fixture(scope="package")
def wheel(tmp_path_factory):
    def build(folder):
        run(UV, "build", "--python", sys.executable, "--out-dir", folder, CHECKOUT)

    [path] = built_once(tmp_path_factory, "dist", build).glob("*.whl")
    return path


@pytest.fixture(scope="package")
def environment(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean") / "with space"
    run(UV, "venv", "--seed", "--python", sys.executable, folder, cwd=folder.parent)
    run(UV, "pip", "install", "--python", folder, wheel, cwd=folder.parent)
    return Environment(folder)
