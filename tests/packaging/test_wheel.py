import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import framework

GENERATE = """
import framework, sys
print(framework.load(sys.argv[1]).generate("Hi", max_tokens=8, temperature=0).tokens)
"""


def test_it_holds_what_a_plugin_is_built_with_and_no_sources(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "framework/include/framework/plugin.h" in names
    assert "framework/lib/cmake/framework/frameworkConfig.cmake" in names
    assert [name for name in names if re.search(r"\.(cpp|pyc)$|ggml.*\.(so|txt)$", Path(name).name)] == []


def test_it_holds_nothing_of_this_machine(wheel, checkout, tmp_path):
    folders = (checkout, sys.prefix, sys.base_prefix, Path.home(), tempfile.gettempdir(), "site-packages")
    paths = re.compile("|".join(re.escape(f"{folder}/") for folder in folders if folder != "/usr").encode())
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            assert not paths.search(archive.read(name)), name
            if name.endswith(".so"):
                dynamic = subprocess.check_output(
                    ["readelf", "-d", archive.extract(name, tmp_path)], text=True
                )
                assert "NEEDED" in dynamic
                assert not re.search("RPATH|RUNPATH", dynamic), name


def test_every_bundled_plugin_is_available(environment, checkout):
    listing = environment.run("framework", "plugins")
    assert "unavailable" not in listing
    for folder in checkout.glob("plugins/*/CMakeLists.txt"):
        assert re.search(f"^{folder.parent.name} ", listing, re.MULTILINE)


def test_it_runs_a_model_even_from_a_checkouts_root(environment, checkout, tiny_folder, tmp_path):
    with framework.load(tiny_folder) as model:
        expected = f"{model.generate('Hi', max_tokens=8, temperature=0).tokens}\n"
    assert environment.python(GENERATE, tiny_folder) == expected
    shutil.copytree(
        checkout / "framework",
        tmp_path / "framework",
        ignore=shutil.ignore_patterns("*.so", "lib", "__pycache__"),
    )
    assert environment.python(GENERATE, tiny_folder, cwd=tmp_path) == expected


def test_cmake_dir(environment):
    assert Path(
        environment.run("framework", "plugins", "cmake-dir").strip(), "frameworkConfig.cmake"
    ).is_file()
