"""Models by name on the command line, and the flags that people bring from other tools."""

import json

import gguf
import numpy as np
import pytest
from support.ggufs import write_gguf
from support.stores import add_to_ollama

import framework


def test_pull_list_run_and_remove(cli, hub, home, tiny_gguf):
    assert cli("models")[:2] == (0, "")
    hub.publish("o/r", {"m-Q8_0.gguf": tiny_gguf})
    add_to_ollama(home, "small/135m", tiny_gguf, params={"seed": 5})
    status, path, _ = cli("pull", "hf.co/o/r")
    assert status == 0 and path.endswith("m-Q8_0.gguf\n")
    assert [line.split()[:2] for line in cli("list")[1].splitlines()[1:]] == [
        ["o/r:Q8_0", "hub"],
        ["small:135m", "ollama"],
    ]
    flags = "-p", "a", "-n", 4, "-t", 1
    expected = cli("run", tiny_gguf, *flags, "-s", 5)[1]
    assert cli("run", "small:135m", *flags)[1] == expected
    assert cli("run", *flags, "-s", 5, "-hf", "o/r")[1] == expected
    assert cli("run", "--hf-repo=o/r:F16", "-hff", "m-Q8_0.gguf", *flags, "-s", 5)[1] == expected
    assert "ollama pull" in cli("pull", "llama3:8b")[2]
    assert [cli("rm", name)[0] for name in ("small:135m", "o/r:Q8_0", "o/r:Q8_0")] == [1, 0, 1]
    assert [each["name"] for each in json.loads(cli("models", "--json")[1])] == ["small:135m"]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--jinja -fa on -np 4 -no-cnv", {}),
        ("-fa --flash-attn=off", {}),
        ("-fa 1 -fa false", {}),
        ("-ngl 99", {}),
        ("-ot f{1,2}=CPU,up=cpu -ot up=CUDA0", {"tensor_devices": {"f{1,2}": "CPU", "up": "cpu"}}),
        ("-ngl all -dev none", {"device": "cpu"}),
        ("-ctk q8_0", {"cache_type": "q8_0"}),
        ("-ctk f32 --cache_type_v F32", {"cache_type": "f32"}),
        ("--override-kv llama.context_length=int:99", {"overrides": {"llama.context_length": 99}}),
        ("--rope-freq-base 5e3 -c64", {"overrides": {"rope.freq_base": 5e3}, "context_length": 64}),
    ],
)
def test_flags_of_llama_cpp(cli, tiny_folder, monkeypatch, theirs, ours):
    calls, load = [], framework.load
    monkeypatch.setattr(framework, "load", lambda path, **given: calls.append(given) or load(path, **given))
    status, _, said = cli("run", *theirs.split(), tiny_folder, "-p", "-hf", "-n", 1, "-t", 1, "-s", -1)
    assert status == 0, said
    assert calls[0] | {"progress": None} == ours | {"progress": None, "threads": 1}
    assert ("there is no GPU" in said) == (theirs == "-ngl 99")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-hx", "No such option '-hx'"),
        ("-ctx 512", "No such option '-ctx'"),
        ("-hf", "-hf needs a value"),
        ("-ctk q8_0 -ctv f16", "one type"),
        ("--alias a", "framework serve"),
        ("-cnv", "framework chat"),
        ("--mmproj x", "images are not implemented"),
    ],
)
def test_other_flags_are_refused_by_name(cli, flags, message):
    status, out, said = cli("run", "model", "-p", "a", *flags.split())
    assert (status, out) == (2, "") and message in said.replace("option: -hx", "option '-hx'")


def test_one_message_with_a_document(cli, scripted, monkeypatch):
    asked, stream_chat = [], framework.Model.stream_chat
    monkeypatch.setattr(
        framework.Model,
        "stream_chat",
        lambda self, *a, **k: asked.append((*a, k)) or stream_chat(self, *a, **k),
    )
    flags = "chat", scripted, "-t", 1, "--temp", 0
    assert cli(*flags, "-p", "Sum up", stdin=b"/exit\n\nline 2\n")[:2] == (0, "XYZ\n")
    assert cli(*flags, "--reasoning", "off", "-p", "/help")[0] == 0
    assert [messages for messages, _ in asked] == [
        [{"role": "user", "content": text}] for text in ("/exit\n\nline 2\n\nSum up", "/help")
    ]
    assert asked[1][1]["reasoning"] is False
    assert cli(*flags, "-p", "")[0] == cli(*flags, "-p", "a", "-no-cnv")[0] == 2


def test_run_says_when_a_chat_model_ends_at_once(cli, scripted):
    flags = "run", scripted, "-t", 1, "--temp", 0, "--override", "tokenizer.chat_template={{ messages }}"
    assert "framework chat MODEL -p" in cli(*flags, "-p", "e")[2]
    assert "at once" not in cli(*flags, "-p", "a")[2]


def test_inspect_shows_what_no_plugin_runs(cli, tmp_path, tiny_folder):
    path = write_gguf(tmp_path / "new.gguf", architecture="unheard_of")
    status, out, said = cli("inspect", path, "--metadata")
    assert status == 0 and "no plugin implements" in said
    assert "unheard_of (no plugin runs it)" in out and "1, of width 64" in out and "head_count = 2" in out
    facts = json.loads(cli("inspect", path, "--json")[1])
    assert facts["n_parameters"] == sum(each.n_elements for each in gguf.GGUFReader(path).tensors)

    config = json.loads((tiny_folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "unheard_of"}))
    (tmp_path / "model.safetensors").symlink_to(tiny_folder / "model.safetensors")
    facts = json.loads(cli("inspect", tmp_path, "--json")[1])
    assert (facts["plugin"], facts["n_parameters"]) == (None, framework.sniff(tiny_folder).n_parameters)

    # A tensor type that ggml has withdrawn.
    data = write_gguf(path, tensors={"odd": np.ones(32, np.float32)}).read_bytes()
    at = data.index(b"odd") + 3 + 4 + 8
    path.write_bytes(data[:at] + bytes([31]) + data[at + 1 :])
    status, out, said = cli("inspect", path)
    assert status == 0 and "64 tokens" in out and "Q4_0_4_4" in said

    path.write_bytes(data[:-200])
    assert cli("inspect", path)[:2] == (1, "")
    status, out, _ = cli("inspect", write_gguf(path, tensors={"output_norm.weight": None}))
    assert status == 1 and "llama" in out


def test_a_hub_name_is_not_taken_for_a_folder(cli, hub, tiny_gguf, tmp_path, monkeypatch):
    hub.publish("o/r", {"m-Q8_0.gguf": tiny_gguf})
    (tmp_path / "o").mkdir()
    monkeypatch.chdir(tmp_path)
    assert [cli(*words)[0] for words in (["inspect", "-hf", "o/r"], ["pull", "o/r"], ["rm", "o/r"])] == [
        0
    ] * 3


def test_a_wrong_count_of_layers_is_refused_without_a_gpu_too(cli, tiny_folder):
    status, _, said = cli("run", tiny_folder, "-p", "a", "-ngl", -5)
    assert status == 1 and "gpu_layers must be" in said
