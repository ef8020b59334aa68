import os

import pytest


class Site:
    """A folder of distributions, laid out as pip would, that a child process sees."""

    def __init__(self, folder):
        self.folder = folder
        self.variables = {**os.environ, "PYTHONPATH": str(folder)}

    def install(self, name, source, files=(), distribution=None):
        package = distribution or f"outside_{name}"
        contents = {
            f"{package}/__init__.py": "from framework.plugin import *\n" + source,
            f"{package}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n",
            f"{package}-1.dist-info/entry_points.txt": f"[framework.plugins]\n{name} = {package}\n",
            **{f"{package}/{path}": text for path, text in dict(files).items()},
        }
        for path, text in contents.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")
