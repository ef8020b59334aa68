"""Choosing plugins, and living with broken ones."""

import importlib.metadata
import json
import traceback
from pathlib import Path

import attrs
import framework_llama
import pytest
from support.cli import run_cli
from support.ggufs import write_gguf

import framework
from framework import plugin

TWIN = """
import attrs, framework_llama
TWIN = attrs.evolve(framework_llama.LLAMA, name="twin", extension=%s)
@hookimpl
def architectures(): return [TWIN]
@hookimpl
def read_model(container): return standard_readings(TWIN, container)
"""
WORKING_TWIN = TWIN % "'framework_llama._llama'"
OLD_TWIN = TWIN % "__name__ + '._twin'"
OLD_EXTENSION = {"_twin.so": "never loaded", "_twin.abi": "framework ABI 0, ggml 0.1"}

# A plugin's source, and what `framework plugins` must say of it.
BROKEN = {
    "importing": ("import a_missing_module", "No module named 'a_missing_module'"),
    "exiting": ("raise SystemExit('no licence')", "no licence"),
    "misspelt": (
        "@hookimpl\ndef read_modle(container): ...",
        "no hook named read_modle; did you mean read_model",
    ),
    "argument": ("@hookimpl\ndef read_model(file): ...", "'file'"),
    "unmarked": ("def read_model(container): ...", "@hookimpl"),
    "sniffing": ("@hookimpl\ndef read_model(container): yield 1 / 0", "read_model raised ZeroDivisionError"),
    "opening": ("@hookimpl\ndef open_container(source): return [][0]", "open_container raised IndexError"),
    "answering": ("@hookimpl\ndef read_model(container): return ['mine']", "expected a list of Reading"),
    "refusing": (
        "import framework\n@hookimpl\ndef architectures(): raise framework.UnsupportedError('no GPU')",
        "no GPU",
    ),
    "old": (OLD_TWIN, "built for framework ABI 0"),
}


def test_broken_plugins_are_listed_with_their_reasons_and_stop_nothing(site, tiny_folder):
    for name, (source, _) in BROKEN.items():
        site.install(name, source, OLD_EXTENSION)
    listing = run_cli("plugins", env=site.variables).stdout
    lines = {line.split()[0]: line for line in listing.splitlines() if line}
    for name, (_, reason) in BROKEN.items():
        assert "unavailable" in lines[name]
        assert reason in lines[name]
    assert "unavailable" not in lines["llama"]
    assert run_cli("run", tiny_folder, "-p", "Hi", "-n", 2, env=site.variables).returncode == 0
    forced = run_cli("run", tiny_folder, "-p", "Hi", "--plugin", "old", env=site.variables)
    assert "built for framework ABI 0" in forced.stderr


def test_one_plugins_verdict_does_not_overrule_anothers_reading(tiny_folder):
    class Grumpy:
        @plugin.hookimpl
        def read_model(self):
            raise framework.FormatError("not for me")

    registry = framework.Registry()
    registry.register(Grumpy(), "grumpy")
    with pytest.raises(framework.FormatError, match="not for me"):
        framework.sniff(tiny_folder, registry=registry)
    registry.register(framework_llama, "llama")
    assert framework.sniff(tiny_folder, registry=registry).plugin == "llama"


def inspected(site, folder, *options):
    info = json.loads(run_cli("inspect", folder, "--json", *options, env=site.variables).stdout)
    return info["plugin"], info["architecture"]


@pytest.mark.parametrize(("name", "listed"), [("twin", "twin"), ("llama", "llama@theirs")])
def test_an_installed_plugin_goes_before_a_bundled_one(site, tiny_folder, name, listed):
    site.install(name, WORKING_TWIN, distribution="theirs")
    assert inspected(site, tiny_folder) == (listed, "twin")
    assert inspected(site, tiny_folder, "--plugin", "llama") == ("llama", "llama")


def test_a_plugin_that_we_bundled_later_leaves_the_user_their_name_and_package(site, tiny_folder):
    site.install("gemma", WORKING_TWIN, distribution="framework_gemma")
    assert inspected(site, tiny_folder, "--plugin", "gemma") == ("gemma", "twin")
    assert "gemma@ggml-framework" in run_cli("plugins", env=site.variables).stdout
    registry = registry_with(framework_llama.describe, name="gemma")
    assert framework.sniff(tiny_folder, registry=registry).plugin == "gemma"
    assert "gemma3" in registry.architectures()


def test_every_bundled_plugin_is_installed_under_a_package_name_of_our_own():
    first = {"falcon", "gpt2", "gptj", "llama", "mpt", "neox", "qwen", "rwkv", "starcoder"}
    folders = {path.parent.name for path in Path(__file__).parents[2].glob("plugins/*/CMakeLists.txt")}
    entries = importlib.metadata.distribution("ggml-framework").entry_points.select(group="framework.plugins")
    expected = {name: f"framework_{name}" if name in first else f"ggml_framework_{name}" for name in folders}
    assert {entry.name: entry.module for entry in entries} == expected


def test_rivals_are_named_and_the_user_chooses(site, tiny_folder):
    for name in "one", "two":
        site.install(name, WORKING_TWIN)
    refusal = run_cli("inspect", tiny_folder, env=site.variables).stderr
    assert "one and two" in refusal
    assert "--plugin" in refusal
    assert inspected(site, tiny_folder, "--plugin", "two") == ("two", "twin")


def registry_with(describe, only=None, name="mine"):
    mine = attrs.evolve(framework_llama.LLAMA, name="mine", describe=describe)
    hooks = dict(zip(("architectures", "read_model"), plugin.standard_hooks(mine), strict=True))
    registry = framework.Registry.installed(only)
    registry.register(type("Mine", (), hooks), name)
    return registry


def test_a_bundled_plugins_refusal_does_not_stop_the_users_own(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", {"hidden_activation": "relu"})
    with pytest.raises(framework.UnsupportedError, match="relu"):
        framework.sniff(path)
    registry = registry_with(lambda file: plugin.decoder_blueprint(file, settings={"activation": 4}))
    info = framework.sniff(path, registry=registry)
    assert info.plugin == "mine"
    assert "relu" in info.dropped[0].reason


def test_a_bug_is_the_plugins_failure_and_keeps_its_traceback(tiny_folder):
    def misspelt(checkpoint):
        return checkpoint.setings

    with pytest.raises(framework.PluginError, match=r"the plugin mine failed .*setings.*line \d+") as caught:
        framework.load(tiny_folder, registry=registry_with(misspelt, only=[]))
    assert "no plugin implements" not in str(caught.value)
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "misspelt"


@pytest.mark.parametrize("fault", ["importing", "sniffing"])
def test_a_broken_plugin_is_the_headline_for_its_own_files(site, tmp_path, fault):
    site.install("novel", BROKEN[fault][0])
    path = write_gguf(tmp_path / "model.gguf", architecture="novel")
    assert "the plugin novel failed" in run_cli("inspect", path, env=site.variables).stderr.splitlines()[0]


def test_a_file_without_a_plugin_names_its_architecture_and_the_way_to_add_it(tmp_path):
    with pytest.raises(framework.UnsupportedError, match=r"'novel'.*framework plugins new"):
        framework.load(write_gguf(tmp_path / "model.gguf", architecture="novel"))


def test_a_registry_with_only_some_plugins(tiny_folder):
    registry = framework.Registry.installed(only=["gpt2"])
    assert list(registry.architectures()) == ["gpt2"]
    with pytest.raises(framework.UnsupportedError, match="'llama'"):
        framework.load(tiny_folder, registry=registry)
    registry.register(framework_llama, "mine")
    assert framework.sniff(tiny_folder, registry=registry).plugin == "mine"
    assert framework.sniff(tiny_folder).plugin == "llama"
    with pytest.raises(framework.PluginError, match="already"):
        registry.register(framework_llama, "again")
    with pytest.raises(framework.OptionError, match="did you mean llama"):
        framework.Registry.installed(only=["lama"])


@pytest.mark.parametrize(
    ("name", "reason"),
    [("Phi 3", "lower-case"), ("../up", "lower-case"), ("", "lower-case")],
)
def test_a_new_project_needs_a_usable_name(tmp_path, name, reason):
    assert reason in run_cli("plugins", "new", name, cwd=tmp_path).stderr
    assert not any(tmp_path.iterdir())


def test_a_new_project_may_replace_a_bundled_plugin_but_not_another(site, tmp_path):
    assert run_cli("plugins", "new", "llama", cwd=tmp_path).returncode == 0
    assert [path.name for path in (tmp_path / "llama/src").iterdir()] == ["framework_llama_plugin"]
    site.install("twin", WORKING_TWIN)
    assert "already uses" in run_cli("plugins", "new", "twin", cwd=tmp_path, env=site.variables).stderr


def test_a_new_project_overwrites_nothing(tmp_path):
    (tmp_path / "model.cpp").write_text("mine")
    assert "not an empty folder" in run_cli("plugins", "new", "novel", tmp_path).stderr
    assert (tmp_path / "model.cpp").read_text() == "mine"
