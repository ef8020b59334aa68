"""FP8, MXFP4 and NVFP4 weights, against torch's and transformers' decoding."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.corpus import relative_error
from support.families import DEEPSEEK3
from support.ggufs import random_tensors, write_gguf
from support.models import TINY_LLAMA, random_checkpoint, random_ids, reference_logits

import framework
from framework.formats.container import Source
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.small_floats import E4M3, E5M2, E8M0, levels
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.plugin import Metadata, Naming
from framework.testing import small_config

IDS = random_ids(24, n_vocab=50)
FOUR_BITS = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FP8 = torch.float8_e4m3fn


def logits(path, **options):
    with framework.load(path, threads=1, cache_type="f32", **options) as model:
        return model.logits(IDS)


@pytest.mark.parametrize(
    ("encoding", "dtype"), [(E4M3, FP8), (E5M2, torch.float8_e5m2), (E8M0, torch.float8_e8m0fnu)]
)
def test_every_byte(encoding, dtype):
    expected = torch.arange(256, dtype=torch.uint8).view(dtype).float().numpy()
    assert np.array_equal(levels(encoding), expected, equal_nan=True)


def by_blocks(weight, height, width, largest):
    """A scale for each block, and the same for each weight."""
    pooled = torch.nn.functional.max_pool2d(weight.abs()[None], (height, width), ceil_mode=True)[0] / largest
    return pooled, lambda scales: scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[
        : weight.shape[0], : weight.shape[1]
    ]


def eight_bits(suffix, block, reshape=lambda scales: scales, dtype=FP8):
    def encode(weight):
        scales, spread = by_blocks(
            weight, *(size or whole for size, whole in zip(block, weight.shape, strict=True)), 448
        )
        codes = (weight / spread(scales)).to(dtype)
        stored = {"weight": codes, suffix: reshape(scales), "input_scale": torch.tensor(0.1)}
        return stored, codes.float() * spread(scales)

    return encode


def power_of_two(weight, largest):
    scales, spread = by_blocks(weight, 1, 32, largest)
    return (scales.log2().ceil() + 127).to(torch.uint8), spread(scales.log2().ceil().exp2())


def mxfp8(weight):
    exponents, factors = power_of_two(weight, 448)
    codes = (weight / factors).to(FP8)
    return {"weight": codes, "weight_scale_inv": exponents}, codes.float() * factors


def nibbles(weight, factors):
    codes = ((weight / factors)[..., None] - FOUR_BITS).abs().argmin(-1)
    return (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8), FOUR_BITS[codes] * factors


def mxfp4(weight):
    exponents, factors = power_of_two(weight, 6)
    packed, rounded = nibbles(weight, factors)
    return {"weight_packed": packed, "weight_scale": exponents}, rounded


def nvfp4(names):
    def encode(weight):
        scales, spread = by_blocks(weight, 1, 16, 6)
        whole = scales.max() / 448
        scales = (scales / whole).to(FP8)
        packed, rounded = nibbles(weight, spread(scales.float()) * whole)
        factor = 1 / whole[None] if "global" in names[1] else whole
        return {names[0]: packed, "weight_scale": scales, names[1]: factor, names[2]: torch.ones(1)}, rounded

    return encode


def compressed(**weights):
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"g": {"weights": {"type": "float", **weights}}},
    }


SCHEMES = {
    "fp8 tensor": ({"quant_method": "fp8"}, eight_bits("weight_scale_inv", (0, 0), torch.squeeze)),
    "fp8 block": (
        {"quant_method": "fp8", "weight_block_size": [24, 48]},
        eight_bits("weight_scale_inv", (24, 48)),
    ),
    "e5m2": ({"quant_method": "fp8"}, eight_bits("weight_scale", (0, 0), dtype=torch.float8_e5m2)),
    "channel": (compressed(), eight_bits("weight_scale", (1, 0))),
    "flat channel": ({"quant_method": "fbgemm_fp8"}, eight_bits("weight_scale", (1, 0), torch.flatten)),
    "compressed block": (compressed(block_structure=[48, 48]), eight_bits("weight_scale", (48, 48))),
    "modelopt block": (
        {"quant_algo": "FP8"},
        eight_bits("weight_scale", (16, 32), lambda each: each[:, None, :, None]),
    ),
    "mxfp8": ({"quant_method": "mxfp8", "weight_block_size": [1, 32]}, mxfp8),
    "mxfp4": (compressed(), mxfp4),
    "modelopt nvfp4": (None, nvfp4(("weight", "weight_scale_2", "input_scale"))),
    "compressed nvfp4": (compressed(), nvfp4(("weight_packed", "weight_global_scale", "input_global_scale"))),
}


def write_checkpoint(folder, scheme, config=TINY_LLAMA):
    """Returns transformers' model of the rounded weights."""
    settings, encode = SCHEMES[scheme]
    reference, stored = random_checkpoint(folder, config), {}
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.endswith("proj.weight"):
            parts, reference.get_parameter(name).data = encode(weight)
            stored |= {name.removesuffix("weight") + key: each.contiguous() for key, each in parts.items()}
        else:
            stored[name] = weight
    save_file(stored, folder / "model.safetensors")
    state(folder, settings)
    return reference


def state(folder, settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_checkpoint_runs_as_its_rounded_weights(tmp_path, scheme):
    expected = reference_logits(write_checkpoint(tmp_path, scheme), IDS)[-1]
    # Four-bit blocks are multiplied by inputs of 8 bits.
    assert relative_error(logits(tmp_path), expected) < (0.04 if "fp4" in scheme else 0.003)
    assert relative_error(logits(tmp_path, quantize="f32"), expected) < 0.003
    converted = framework.convert(tmp_path, tmp_path / "out.gguf")
    assert np.array_equal(logits(converted), logits(tmp_path))
    assert ("fp4" in scheme) == (scheme[-5:] in framework.sniff(converted).tensor_types)


def test_a_scaled_matrix_that_is_cut_into_one_for_each_head(tmp_path):
    reference = write_checkpoint(tmp_path, "compressed nvfp4", DEEPSEEK3 | {"first_k_dense_replace": 2})
    assert relative_error(logits(tmp_path, quantize="f32"), reference_logits(reference, IDS)[-1]) < 0.003
    converted = framework.convert(tmp_path, tmp_path / "out.gguf")
    assert np.array_equal(logits(converted), logits(tmp_path))


@pytest.mark.parametrize("scheme", ["fp8 block", "compressed nvfp4"])
def test_each_expert_keeps_its_own_scale(tmp_path, scheme):
    import transformers

    settings, encode = SCHEMES[scheme]
    plain, packed = tmp_path / "plain", tmp_path / "packed"
    random_checkpoint(plain, small_config("mixtral") | {"num_local_experts": 4, "intermediate_size": 64})
    weights = {name: each.clone() for name, each in load_file(plain / "model.safetensors").items()}
    stored = dict(weights)
    for index, name in enumerate(name for name in weights if ".experts." in name):
        parts, weights[name] = encode(stored.pop(name) * (1 + index % 5) / 3)
        stored |= {name.removesuffix("weight") + key: each.contiguous() for key, each in parts.items()}
    state(shutil.copytree(plain, packed), settings)
    save_file(weights, plain / "model.safetensors")
    save_file(stored, packed / "model.safetensors")
    expected = reference_logits(transformers.AutoModelForCausalLM.from_pretrained(plain), IDS)[-1]
    assert relative_error(logits(packed, quantize="f32"), expected) < 0.003
    for kernels in None, "ggml":
        assert relative_error(logits(packed, kernels=kernels), expected) < 0.04


def test_an_adapter_on_scaled_weights(tmp_path):
    import peft

    reference = write_checkpoint(tmp_path / "base", "modelopt nvfp4")
    for dora in False, True:
        config = peft.LoraConfig(r=2, init_lora_weights=False, use_dora=dora)
        adapted = peft.get_peft_model(reference, config)
        adapted.save_pretrained(tmp_path / "adapter")
        expected = reference_logits(adapted, IDS)[-1]
        reference = adapted.unload()
        merged = framework.convert(tmp_path / "base", tmp_path / f"{dora}.gguf", lora=tmp_path / "adapter")
        assert relative_error(logits(merged, quantize="f32"), expected) < 0.005
        assert (
            relative_error(logits(tmp_path / "base", lora=tmp_path / "adapter", quantize="f32"), expected)
            < 0.005
        )


@pytest.mark.parametrize(
    ("scheme", "change", "message"),
    [
        ("fp8 block", lambda stored, name: stored.pop(f"{name}_scale_inv"), "scales are missing"),
        (
            "fp8 block",
            lambda stored, name: stored.update({f"{name}_scale_inv": torch.ones(3, 7)}),
            "do not fit",
        ),
        ("fp8 block", lambda stored, name: stored[name].view(torch.uint8).fill_(0x7F), "NaN"),
        ("modelopt nvfp4", lambda stored, name: stored.pop(f"{name}_scale_2"), "no global scale"),
        (
            "mxfp4",
            lambda stored, name: stored.update({f"{name}_scale": torch.ones(2, 2).byte()}),
            "do not fit",
        ),
    ],
)
def test_damage_is_refused(tmp_path, scheme, change, message):
    write_checkpoint(tmp_path, scheme)
    stored = {name: each.clone() for name, each in load_file(tmp_path / "model.safetensors").items()}
    change(stored, "model.layers.1.mlp.up_proj.weight")
    save_file(stored, tmp_path / "model.safetensors")
    with pytest.raises(framework.FormatError, match=message):
        framework.load(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [{"quant_method": "awq"}, compressed(type="int"), compressed() | {"transform_config": {"u": 1}}, 5],
)
def test_other_quantisations_are_refused(tiny_folder, tmp_path, settings):
    state(shutil.copytree(tiny_folder, tmp_path / "model"), settings)
    with pytest.raises(framework.UnsupportedError, match="not implemented"):
        framework.sniff(tmp_path / "model")


def entries_of(folder, stored, settings):
    save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    return {
        name: each.tensor() for name, each in HuggingFaceFolder(Source((folder,)), folder).entries.items()
    }


def test_mxfp4_experts_are_as_transformers_unpacks_them(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    torch.manual_seed(0)
    blocks, scales = torch.randint(256, (3, 10, 2, 16)).byte(), torch.randint(120, 130, (3, 10, 2)).byte()
    found = entries_of(tmp_path, {"up_blocks": blocks, "up_scales": scales}, {"quant_method": "mxfp4"})
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).numpy()
    assert (list(found), found["up"].shape) == (["up"], expected.shape[::-1])
    assert np.array_equal(found["up"].floats().reshape(expected.shape), expected)
    packed = found["up"].transposed()
    assert packed.type == TensorType.MXFP4
    values = gguf.dequantize(packed.read(0, 30), gguf.GGMLQuantizationType.MXFP4)
    assert np.array_equal(values.reshape(3, 10, 64), expected.swapaxes(1, 2))


@pytest.mark.parametrize("shape", [(), (3,), (3, 1, 1), (3, 8, 1), (3, 2, 3)])
def test_a_stack_of_fp8_experts(tmp_path, shape):
    codes, scales = torch.randn(3, 8, 12).to(FP8), torch.rand(shape) + 1
    settings = {"quant_method": "fp8", "weight_block_size": [4, 4]}
    found = entries_of(tmp_path, {"up": codes, "up_scale_inv": scales}, settings)["up"]
    spread = scales.reshape(*shape, 1, 1, 1)[(..., *[0] * len(shape))]
    for axis, size in enumerate(codes.shape):
        spread = spread.repeat_interleave(size // spread.shape[axis], axis)
    expected = (codes.float() * spread).half().float().reshape(24, 12)
    assert np.array_equal(found.floats(5, 22), expected[5:22])


def test_scales_follow_their_weights_through_stacks_and_splits():
    naming = Naming(
        {"layers.{}.experts.{}.both": "blk.{}.both"},
        splits={"both": lambda _, n_rows: {"gate": np.arange(2), "up": np.arange(2, n_rows)}},
    )
    stored = {f"layers.0.experts.{each}.both.weight": Tensor.of_floats(np.ones((4, 8))) for each in range(3)}
    stored |= {f"layers.0.experts.{each}.both.scale": Tensor.of_floats(np.array([each])) for each in range(3)}
    found = naming.apply(stored, Metadata({}))
    scales = {name: each.floats().tolist() for name, each in found.items() if name.endswith("scale")}
    assert scales == {"blk.0.gate.scale": [[0, 1, 2]], "blk.0.up.scale": [[0, 1, 2]]}


def test_an_fp8_gguf_with_fused_scaled_attention(tmp_path):
    weights = random_tensors()
    fused = np.vstack([weights[f"blk.0.attn_{each}.weight"] for each in "qkv"])
    codes = torch.from_numpy(fused * 64).to(FP8)
    common = {f"blk.0.attn_{each}.weight": None for each in "qkv"}
    plain = write_gguf(
        tmp_path / "plain.gguf", tensors=common | {"blk.0.attn_qkv.weight": codes.float().numpy() / 64}
    )
    scales = {f"blk.0.attn_qkv.{kind}": np.float32([1 / 64]) for kind in ("scale", "input_scale")}
    path = write_gguf(
        tmp_path / "fp8.gguf",
        tensors=common | scales | {"blk.0.attn_qkv.weight": codes.view(torch.int8).numpy()},
    )
    # The gguf package has no such type yet.
    record = b"attn_qkv.weight" + np.uint32(2).tobytes() + np.uint64([64, 192]).tobytes()
    path.write_bytes(path.read_bytes().replace(record + bytes([24]), record + bytes([43])))
    assert relative_error(logits(path), logits(plain)) < 1e-5
