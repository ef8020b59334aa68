import copy
import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.adapters import MODELS, every_model, random_adapter, write_ggla, write_gguf_adapter
from support.cli import run_cli
from support.corpus import relative_error
from support.models import TINY_LLAMA, random_checkpoint, random_ids, reference_logits

import framework
from framework import Adapter
from framework.runtime.start import kernel_sets

IDS = random_ids(19)
EXACT = 1e-4
WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"


def logits(path, **options):
    with framework.load(path, cache_type="f32", threads=1, **options) as model:
        return model.logits(IDS)


def check(folder, reference, adapted):
    """The adapter gives peft's logits: kept apart, on a GGUF base, and merged."""
    expected = reference_logits(adapted, IDS)[-1]
    assert relative_error(reference_logits(reference, IDS)[-1], expected) > 0.02
    base, lora = folder / "base", folder / "lora"
    for found in (
        logits(base, lora=lora),
        logits(framework.convert(base, folder / "base.gguf"), lora=lora),
        logits(framework.convert(base, folder / "merged.gguf", lora=lora)),
    ):
        assert relative_error(found, expected) < EXACT


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A folder with `base` and `lora` in it, and the two references."""
    folder = tmp_path_factory.mktemp("adapted")
    reference = random_checkpoint(folder / "base", TINY_LLAMA)
    adapted = random_adapter(folder / "lora", reference, target_modules=["q_proj", "k_proj", "down_proj"])
    return folder, reference, adapted


@every_model
def test_every_layer_of_every_architecture(tmp_path, config):
    reference = random_checkpoint(tmp_path / "base", config)
    targets = [
        name for name, module in reference.named_modules() if getattr(module, "weight", None) is not None
    ]
    targets = [name for name in targets if reference.get_submodule(name).weight.ndim == 2]
    check(tmp_path, reference, random_adapter(tmp_path / "lora", reference, target_modules=targets))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("llama", {"r": 1}),
        ("llama", {"use_rslora": True, "r": 9, "lora_alpha": 3}),
        ("llama", {"rank_pattern": {"k_proj": 7}, "alpha_pattern": {r"1\.mlp\..*": 20, "k_proj": 1}}),
        ("llama", {"use_dora": True}),
        ("gpt2", {"use_dora": True, "fan_in_fan_out": True}),
        ("neox", {"bias": "all"}),
        ("gpt2", {"bias": "lora_only"}),
        ("gpt2", {"target_modules": ["c_fc"], "modules_to_save": ["c_attn", "ln_f"]}),
        ("llama", {"target_modules": ["v_proj"], "modules_to_save": ["q_proj", "lm_head", "embed_tokens"]}),
        ("llama-tied", {"target_modules": ["embed_tokens"]}),
        ("llama-tied", {"target_modules": ["lm_head"]}),
        ("llama-tied", {"modules_to_save": ["embed_tokens"]}),
        ("llama-tied", {"modules_to_save": ["lm_head"]}),
        ("llama-tied", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama-tied", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
    ids=str,
)
def test_peft_settings(tmp_path, model, settings):
    reference = random_checkpoint(tmp_path / "base", MODELS[model])
    check(tmp_path, reference, random_adapter(tmp_path / "lora", reference, **settings))


@pytest.mark.parametrize("kernels", kernel_sets())
def test_several_adapters_add_up_by_their_strengths(tmp_path, llama, kernels):
    import torch

    folder, reference, first = llama
    second = random_adapter(tmp_path, reference, seed=2, r=3, modules_to_save=["norm"])
    total = copy.deepcopy(reference)
    with torch.no_grad():
        for adapted, strength in (first, 0.5), (second, -1.25):
            merged = copy.deepcopy(adapted).merge_and_unload()
            for name, parameter in total.named_parameters():
                parameter += strength * (merged.get_parameter(name) - reference.get_parameter(name))
    lora = [(folder / "lora", 0.5), Adapter(tmp_path / WEIGHTS, strength=-1.25)]
    found = logits(folder / "base", lora=lora, kernels=kernels)
    assert relative_error(found, reference_logits(total, IDS)[-1]) < EXACT


def test_strength_zero_is_the_base(llama):
    folder = llama[0]
    assert (logits(folder / "base", lora=(folder / "lora", 0)) == logits(folder / "base")).all()


def test_a_quantised_base_is_not_rounded_again(tmp_path, llama, caplog):
    folder = llama[0]
    base = framework.convert(folder / "base", tmp_path / "q4.gguf", "q4_0")
    exact = framework.convert(base, tmp_path / "f32.gguf", "f32")
    expected = logits(exact, lora=folder / "lora")
    merged = framework.convert(base, tmp_path / "merged.gguf", lora=folder / "lora")
    assert framework.sniff(merged).tensor_types["f16"] == 6
    assert "6 quantised matrices are written unquantised" in caplog.text
    rounded = framework.convert(base, tmp_path / "rounded.gguf", "q4_0", lora=folder / "lora")
    assert "6 quantised matrices are rounded again" in caplog.text
    loss = relative_error(logits(rounded), expected)
    for found in (
        logits(base, lora=folder / "lora"),
        logits(folder / "base", lora=folder / "lora", quantize="q4_0"),
        logits(merged),
    ):
        assert relative_error(found, expected) < loss / 4  # what is left is the activations' rounding


def peft_pairs(folder, names):
    stored = load_file(folder / "lora" / WEIGHTS)
    return {
        name.format(block): [
            stored[f"base_model.model.model.layers.{block}.{module}.lora_{x}.weight"] for x in "AB"
        ]
        for block in range(2)
        for name, module in zip(names, ["self_attn.q_proj", "self_attn.k_proj", "mlp.down_proj"], strict=True)
    }


GGUF_NAMES = ["blk.{}.attn_q.weight", "blk.{}.attn_k.weight", "blk.{}.ffn_down.weight"]
OLD_NAMES = [f"layers.{{}}.{name}.weight" for name in ("attention.wq", "attention.wk", "feed_forward.w2")]


def in_metas_order(name, b):
    return b if "down" in name or "w2" in name else b.reshape(-1, 2, 16, 4).swapaxes(1, 2).reshape(-1, 4)


@pytest.mark.parametrize("names", [GGUF_NAMES, OLD_NAMES], ids=["gguf names", "old names"])
def test_ggla_rows_are_as_stored_unless_reordered(tmp_path, llama, names):
    folder, _, adapted = llama
    expected, pairs = reference_logits(adapted, IDS)[-1], peft_pairs(folder, names)
    unordered = write_ggla(tmp_path / "peft.bin", 4, 6, pairs)
    ordered = {name: (a, in_metas_order(name, b)) for name, (a, b) in pairs.items()}
    for lora in write_ggla(tmp_path / "meta.bin", 4, 6, ordered), Adapter(unordered, reorder=True):
        assert relative_error(logits(folder / "base", lora=lora), expected) < EXACT
    assert relative_error(logits(folder / "base", lora=unordered), expected) > 0.02


def test_gguf_adapter(tmp_path, llama):
    folder, _, adapted = llama
    tensors = {}
    for name, (a, b) in peft_pairs(folder, GGUF_NAMES).items():
        tensors |= {f"{name}.lora_a": a, f"{name}.lora_b": in_metas_order(name, b)}
    stated, unstated = (
        write_gguf_adapter(tmp_path / str(alpha), tensors, alpha=alpha) for alpha in (6, None)
    )
    for lora in stated, (unstated, 6 / 4):
        assert relative_error(logits(folder / "base", lora=lora), reference_logits(adapted, IDS)[-1]) < EXACT


def test_gguf_adapter_for_the_embeddings(tmp_path, llama):
    folder, reference, _ = llama
    adapted = random_adapter(tmp_path, reference, target_modules=["embed_tokens"])
    stored = load_file(tmp_path / WEIGHTS)
    a, b = (stored[f"base_model.model.model.embed_tokens.lora_embedding_{x}"] for x in "AB")
    tensors = {"token_embd.weight.lora_a": a.T, "token_embd.weight.lora_b": b}
    lora = write_gguf_adapter(tmp_path / "lora.gguf", tensors, alpha=6)
    assert relative_error(logits(folder / "base", lora=lora), reference_logits(adapted, IDS)[-1]) < EXACT


def test_hub_name(tmp_path, llama):
    """From the hub's cache, as on a machine without a network."""
    folder = llama[0]
    home = tmp_path / "models--someone--adapter"
    shutil.copytree(folder / "lora", home / "snapshots/0abc")
    (home / "refs").mkdir()
    (home / "refs/main").write_text("0abc")
    offline = {**os.environ, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    out = tmp_path / "out.gguf"
    done = run_cli("convert", folder / "base", out, "--lora-scaled", "someone/adapter", 0.5, env=offline)
    assert done.returncode == 0, done.stderr
    assert relative_error(logits(out), logits(folder / "base", lora=(folder / "lora", 0.5))) < EXACT


Q = "base_model.model.model.layers.0.self_attn.q_proj"
ONES = np.ones((128, 4), np.float32)


@pytest.mark.parametrize(
    ("config", "tensors", "message"),
    [
        ({"peft_type": "IA3"}, {}, "IA3 adapters are not implemented"),
        ({"init_lora_weights": "pissa"}, {}, "init_lora_weights = 'pissa'"),
        ({"layer_replication": [[0, 2]]}, {}, "layer_replication"),
        ({"alora_invocation_tokens": [1]}, {}, "alora_invocation_tokens"),
        ({"lora_alpha": "many"}, {}, "lora_alpha"),
        ({"lora_alpha": 1e300}, {}, "infinite"),
        ({"alpha_pattern": {"(.*)*x": 1}}, {}, "too intricate"),
        ({"alpha_pattern": {"[": 1}}, {}, "not a pattern"),
        ({}, {f"{Q}.lora_B.weight": None}, "lora_B is missing"),
        ({}, {f"{Q}.lora_B.weight": ONES[:, :3]}, "ranks 4 and 3"),
        ({}, {f"{Q}.lora_B.weight": ONES[:64]}, r"another model: its blk.0.attn_q.weight is \[128, 64\]"),
        ({}, {f"{Q}.lora_B.weight": ONES * np.nan}, "NaN"),
        ({}, {f"{Q}.lora_B.bias": ONES[:, 0]}, "lora_B.bias"),
        ({}, {f"{Q}.lora_E": ONES}, "lora_E"),
        ({}, {"base_model.model.score.weight": ONES}, "score.weight, which this model lacks"),
        ({}, {"base_model.model.lm_head.weight": np.ones((301, 128), np.float32)}, "from 300 to 301"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_applied_is_refused(tmp_path, llama, config, tensors, message):
    folder = llama[0]
    (tmp_path / CONFIG).write_text(json.dumps(json.loads((folder / "lora" / CONFIG).read_text()) | config))
    stored = load_file(folder / "lora" / WEIGHTS) | tensors
    save_file({name: each.copy() for name, each in stored.items() if each is not None}, tmp_path / WEIGHTS)
    with pytest.raises(framework.Error, match=message):
        framework.load(folder / "base", lora=tmp_path)


def test_wrong_files_and_arguments(tmp_path, llama):
    folder = llama[0]
    pair = {"blk.2.attn_q.weight.lora_a": ONES.T, "blk.2.attn_q.weight.lora_b": ONES}
    (tmp_path / "pickled").mkdir()
    shutil.copy(folder / "lora" / CONFIG, tmp_path / "pickled")
    (tmp_path / "pickled/adapter_model.bin").write_bytes(b"\x80\x02")
    for lora, message in [
        (write_gguf_adapter(tmp_path / "deeper", pair), "blk.2.attn_q.weight, which this model lacks"),
        (write_gguf_adapter(tmp_path / "other", pair, "gpt2"), "its architecture is gpt2"),
        (write_gguf_adapter(tmp_path / "empty", {}), "no tensors"),
        (framework.convert(folder / "base", tmp_path / "model.gguf"), "a model, not an adapter"),
        (folder / "base", "no adapter_config.json"),
        (tmp_path / "pickled", "pickle"),
        (tmp_path / "absent", "does not exist"),
        (7, "lora must be"),
        ((folder / "lora", float("nan")), "strength must be"),
    ]:
        with pytest.raises(framework.Error, match=message):
            framework.load(folder / "base", lora=lora)


def test_a_damaged_adapter_is_an_error_or_a_result(tmp_path, llama):
    folder, random = llama[0], np.random.default_rng(0)
    pairs = dict(list(peft_pairs(folder, GGUF_NAMES).items())[:1])
    halves = dict(
        zip(["blk.0.attn_q.weight.lora_a", "blk.0.attn_q.weight.lora_b"], *pairs.values(), strict=True)
    )
    shutil.copytree(folder / "lora", tmp_path, dirs_exist_ok=True)
    files = [write_ggla(tmp_path / "a", 4, 6, pairs), write_gguf_adapter(tmp_path / "b", halves, alpha=6)]
    refused = 0
    for path in *files, tmp_path / WEIGHTS, tmp_path / CONFIG:
        sound = path.read_bytes()
        for _ in range(60):
            data = bytearray(sound[: random.choice([len(sound)] * 5 + [random.integers(1, len(sound))])])
            data[random.integers(min(len(data), 300))] = random.choice([0, 1, 2, 49, 128, 255])
            path.write_bytes(data)
            try:
                assert logits(folder / "base", lora=path if path in files else tmp_path).shape == (300,)
            except framework.Error:
                refused += 1
        path.write_bytes(sound)
    assert 100 < refused < 240
