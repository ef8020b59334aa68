"""Each tensor's type in a recipe, against what llama.cpp's quantiser chooses."""

import ctypes
import json

import gguf
import numpy as np
import pytest
from support.corpus import CORPUS

from framework.formats import gguf_writer
from framework.formats.container import Source
from framework.formats.gguf import Gguf
from framework.formats.metadata import Metadata
from framework.formats.quantisation import RECIPES, is_matrix, quantised
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType

llama_cpp = pytest.importorskip("llama_cpp", reason="llama-cpp-python is not installed")

MODERN = CORPUS.parent / "modern"
NAMES = [name for name in RECIPES if f"{name}_m" not in RECIPES and name not in ("f32", "f16", "bf16")]


def assert_same_mix(path, recipe, out, alike=lambda kind: kind):
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.nthread = gguf.LlamaFileType[f"MOSTLY_{recipe.upper()}"], 1
    options.allow_requantize = True
    assert llama_cpp.llama_model_quantize(bytes(path), bytes(out), ctypes.byref(options)) == 0
    source, theirs = Gguf(Source((path,))), Gguf(Source((out,))).tensors
    settings = Metadata(source.values).under(source.stated_architecture)
    matrices = {name for name, each in source.tensors.items() if is_matrix(name, each)}
    ours = quantised(source.tensors, recipe, matrices, settings.integer("block_count"), settings)
    assert {name: alike(each.type) for name, each in ours.items()} == {
        name: alike(each.type) for name, each in theirs.items()
    }


def write_llama(path, n_layer, n_head_kv, n_expert):
    """Rows of 256 values, which every type can hold, but only a few of them."""
    settings = {
        "block_count": n_layer,
        "context_length": 64,
        "embedding_length": 256,
        "feed_forward_length": 256,
    }
    settings |= {
        "attention.head_count": 8,
        "attention.head_count_kv": n_head_kv,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    settings |= {"expert_count": n_expert, "expert_used_count": min(n_expert, 2)}
    shapes = {f"attn_{each}": (2, 256) for each in ("q", "k", "v", "output")} | {"attn_norm": (256,)}
    for each in "gate", "up", "down":
        shapes |= (
            {f"ffn_{each}_exps": (n_expert, 2, 256), "ffn_gate_inp": (n_expert, 256)}
            if n_expert
            else {f"ffn_{each}": (2, 256)}
        )
    shapes = {f"blk.{block}.{name}": shape for block in range(n_layer) for name, shape in shapes.items()}
    tensors = {
        f"{name}.weight": Tensor.of_floats(np.zeros(shape))
        for name, shape in (shapes | {"token_embd": (2, 256)}).items()
    }
    values = {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in settings.items()}
    path.write_bytes(
        gguf_writer.header(values, tensors) + bytes(sum(each.nbytes for each in tensors.values()))
    )
    return path


@pytest.mark.parametrize("recipe", NAMES)
@pytest.mark.parametrize(
    "sizes", [(33, 8, 0), (17, 4, 0), (17, 2, 0), (80, 1, 0), (17, 2, 8), (17, 1, 4)], ids=str
)
def test_grouped_queries_and_experts(tmp_path, recipe, sizes):
    assert_same_mix(write_llama(tmp_path / "in.gguf", *sizes), recipe, tmp_path / "out.gguf")


@pytest.mark.skipif(not MODERN.is_dir(), reason=f"the models are not at {MODERN}")
@pytest.mark.parametrize("recipe", ["q4_k_m", "q3_k_m", "q8_0"])
def test_todays_architectures(tmp_path, recipe):
    # Where rows are too short for Q3_K, we take the better type of the same size.
    def alike(kind):
        return TensorType.Q4_0 if kind == TensorType.IQ4_NL else kind

    for case in json.loads((MODERN / "models.json").read_text()):
        assert_same_mix(MODERN / case["file"], recipe, tmp_path / "out.gguf", alike)
