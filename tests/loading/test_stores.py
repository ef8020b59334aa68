"""Models in the stores of Ollama, LM Studio and llama.cpp."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.ggufs import write_gguf
from support.stores import add_to_ollama

import framework
from framework.chat import render
from framework.loading.stores.removing import remove

HI = [{"role": "user", "content": "Hi"}]
BY_EXCHANGE = "{{ if .System }}[S]{{ .System }}{{ end }}[U]{{ .Prompt }}[A]{{ .Response }}[E]"
BY_MESSAGE = """
{{- /* a comment, with }} in it */ -}}
{{- $asked := -1 }}{{ range $i, $m := .Messages }}{{ if eq $m.Role "user" }}{{ $asked = $i }}{{ end }}{{ end }}
{{- with .System }}[S]{{ . }}{{ end }}
{{- range .Tools }}[T]{{ .Function.Name }}({{ range $name, $_ := .Function.Parameters.Properties }}{{ $name }};{{ end }}){{ end }}
{{- range $i, $_ := .Messages }}
  {{- $last := eq (len (slice $.Messages $i)) 1 }}
  {{- if eq .Role "system" }}{{ continue }}
  {{- else if eq .Role "user" "tool" }}[{{ slice .Role 0 1 }}]{{ .Content | printf "%s." }}
    {{- if and (eq $i $asked) (not $.Think) }}{{ " {{quick}}" }}{{ end }}
  {{- else }}[A]{{ .Content }}
    {{- range .ToolCalls }}<call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</call>{{ end }}
    {{- if not $last }}[E]{{ end }}
  {{- end }}
  {{- if and $last (ne .Role "assistant") }}[A]{{ end }}
{{- end }}"""  # noqa: E501
TOOL = {"name": "add", "parameters": {"type": "object", "properties": {"b": {}, "a": {}}}}


def turns(*texts):
    roles = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": roles[text[0]], "content": text[2:]} for text in texts]


def put(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_gguf(path, {"context_length": number})


def test_every_listed_name_loads_without_the_network(hub, home, tmp_path, tiny_folder):
    for number, name in enumerate(["small/135m", "small/latest", "me/mine/v1", "hf.co/o/r/Q8_0"], 10):
        add_to_ollama(home, name, put(tmp_path / "m", number))
    add_to_ollama(home, "damaged/latest", tmp_path / "m").write_text('{"layers": [3]}')
    put(home / ".lmstudio/models/o/r/r-Q4_K_M.gguf", 20)
    put(home / ".lmstudio/models/o/r/mmproj-F16.gguf", 0)
    put(home / ".lmstudio/models/o/half/m-00001-of-00002.gguf", 0)
    shutil.copytree(tiny_folder, home / ".lmstudio/models/o/checkpoint")
    old = put(home / ".cache/llama.cpp/o_r_sub_r-Q4_K_M.gguf", 30).parent
    (old / "manifest=o=r=latest.json").write_text(
        json.dumps({"ggufFile": {"rfilename": "sub/r-Q4_K_M.gguf"}})
    )
    put(old / "by-url.gguf", 31)
    expected = {
        "hf.co/o/r:Q8_0": 13,
        "small:135m": 10,
        "small:latest": 11,
        "me/mine:v1": 12,
        "o/checkpoint": framework.sniff(tiny_folder).context_length,
        "o/r:Q4_K_M": 20,
        "by-url": 31,
        "llama.cpp/o/r:Q4_K_M": 30,
    }
    assert [each.name for each in framework.list_models()] == [*expected]
    for name, number in (expected | {"small": 11, "SMALL:135M": 10, "o/r": 20}).items():
        assert framework.sniff(name).context_length == number
    with pytest.raises(framework.NotFoundError, match="did you mean small:135m"):
        framework.load("small:136m")
    for name in "small", "o/r:Q4_K_M", "hf.co/o/r:Q8_0":
        with pytest.raises(framework.OptionError, match="remove it with that program"):
            remove(name)
    assert hub.n_requests == 0 and len(framework.list_models()) == len(expected)


def test_stores_that_were_moved(home, tmp_path, monkeypatch):
    (home / ".lmstudio-home-pointer").write_text(f"{tmp_path}\n")
    (tmp_path / "settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "disk")}))
    put(tmp_path / "disk/o/studio/m.Q6_K.gguf", 10)
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))
    repository = put(tmp_path / f"cache/models--o--new/snapshots/{'a' * 40}/m-Q8_0.gguf", 11).parents[2]
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    found = {
        each.name: (each.store, framework.sniff(each.name).context_length) for each in framework.list_models()
    }
    assert found == {"o/studio:Q6_K": ("lm-studio", 10), "o/new:Q8_0": ("llama.cpp", 11)}


def test_a_path_goes_before_a_name(home, tmp_path, monkeypatch):
    add_to_ollama(home, "small/latest", put(tmp_path / "other", 10))
    monkeypatch.chdir(put(tmp_path / "small", 11).parent)
    assert framework.sniff("small").context_length == 11


@pytest.mark.parametrize(
    ("template", "messages", "options", "prompt"),
    [
        (BY_EXCHANGE, HI, {}, "[U]Hi[A]"),
        (BY_EXCHANGE, turns("s:Be", "u:1", "a:2", "u:3", "u:4"), {}, "[S]Be[U]1[A]2[E][U]3\n\n4[A]"),
        (BY_EXCHANGE, turns("u:1", "a:So"), {}, "[U]1[A]So"),
        ("Q: {{ .Prompt }}\nA: ", turns("u:{{ 1 }}", "a:2", "u:3"), {}, "Q: {{ 1 }}\nA: 2Q: 3\nA: "),
        (BY_MESSAGE, turns("s:Be", "u:1", "a:2", "u:3"), {}, "[S]Be[u]1.[A]2[E][u]3.[A]"),
        (BY_MESSAGE, turns("u:1", "a:2", "u:3"), {"reasoning": False}, "[u]1.[A]2[E][u]3. {{quick}}[A]"),
        (
            BY_MESSAGE,
            [
                *HI,
                {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}]},
                {"role": "tool", "content": "2"},
            ],
            {"tools": [TOOL]},
            '[T]add(a;b;)[u]Hi.[A]<call>{"name": "add", "arguments": {"a":1}}</call>[E][t]2.[A]',
        ),
    ],
    ids=range(7),
)
def test_ollamas_template_is_followed(home, tiny_gguf, template, messages, options, prompt):
    add_to_ollama(home, "m/latest", tiny_gguf, template=template)
    assert render(framework.load_tokenizer("m"), messages, **options).text == prompt


def test_reasoning_is_read_where_the_last_question_gets_a_switch(home, tiny_gguf):
    template = (
        BY_MESSAGE.replace("(not $.Think)", "$.Think")
        .replace("%s.", "%s")
        .replace("[A]{{ .Content }}", "[A]{{ with .Thinking }}<think>{{ . }}</think>{{ end }}{{ .Content }}")
    )
    add_to_ollama(home, "m/latest", tiny_gguf, template=template)
    form = render(framework.load_tokenizer("m"), HI, tools=[TOOL]).dialect.form
    assert (form.reasoning.opening, form.reasoning.closing) == ("<think>", "</think>")
    assert form.calls[0].closing == "}</call>"


def test_a_long_chat_fits_the_sandbox(home, tiny_gguf):
    add_to_ollama(home, "m/latest", tiny_gguf, template=BY_MESSAGE)
    text = "x" * 200
    messages = turns(*[f"u:{text}", f"a:{text}"] * 500, "u:?")
    assert (
        render(framework.load_tokenizer("m"), messages).text == f"[u]{text}.[A]{text}[E]" * 500 + "[u]?.[A]"
    )


def test_ollamas_layers_hold_in_a_model_and_its_conversion(home, tiny_gguf, tmp_path):
    parameters = {
        "temperature": 0.5,
        "stop": ["[E]"],
        "num_predict": 5,
        "seed": 7,
        "num_ctx": 48,
        "num_gpu": 1,
    }
    layers = {"system": "Be", "messages": turns("u:1", "a:2"), "params": parameters, "license": "Free"}
    add_to_ollama(home, "m/latest", tiny_gguf, template=BY_EXCHANGE, **layers)
    for location in framework.convert("m", tmp_path / "m.gguf"), "m":
        with framework.load(location, threads=1) as model:
            assert model.info.generation_defaults == {
                "temperature": 0.5,
                "max_tokens": 5,
                "stop": ["[E]"],
                "seed": 7,
            }
            assert model.generate("a").seed == 7
            assert render(model, HI).text == "[S]Be[U]1[A]2[E][U]Hi[A]"
            assert render(model, turns("s:Mine", "u:3")).text == "[S]Mine[U]1[A]2[E][U]3[A]"
            assert "system\nBe" in render(model, HI, template="chatml").text
    assert model.context_length == 48
    mine = {
        "overrides": {"general.sampling.temp": 0.25},
        "generation_defaults": {"seed": -1},
        "context_length": 50,
    }
    with framework.load("m", threads=1, **mine) as model:
        call = model.generation_options(max_tokens=-1)
        assert (model.context_length, call.temperature, call.seed, call.max_tokens) == (50, 0.25, None, None)


def test_ollamas_adapter_is_applied(home, tmp_path):
    import gguf

    base, rng = put(tmp_path / "base", 64), np.random.default_rng(0)
    writer = gguf.GGUFWriter(adapter := tmp_path / "adapter", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for name, shape in ("a", (4, 64)), ("b", (64, 4)):
        writer.add_tensor(f"blk.0.attn_v.weight.lora_{name}", rng.normal(size=shape).astype(np.float32))
    (
        writer.write_header_to_file(),
        writer.write_kv_data_to_file(),
        writer.write_tensors_to_file(),
        writer.close(),
    )
    add_to_ollama(home, "m/latest", base, adapter=adapter.read_bytes())

    def logits(location, **options):
        with framework.load(location, threads=1, **options) as model:
            return model.logits([1, 2, 3]).tolist()

    assert logits("m") == logits(base, lora=adapter) != logits(base)
    assert logits(framework.convert("m", tmp_path / "a")) == logits(
        framework.convert(base, tmp_path / "b", lora=adapter)
    )


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ({"tensor": "x"}, "type tensor"),
        ({"params": {"top_z": 1}}, "parameter top_z"),
        ({"params": "{"}, "params layer is damaged"),
        ({"params": {"num_ctx": "many"}}, "num_ctx"),
        ({"params": {"top_p": 7}}, "top_p"),
        ({"messages": [3]}, "first messages"),
        ({"template": "{{ toTypeScriptType . }}"}, "toTypeScriptType"),
        ({"template": "{{ if .System }}"}, "without an end"),
        ({"template": "{{ " + "(" * 5000 + " }}"}, "nesting"),
        ({"template": "{{ .Prompt }}", "config": {"renderer": "new"}}, "in its own code"),
    ],
    ids=range(10),
)
def test_what_cannot_be_honoured_is_refused(home, tiny_gguf, layers, cause):
    add_to_ollama(home, "m/latest", tiny_gguf, **layers)
    with pytest.raises(framework.Error, match=cause), framework.load("m", threads=1) as model:
        model.chat(HI, max_tokens=1)


def test_no_template_does_worse_than_raise(home, tiny_gguf):
    from framework.loading.stores.go_templates import as_jinja

    tokenizer, rng = framework.load_tokenizer(tiny_gguf), np.random.default_rng(0)
    pieces = [each + "}}" for each in BY_MESSAGE.split("}}")] + [*'()|"`$.', "{{", " eq ", ":=", "{%"]
    for _ in range(150):
        source = as_jinja("".join(rng.choice(pieces, rng.integers(1, 6))))
        try:
            assert isinstance(render(tokenizer, HI, template=source).text, str)
        except framework.OptionError as error:
            assert "template" in str(error)


def test_what_else_lies_in_a_store_is_passed_over(home):
    folder = put(home / ".lmstudio/models/o/r/m-UD-Q4_K_XL.gguf", 10).parent
    (folder / "._m-UD-Q4_K_XL.gguf").write_bytes(b"\0\5\x16\7")
    (folder / "loop.gguf").symlink_to("loop.gguf")
    os.mkfifo(folder / "pipe.gguf")
    (home / ".lmstudio-home-pointer").write_text("")
    assert [each.name for each in framework.list_models()] == ["o/r:UD-Q4_K_XL"]
    assert framework.sniff("o/r:Q4_K_XL").context_length == 10


def test_a_folder_stands_for_its_only_model_but_keeps_its_tokenizer(tmp_path, tiny_folder):
    put(tmp_path / "Q8_0/m.gguf", 10)
    assert framework.sniff(tmp_path).context_length == 10
    put(tmp_path / "m.gguf", 11)
    shutil.copy(tiny_folder / "tokenizer.json", tmp_path)
    assert framework.sniff(tmp_path).context_length == 11
    assert framework.load_tokenizer(tmp_path).encode("a b") == framework.load_tokenizer(tiny_folder).encode(
        "a b"
    )


def test_a_path_imports_no_store(tiny_gguf):
    code = "import framework, sys; framework.load(sys.argv[1], threads=1); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tiny_gguf], text=True).split()
    assert not {"huggingface_hub", "framework.loading.stores.listing"} & {*modules}
