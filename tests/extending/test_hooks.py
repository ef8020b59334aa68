"""Each hook, used as someone outside would: through public names only."""

import json
import re
import struct

import numpy as np
import pytest
from framework_llama import LLAMA
from support.cli import run_cli
from support.ggufs import SETTINGS, random_tensors, write_gguf

import framework
from framework import plugin
from framework.plugin import hooks

LETTERS = b" abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVW"


class Crate(plugin.Container):
    """CRAT, the length of a JSON header, the header, and F32 tensors."""

    name = "crate"

    def read(self):
        file = self.source.open()
        (size,) = struct.unpack("<I", file.read(4, 4))
        header = json.loads(file.read(8, size))
        tensors = {
            name: plugin.Tensor.in_file(file, 8 + size + offset, plugin.TensorType.F32, shape, name)
            for name, (offset, shape) in header["tensors"].items()
        }
        vocabulary = plugin.Vocabulary(model="letters", tokens=[bytes([each]) for each in LETTERS])
        return plugin.Checkpoint(header["values"], tensors, lambda _: vocabulary)


class Letters(framework.Tokenizer):
    def encode_ordinary(self, text):
        return [max(LETTERS.find(each), 0) for each in text.encode()]

    def token_bytes(self, token_id):
        return self.vocabulary.tokens[token_id]


class Everything:
    @plugin.hookimpl
    def formats(self):
        return {"crate": "JSON and floats"}

    @plugin.hookimpl
    def open_container(self, source):
        return Crate(source) if source.head().startswith(b"CRAT") else None

    @plugin.hookimpl
    def read_model(self, container):
        if isinstance(container, Crate):
            yield plugin.Reading(LLAMA, "crate", container.read)

    @plugin.hookimpl
    def build_tokenizer(self, vocabulary):
        return Letters(vocabulary) if vocabulary.model == "letters" else None

    @plugin.hookimpl
    def samplers(self):
        def only_z(logits, history):
            return np.where(np.arange(len(logits)) == LETTERS.index(b"z"), logits, -np.inf)

        return {"only_z": lambda options: only_z}

    @plugin.hookimpl
    def chat_templates(self):
        return {"terse": "Q {{ messages[-1].content }} A"}


@pytest.fixture
def registry():
    registry = framework.Registry()
    registry.register(Everything(), "everything")
    return registry


@pytest.fixture
def crate(tmp_path):
    values = {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in SETTINGS.items()}
    data, places = b"", {}
    for name, tensor in random_tensors().items():
        places[name] = len(data), tensor.shape[::-1]
        data += tensor.tobytes()
    header = json.dumps({"values": values, "tensors": places}).encode()
    (tmp_path / "model.crate").write_bytes(b"CRAT" + struct.pack("<I", len(header)) + header + data)
    return tmp_path / "model.crate"


@pytest.fixture
def model(crate, registry):
    with framework.load(crate, registry=registry) as model:
        yield model


def test_a_container_with_its_own_magic_number(model, crate, registry, tmp_path):
    assert (model.info.container, model.info.plugin) == ("crate", "everything")
    assert {"crate", "gguf", "ggjt"} <= registry.formats().keys()
    with framework.load(write_gguf(tmp_path / "same.gguf")) as same:
        np.testing.assert_array_equal(model.logits([1, 2, 3]), same.logits([1, 2, 3]))
    with pytest.raises(framework.FormatError, match="not a model"):
        framework.sniff(crate)


def test_a_tokenizer(model):
    assert model.tokenize("a cab") == [1, 0, 3, 1, 2]
    assert model.detokenize([1, 0, 3, 1, 2]) == "a cab"


def test_a_sampler(model):
    assert model.generate("abc", max_tokens=3, samplers=["only_z"]).text == "zzz"


def test_a_chat_template(model):
    reply = model.chat([{"role": "user", "content": "hi"}], template="terse", max_tokens=4, temperature=0)
    assert reply.tokens == model.generate("Q hi A", max_tokens=4, temperature=0).tokens


def test_a_command(site):
    site.install(
        "greeter",
        "import click\n"
        "@hookimpl\n"
        "def commands(): return [click.Command('greet', callback=lambda: click.echo('hello'))]",
    )
    assert run_cli("greet", env=site.variables).stdout == "hello\n"


def test_a_naming_can_offset_weights():
    naming = plugin.Naming({"norm": "output_norm"}, weight_offsets={"output_norm": 1})
    small = plugin.Tensor.of_floats(np.array([2**-14, -1])).converted(plugin.TensorType.F16)
    renamed = naming.apply({"norm.weight": small, "norm.bias": small}, plugin.Metadata({}))
    assert renamed["output_norm.weight"].floats().tolist() == [[1 + 2**-14, 0]]
    assert renamed["output_norm.bias"].floats().tolist() == [[2**-14, -1]]


def test_every_hook_is_documented(request):
    reference = (request.config.rootpath / "docs/plugin-reference.md").read_text()
    specified = {name for name, each in vars(hooks).items() if hasattr(each, "framework_spec")}
    assert set(re.findall(r"^\| `(\w+)\(", reference.split("\n## ")[1], re.MULTILINE)) == specified
