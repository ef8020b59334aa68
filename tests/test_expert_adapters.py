"""Adapters on experts and the delta net, against peft or transformers with the change merged in."""

import copy
import json

import attrs
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.adapters import random_adapter, write_gguf_adapter
from support.corpus import relative_error
from support.ggufs import rewrite_gguf
from support.models import QWEN_EXPERTS, QWEN_HYBRID, random_checkpoint, random_ids, reference_logits

import framework
from framework.testing import small_config

IDS = random_ids(30)
STACKS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
N_EXPERTS, WIDTH, N_FF = 7, 128, 96
SHAPES = {"gate": (N_FF, WIDTH), "up": (N_FF, WIDTH), "down": (WIDTH, N_FF)}


@attrs.frozen
class Subject:
    reference: object
    separate: object
    fused: object


def distance(path, reference, **options):
    with framework.load(path, cache_type="f32", **options) as model:
        return relative_error(model.logits(IDS, all_positions=True), reference_logits(reference, IDS))


def fuse(tensors):
    for name in [name for name in tensors if "ffn_gate_exps" in name]:
        halves = tensors.pop(name), tensors.pop(name.replace("gate", "up"))
        tensors[name.replace("gate", "gate_up")] = np.concatenate(halves, axis=1)


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    reference = random_checkpoint(folder, small_config("qwen2_moe", **QWEN_EXPERTS))
    separate = framework.convert(folder, folder / "separate.gguf")
    return Subject(reference, folder, rewrite_gguf(separate, folder / "fused.gguf", fuse))


def expect_applied(subject, adapter, reference, folder):
    assert distance(subject.separate, reference) > 0.02
    for base in subject.separate, subject.fused:
        assert distance(base, reference, lora=adapter) < 1e-4
        assert distance(base, reference, lora=[(adapter, 0.25), (adapter, 0.75)], kernels="ggml") < 5e-3
        assert (
            distance(framework.convert(base, folder / "merged.gguf", lora=adapter, overwrite=True), reference)
            < 1e-4
        )


def random_pair(rank, n_outputs, n_inputs):
    return 0.2 * torch.randn(rank, n_inputs), 0.2 * torch.randn(n_outputs, rank)


def add(model, kind, expert, change):
    experts = model.model.layers[1].mlp.experts
    gate, up = experts.gate_up_proj.data.split(N_FF, dim=1)
    {"gate": gate, "up": up, "down": experts.down_proj.data}[kind][expert] += change


def write_peft(folder, pairs, **config):
    tensors = {
        f"base_model.model.model.layers.1.mlp.{module}.lora_{half}.weight": values.contiguous()
        for module, pair in pairs.items()
        for half, values in zip("AB", pair, strict=True)
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"lora_alpha": 2, **config}))
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        {"target_parameters": [*STACKS, "mlp.gate.weight"], "alpha_pattern": {"experts.down_proj": 20}},
        {"target_parameters": STACKS[:1], "r": 1},
        {"target_parameters": STACKS[1:], "target_modules": ["shared_expert_gate"], "use_rslora": True},
    ],
)
def test_stacked_parameters(subject, tmp_path, settings):
    adapted = random_adapter(tmp_path, subject.reference, **{"target_modules": [], **settings})
    expect_applied(subject, tmp_path, adapted, tmp_path)


@pytest.mark.parametrize(
    "config",
    [
        small_config("mixtral", num_local_experts=3),
        small_config("qwen3_next", **QWEN_HYBRID, **QWEN_EXPERTS),
        small_config("qwen3_5_text", **QWEN_HYBRID),
        small_config("qwen3_5_moe_text", **QWEN_HYBRID, **QWEN_EXPERTS | {"moe_intermediate_size": 64}),
    ],
    ids=lambda config: config["model_type"],
)
def test_every_linear_layer_of_a_family(tmp_path, config):
    stacks = None if config["model_type"] == "qwen3_5_text" else STACKS
    adapted = random_adapter(
        tmp_path / "adapter", random_checkpoint(tmp_path, config), target_parameters=stacks
    )
    assert distance(tmp_path, adapted, lora=tmp_path / "adapter") < 1e-4


def test_some_experts_one_by_one_with_ranks_of_their_own(subject, tmp_path):
    torch.manual_seed(0)
    merged, pairs = copy.deepcopy(subject.reference), {}
    for kind, experts in {"gate": [0, 3], "up": [1, 3, 6], "down": range(N_EXPERTS)}.items():
        for expert in experts:
            a, b = pairs[f"experts.{expert}.{kind}_proj"] = random_pair(1 + expert % 3, *SHAPES[kind])
            add(merged, kind, expert, 2 / len(a) * b @ a)
    expect_applied(subject, write_peft(tmp_path, pairs), merged, tmp_path)


def test_early_peft_has_inputs_and_outputs_exchanged(subject, tmp_path):
    torch.manual_seed(0)
    merged, (a, b) = copy.deepcopy(subject.reference), random_pair(2 * N_EXPERTS, N_FF, WIDTH)
    change = torch.einsum("ire,ero->eoi", b.reshape(N_FF, 2, N_EXPERTS), a.reshape(N_EXPERTS, 2, WIDTH))
    add(merged, "down", slice(None), change)
    expect_applied(
        subject, write_peft(tmp_path, {"experts": (a, b)}, target_parameters=STACKS[1:]), merged, tmp_path
    )


@pytest.mark.parametrize("kinds", [("gate", "up", "down"), ("up",), ("gate_up",)])
def test_stacks_in_a_gguf_adapter(subject, tmp_path, kinds):
    torch.manual_seed(0)
    merged, tensors = copy.deepcopy(subject.reference), {}
    for kind in kinds:
        pairs = [random_pair(3, *SHAPES.get(kind, (2 * N_FF, WIDTH))) for _ in range(N_EXPERTS)]
        a, b = map(torch.stack, zip(*pairs, strict=True))
        tensors |= {
            f"blk.1.ffn_{kind}_exps.weight.lora_{half}": each.numpy()
            for half, each in {"a": a, "b": b}.items()
        }
        for part, change in zip(kind.split("_"), (b @ a).chunk(kind.count("_") + 1, dim=1), strict=True):
            add(merged, part, slice(None), 2 * change)
    adapter = write_gguf_adapter(tmp_path / "adapter.gguf", tensors, "qwen2moe", alpha=6)
    expect_applied(subject, adapter, merged, tmp_path)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"experts.7.up_proj": (2, N_FF, WIDTH)}, "beyond the model's 7"),
        ({"experts.0.up_proj": (2, N_FF, WIDTH), "experts.1.up_proj": (2, 8, WIDTH)}, "differ in shape"),
        ({"experts.0.up_proj": (2, 8, WIDTH)}, "another model"),
        ({"experts": (8, WIDTH, N_FF)}, "multiple of 7"),
        ({"experts": (7, 5, 9)}, "another model"),
        ({"experts.base_layer.base_layer": (7, WIDTH, N_FF)}, "which parameter"),
        ({"experts": (7, WIDTH, N_FF), "experts.0.down_proj": (2, WIDTH, N_FF)}, "one by one"),
        ({"experts.base_layer": (7, WIDTH, WIDTH)}, "square"),
    ],
)
def test_what_does_not_fit_is_refused(subject, tmp_path, pairs, message):
    write_peft(
        tmp_path, {name: random_pair(*sizes) for name, sizes in pairs.items()}, target_parameters=STACKS
    )
    for base in subject.separate, subject.fused:
        with pytest.raises(framework.Error, match=message):
            framework.load(base, lora=tmp_path)
