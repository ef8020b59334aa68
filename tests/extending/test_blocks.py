"""C++ blocks, called as no bundled plugin calls them."""

import ctypes
import importlib.util
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

import framework
from framework.native.bindings import native
from framework.native.library import runtime_folder
from framework.runtime.start import kernel_sets

SOURCE = """
#include <framework/blocks.h>
using namespace framework;

extern "C" const char capsule_name[] = "framework.forward";

Tensor forward(Graph graph) asm("forward");
Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const Tensor x = embed(model / "token_embd", graph.tokens());
  if (!linear_each(std::vector<Linear>{}).empty()) throw Error("results came from no layers");
  const auto spoilt = [&](int fault) -> Tensor {
    switch (fault) {
      case 1: return {};
      case 2: return graph.tokens();
      case 3: return slice(x, 0, 32);
      case 4: return x.apply(ggml_concat, x, 1);
      default: return x.apply(ggml_reshape_3d, x.width() / 2, 1, 2 * x->ne[1]);
    }
  };
  std::vector<Linear> each;
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const int n = i % graph.integer("n_inputs"), fault = graph.integer("faults", i);
    const Tensor input = fault ? spoilt(fault) : i == n ? x * (n + 1.f) : each[n].x;
    each.push_back({model / "blk" / i, input, i % 2 ? Activation::kRelu : Activation::kNone});
  }
  const std::vector<Tensor> results = linear_each(each);
  Tensor sum = results[0];
  for (size_t i = 1; i < results.size(); ++i) sum = sum + results[i];
  return logits(model, sum);
}
"""
KINDS = ("F32", "Q8_0", "Q4_0", "F16", "Q5_1")
WIDTH, IDS = 64, [3, 1, 4, 1, 5, 9, 2]


@pytest.fixture(scope="module")
def forward(tmp_path_factory):
    path, runtime = tmp_path_factory.mktemp("blocks") / "model.so", runtime_folder()
    ggml = Path(importlib.util.find_spec("libggml").origin).parent
    command = [
        "c++",
        "-std=c++20",
        "-shared",
        "-fPIC",
        f"-I{runtime}/include",
        f"-I{ggml}/include",
        "-o",
        path,
    ]
    libraries = [runtime / "lib/libframework_runtime.so", *ggml.glob("lib*/libggml-base.so")]
    subprocess.run(
        [*command, "-Wl,--no-as-needed", *libraries, "-x", "c++", "-"], input=SOURCE.encode(), check=True
    )
    library = ctypes.CDLL(str(path))
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))
    return capsule(library.forward, library.capsule_name, None)


def run(forward, kernels, faults, n_inputs=2, n_stored=None):
    """The logits, and the weights as the engine read them."""
    rng, stored = np.random.default_rng(0), {}
    for i, name in enumerate(["token_embd", *(f"blk.{i}" for i in range(n_stored or len(faults)))]):
        kind = gguf.GGMLQuantizationType[KINDS[i % len(KINDS)]]
        stored[f"{name}.weight"] = kind, gguf.quantize(rng.normal(size=(WIDTH, WIDTH)).astype("f4"), kind)
    settings = {"n_layer": [len(faults)], "n_inputs": [n_inputs], "faults": faults}
    declared = [(name, kind, (WIDTH, WIDTH), "CPU") for name, (kind, _) in stored.items()]
    engine = native.Engine(forward, settings, declared, kernels, 1, 2)
    engine.allocate(False)
    for name, (_, rows) in stored.items():
        engine.write(name, 0, rows.view(np.uint8))
    logits = np.empty((len(IDS), WIDTH), np.float32)
    assert engine.step([(engine.create(), IDS, len(IDS))], logits, [], logits[:0], None)
    return logits, [gguf.dequantize(rows, kind) for kind, rows in stored.values()]


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("n_inputs", [1, 2, 9, 10, 12])  # a ggml node has at most 10
def test_each_layer_gets_its_own_input_and_activation(forward, kernels, n_inputs):
    logits, (table, *layers) = run(forward, kernels, [0] * 12, n_inputs)
    results = [table[IDS] * (i % n_inputs + 1) @ layer.T for i, layer in enumerate(layers)]
    expected = (sum(results[::2]) + sum(np.maximum(each, 0) for each in results[1::2])) @ table.T
    assert np.linalg.norm(logits - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("kernels", [kernel_sets()[0], "ggml"])
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    ("fault", "message"),
    [(1, "empty Tensor"), (2, "not i32"), (3, "has 32 channels"), (4, "as many rows"), (5, "takes F32")],
)
def test_layers_refuse_inputs_that_do_not_fit(forward, kernels, place, fault, message):
    with pytest.raises(framework.Error, match=message):
        run(forward, kernels, [fault * (i == place) for i in range(2)])


def test_a_missing_layer_is_named(forward):
    with pytest.raises(framework.Error, match=r"blk\.1\.weight"):
        run(forward, kernel_sets()[0], [0, 0], n_stored=1)
