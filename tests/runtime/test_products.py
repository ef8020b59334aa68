"""Matrix products against numpy, on weights that the gguf package decodes."""

from pathlib import Path

import gguf
import numpy as np
import pytest

from framework.formats.codecs import STORAGE_ONLY, to_floats
from framework.formats.types import TensorType
from framework.native.bindings import native
from framework.native.library import load_model_code
from framework.runtime.start import kernel_sets

# The quantised types, with the offsets of their F16 scales.
SCALES = {
    TensorType.Q1_0: [0],
    TensorType.Q2_0: [0],
    TensorType.Q4_0: [0],
    TensorType.Q4_1: [0, 2],
    TensorType.Q5_0: [0],
    TensorType.Q5_1: [0, 2],
    TensorType.Q8_0: [0],
    TensorType.Q2_K: [80, 82],
    TensorType.Q3_K: [108],
    TensorType.Q4_K: [0, 2],
    TensorType.Q5_K: [0, 2],
    TensorType.Q6_K: [208],
    TensorType.TQ1_0: [52],
    TensorType.TQ2_0: [64],
    TensorType.IQ1_S: [0],
    TensorType.IQ1_M: [],
    TensorType.IQ2_XXS: [0],
    TensorType.IQ2_XS: [0],
    TensorType.IQ2_S: [0],
    TensorType.IQ3_XXS: [0],
    TensorType.IQ3_S: [0],
    TensorType.IQ4_NL: [0],
    TensorType.IQ4_XS: [0],
    TensorType.MXFP4: [],
    TensorType.NVFP4: [],
}
FLOATS = [TensorType.F32, TensorType.F16, TensorType.BF16]
WEIGHT_TYPES = [kind for kind in TensorType if kind not in STORAGE_ONLY]
QUANTISED = [kind for kind in WEIGHT_TYPES if kind not in FLOATS]
OURS = kernel_sets()[:-1]


def decode(kind, rows):
    try:
        with np.errstate(all="ignore"):
            return gguf.quants.dequantize(rows, gguf.GGMLQuantizationType(kind.id))
    except (NotImplementedError, ValueError):  # newer than the package
        return to_floats(kind, rows)


def random_rows(kind, n_rows, width, rng):
    """Random bytes, drawn again until the block's scales are ordinary numbers."""
    if kind in FLOATS:
        values = rng.normal(size=(n_rows, width)).astype(np.float32)
        return gguf.quants.quantize(values, gguf.GGMLQuantizationType(kind.id)).view(np.uint8)
    count = n_rows * width // kind.block_values
    found = np.empty((0, kind.block_bytes), np.uint8)
    while len(found) < count:
        blocks = rng.integers(0, 256, (4096, kind.block_bytes), np.uint8)
        largest = np.abs(decode(kind, blocks)).max(axis=1)
        found = np.concatenate([found, blocks[(largest > 0.1) & (largest < 100)]])
    return found[:count].reshape(n_rows, -1)


def with_plain_scales(kind, blocks):
    for offset, scale in zip(
        SCALES[kind], [0.5, -0.3], strict=False
    ):  # a minimum must not cancel a whole row
        blocks[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    if kind == TensorType.IQ1_M:  # 0.5 is 0x3800, in the top nibbles of the last four halves
        blocks[:, 49::2] = blocks[:, 49::2] & 0x0F | [0x00, 0x00, 0x80, 0x30]
    elif not SCALES[kind]:
        blocks[:, : 1 if kind == TensorType.MXFP4 else 4] = 126
    return blocks


def as_floats(rows):
    return TensorType.F32, rows.astype(np.float32).view(np.uint8)


def run_head(kernels, tensors, ids, threads=2):
    """A LLaMA with no layers is output · rms_norm(token_embd[id]): one product and nothing else."""
    settings = {"n_layer": [0], "n_head": [1], "n_head_kv": [1], "epsilon": [0], "window": [0]}
    settings |= {"rope_frequencies": [], "rope_magnitude": [1]}
    kind, rows = tensors["token_embd.weight"]
    width = rows.shape[1] // kind.block_bytes * kind.block_values
    tensors = {"output_norm.weight": as_floats(np.ones((1, width))), **tensors}
    declared = [(name, kind.id, (width, len(rows)), "CPU") for name, (kind, rows) in tensors.items()]
    engine = native.Engine(load_model_code("framework_llama._llama"), settings, declared, kernels, 1, threads)
    engine.allocate(False)
    for name, (_, rows) in tensors.items():
        engine.write(name, 0, rows)
    results = np.empty((len(ids), engine.n_vocab()), np.float32)
    assert engine.step([(engine.create(), list(ids), len(ids))], results, [], results[:0], None)
    return results


def multiply(kernels, kind, rows, inputs, threads=2):
    tensors = {"token_embd.weight": as_floats(inputs), "output.weight": (kind, rows)}
    return run_head(kernels, tensors, range(len(inputs)), threads)


def normalised(inputs):
    return inputs / np.sqrt((inputs.astype(np.float64) ** 2).mean(axis=1, keepdims=True))


def assert_product(found, weights, inputs, tolerance):
    """The error is measured against the sizes of the operands, since a sum may cancel."""
    x = normalised(inputs)
    scale = np.linalg.norm(x, axis=1)[:, None] * np.linalg.norm(weights, axis=1)
    assert (np.abs(found - x @ weights.T.astype(np.float64)) <= tolerance * scale).all()


def exact_inputs(kernels, kind, n_tokens, width, rng):
    """Every 32 channels hold the largest input and smaller integers, so that rounding them loses nothing."""
    largest = largest_input(kernels, kind)
    inputs = rng.integers(-largest, largest + 1, (n_tokens, width)).astype(np.float64)
    if kernels == "avx2" and kind in (TensorType.IQ2_XXS, TensorType.IQ2_XS, TensorType.IQ2_S):
        inputs[:, ::2] //= 4  # eight neighbours that are all large get a coarser scale
    inputs[:, 5::32] = largest
    return inputs


def largest_input(kernels, kind):
    """On AMD's processors, the inputs of some types leave room in a byte to add a weight to them."""
    cpu = Path("/proc/cpuinfo")
    is_paired = kernels == "avx512" and cpu.exists() and "AuthenticAMD" in cpu.read_text()
    room = {TensorType.Q4_0: 7, TensorType.Q4_K: 7, TensorType.Q5_K: 15, TensorType.MXFP4: 12}
    return 127 - (room.get(kind, 0) if is_paired else 0)


@pytest.mark.parametrize("kernels", OURS)
@pytest.mark.parametrize("kind", QUANTISED, ids=str)
def test_quantised_products_are_exact(kernels, kind):
    rng = np.random.default_rng(kind.id)
    sizes = (1, 1, 1), (17, 3, 2), (5, 2, 3), (3, 19, 4), (33, 2, 7), (100, 5, 1), (47, 1, 203)
    for n_rows, n_blocks, n_tokens in sizes:
        rows = random_rows(kind, n_rows, n_blocks * kind.block_values, rng)
        inputs = exact_inputs(kernels, kind, n_tokens, n_blocks * kind.block_values, rng)
        assert_product(multiply(kernels, kind, rows, inputs), decode(kind, rows), inputs, 2e-6)


@pytest.mark.parametrize("kernels", OURS)
@pytest.mark.parametrize("kind", QUANTISED, ids=str)
def test_extreme_values_do_not_overflow(kernels, kind):
    blocks = np.repeat(np.arange(256, dtype=np.uint8)[:, None], kind.block_bytes, axis=1)
    rows = np.tile(with_plain_scales(kind, blocks), 3)
    inputs = np.repeat([[1.0], [-1.0]] * 3, 3 * kind.block_values, axis=1)
    for count in 1, len(inputs):
        assert_product(
            multiply(kernels, kind, rows, inputs[:count]), decode(kind, rows), inputs[:count], 2e-6
        )


@pytest.mark.parametrize("kernels", OURS)
@pytest.mark.parametrize("kind", QUANTISED, ids=str)
def test_inputs_with_the_signs_of_the_weights_do_not_overflow(kernels, kind):
    rng = np.random.default_rng(4)
    blocks = rng.choice(np.array([0x00, 0xFF, 0xFF, 0x80, 0x7F, 0x0F], np.uint8), (200, kind.block_bytes))
    rows = with_plain_scales(kind, blocks)
    weights = decode(kind, rows)
    inputs = np.where(weights < 0, -1.0, 1.0)
    assert_product(multiply(kernels, kind, rows, inputs), weights, inputs, 2e-6)


@pytest.mark.parametrize("kernels", OURS)
@pytest.mark.parametrize("kind", QUANTISED, ids=str)
def test_rounding_inputs_costs_about_what_it_does_in_ggml(kernels, kind):
    rng = np.random.default_rng(5)
    rows, plain = random_rows(kind, 64, 1024, rng), rng.standard_t(3, size=(64, 1024))
    allowed = 1.02 * (127 / largest_input(kernels, kind) if kind.block_values == 32 else 1)
    weights, outliers = decode(kind, rows), np.arange(1024) == rng.integers(0, 1024, (64, 1))
    for inputs in plain, plain + 100 * outliers, plain + 1e6 * outliers:
        truth = normalised(inputs) @ weights.T
        ours, theirs = (np.std(multiply(name, kind, rows, inputs) - truth) for name in (kernels, "ggml"))
        assert ours <= allowed * theirs


@pytest.mark.parametrize("kernels", OURS)
@pytest.mark.parametrize("kind", QUANTISED, ids=str)
def test_one_input_that_is_not_finite_reaches_every_result(kernels, kind):
    rng = np.random.default_rng(6)
    tensors = {"token_embd.weight": as_floats(rng.normal(size=(7, 768)))}
    tensors["output.weight"] = kind, random_rows(kind, 40, 768, rng)
    for channel, value, n_tokens in (0, np.nan, 1), (300, -np.nan, 7), (255, np.inf, 7), (767, -np.inf, 2):
        tensors["output_norm.weight"] = as_floats(np.where(np.arange(768) == channel, value, 1)[None])
        assert not np.isfinite(run_head(kernels, tensors, range(n_tokens))).any()


@pytest.mark.parametrize("kernels", OURS)
@pytest.mark.parametrize("kind", QUANTISED, ids=str)
def test_each_weight_is_decoded_alone(kernels, kind):
    """There are enough blocks to meet every point of the largest grid."""
    blocks = np.random.default_rng(3).integers(0, 256, (1024, kind.block_bytes), np.uint8)
    rows, inputs = with_plain_scales(kind, blocks), np.eye(kind.block_values)
    assert_product(multiply(kernels, kind, rows, inputs), decode(kind, rows), inputs, 2e-6)


@pytest.mark.parametrize("kernels", OURS)
@pytest.mark.parametrize("kind", FLOATS, ids=str)
def test_float_products_take_any_width(kernels, kind):
    rng = np.random.default_rng(0)
    for n_rows, width, n_tokens in (1, 1, 1), (5, 31, 3), (33, 33, 11), (70, 100, 23), (16, 257, 130):
        rows, inputs = random_rows(kind, n_rows, width, rng), rng.normal(size=(n_tokens, width))
        tolerance = 2**-8 if kind == TensorType.BF16 else 1e-6
        assert_product(multiply(kernels, kind, rows, inputs), decode(kind, rows), inputs, tolerance)


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("kind", WEIGHT_TYPES, ids=str)
def test_every_type_serves_as_output_and_as_tied_embedding(kernels, kind):
    rng = np.random.default_rng(1)
    rows = random_rows(kind, 40, 512, rng)
    weights, inputs = decode(kind, rows), rng.normal(size=(5, 512))
    # Rounding inputs to 8 bits moves a product by about 3e-4 of the operands' sizes.
    assert_product(multiply(kernels, kind, rows, inputs), weights, inputs, 3e-3)
    ids = [39, 0, 17]
    tied = run_head(kernels, {"token_embd.weight": (kind, rows)}, ids)
    assert np.allclose(
        tied, multiply(kernels, kind, rows, weights[ids]), rtol=0, atol=1e-5 * np.abs(tied).max()
    )


@pytest.mark.parametrize("kernels", OURS)
@pytest.mark.parametrize("kind", WEIGHT_TYPES, ids=str)
def test_a_result_depends_on_neither_batch_nor_threads(kernels, kind):
    rng = np.random.default_rng(2)
    rows, inputs = random_rows(kind, 200, 512, rng), rng.normal(size=(101, 512))
    together = multiply(kernels, kind, rows, inputs)
    assert np.array_equal(together, multiply(kernels, kind, rows, inputs, threads=32))
    for first, count in (0, 1), (53, 2), (20, 3), (7, 4), (96, 5):
        few = slice(first, first + count)
        assert np.array_equal(together[few], multiply(kernels, kind, rows, inputs[few], threads=1))


@pytest.mark.parametrize("kind", WEIGHT_TYPES, ids=str)
def test_block_sizes_are_those_of_ggml(kind):
    out = np.empty(kind.block_values, np.float32)
    native.dequantise(kind.id, kind.block_values, np.zeros(kind.block_bytes, np.uint8), out, 1)  # checks both
    assert np.isfinite(out).all()
