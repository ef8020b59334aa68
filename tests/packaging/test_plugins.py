"""Plugins built against the installed wheel, in isolation: the example with pip, and a new one with uv."""

import json
import re
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from support.models import random_ids
from tokenizers import Tokenizer

from framework.testing import random_checkpoint, reference_logits, relative_error, small_config

EXAMPLE = "examples/phi2-plugin"
LOGITS = """
import json, sys, framework
with framework.load(sys.argv[1], cache_type="f32") as model:
    print(json.dumps([model.info.architecture, model.logits(json.loads(sys.argv[2])).tolist()]))
"""
# The installed framework, with the outer environment's pytest, transformers and all that those need.
PYTEST = (
    "import framework, sys; sys.path.insert(0, sys.argv[1]); import pytest; sys.exit(pytest.main(['-q']))"
)


@pytest.fixture(scope="module")
def example(environment, checkout, tmp_path_factory):
    folder = shutil.copytree(checkout / EXAMPLE, tmp_path_factory.mktemp("example") / "phi2")
    environment.run("pip", "install", folder)
    return folder


@pytest.fixture(scope="module")
def phi(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phi")
    return folder, random_checkpoint(folder, small_config("phi", partial_rotary_factor=0.5))


def expect_transformers(environment, path, reference):
    ids = random_ids(40)
    architecture, logits = json.loads(environment.python(LOGITS, path, ids))
    assert architecture == "phi2"
    assert relative_error(np.array(logits), reference_logits(reference, ids)[-1]) < 1e-4


def expect_its_tests_to_pass(environment, project):
    report = environment.python(PYTEST, Path(torch.__file__).parents[1], cwd=project)
    assert re.search(r"^\d+ passed in", report, re.MULTILINE), report


def test_the_example_from_python(environment, example, phi):
    expect_transformers(environment, *phi)


@pytest.mark.parametrize("fused", [True, False])
def test_the_example_on_a_file_that_the_gguf_package_wrote(environment, example, phi, tmp_path, fused):
    reference, path = phi[1], tmp_path / "phi.gguf"
    writer = gguf.GGUFWriter(path, "phi2")
    writer.add_context_length(1024)
    writer.add_embedding_length(128)
    writer.add_feed_forward_length(160)
    writer.add_block_count(2)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_eps(1e-5)
    writer.add_rope_dimension_count(16)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.PHI2, 2)
    tensors = {
        names.get_name(key, (".weight", ".bias")): each for key, each in reference.state_dict().items()
    }
    for name in [name for name in tensors if fused and ".attn_q." in name]:
        parts = [tensors.pop(name.replace("_q.", f"_{part}.")) for part in "qkv"]
        tensors[name.replace("_q.", "_qkv.")] = torch.cat(parts)
    for name, values in tensors.items():
        writer.add_tensor(name, values.numpy())
    for finish in "write_header_to_file", "write_kv_data_to_file", "write_tensors_to_file", "close":
        getattr(writer, finish)()
    expect_transformers(environment, path, reference)


def test_the_example_from_the_command_line(environment, example, phi):
    folder, reference = phi
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode("Once upon a time").ids
    expected = reference.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)[
        0, len(prompt) :
    ]
    printed = environment.run("framework", "run", folder, "-p", "Once upon a time", "-n", 16, "--temp", 0)
    assert printed.removesuffix("\n") == tokenizer.decode(expected.tolist())
    assert re.search(
        r"^phi2 +phi2 +GGUF: phi2; Hugging Face: phi$", environment.run("framework", "plugins"), re.M
    )


def test_the_example_passes_its_own_tests(environment, example):
    expect_its_tests_to_pass(environment, example)


def test_a_new_project_builds_and_passes_its_tests(environment, tmp_path):
    environment.run("framework", "plugins", "new", "my-model2", cwd=tmp_path)
    environment.run(environment.uv, "pip", "install", tmp_path / "my-model2", activated=True)
    expect_its_tests_to_pass(environment, tmp_path / "my-model2")


def test_the_tutorials_code_is_the_example(checkout):
    tutorial = (checkout / "docs/plugin-tutorial.md").read_text()
    quoted = re.findall(r"^`([\w/.]+)`:\n\n```\w+\n(.*?)^```", tutorial, re.MULTILINE | re.DOTALL)
    assert len(quoted) == 5
    for name, code in quoted:
        assert code == (checkout / EXAMPLE / name).read_text(), name
