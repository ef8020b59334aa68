"""What the conformance suite leaves out: variants, older spellings, multimodal checkpoints and adapters."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.corpus import relative_error
from support.models import YARN, edit_config, random_checkpoint, random_ids, reference_logits

import framework
from framework.testing import small_config
from framework.testing.peer import llama_cpp_convert

IDS = random_ids(50)
MIXED = ["full_attention", "sliding_attention"]
VARIANTS = {
    "phi3 with a window": small_config("phi3", sliding_window=7),
    "smollm3 with windows": small_config(
        "smollm3", no_rope_layers=[0, 1], use_sliding_window=True, sliding_window=7
    ),
    "olmo3 with its own pattern": small_config(
        "olmo3", layer_types=MIXED, sliding_window=7, attention_bias=True
    ),
    "glm4 with a whole rope": small_config("glm4", partial_rotary_factor=1.0, attention_bias=False),
    "granite with biases": small_config(
        "granite", attention_bias=True, mlp_bias=True, tie_word_embeddings=True
    ),
    "mistral3 with a window": small_config("ministral3", sliding_window=7),
    "gemma2 without caps": small_config(
        "gemma2", head_dim=16, attn_logit_softcapping=None, final_logit_softcapping=None, sliding_window=7
    ),
    "gemma2 with a scaled rope": small_config("gemma2", head_dim=16, rope_parameters=dict(YARN)),
    "gemma3 with a cap": small_config(
        "gemma3_text", head_dim=16, layer_types=MIXED, sliding_window=7, final_logit_softcapping=3.0
    ),
    "gemma3 untied": small_config(
        "gemma3_text", head_dim=16, tie_word_embeddings=False, hidden_activation="silu"
    ),
}
EYES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
MULTIMODAL = {
    "gemma3": ("gemma3", small_config("gemma3_text", head_dim=16), "siglip_vision_model"),
    "mistral3": ("mistral3", small_config("ministral3", pad_token_id=None), "pixtral"),
    "llama": ("mistral3", small_config("mistral", sliding_window=None), "pixtral"),
}


def distance(path, reference, **options):
    with framework.load(path, cache_type="f32", **options) as model:
        return relative_error(model.logits(IDS, all_positions=True), reference_logits(reference, IDS))


def edit_tensors(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    reference = random_checkpoint(tmp_path, VARIANTS[variant])
    assert distance(tmp_path, reference) < 1e-4
    assert distance(framework.convert(tmp_path, tmp_path / "out.gguf"), reference) < 1e-4


@pytest.mark.parametrize(
    ("model_type", "stated"),
    [
        ("gemma3_text", {"rope_theta": 900, "rope_local_base_freq": 50, "sliding_window_pattern": 2}),
        ("gemma3_text", {}),
        ("olmo3", {"rope_theta": 5e5}),
    ],
)
def test_the_published_spelling_of_two_ropes(tmp_path, model_type, stated):
    stated = {**stated, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    config = small_config(model_type, head_dim=32, num_hidden_layers=6, sliding_window=7, **stated)
    reference = random_checkpoint(tmp_path, config)
    edit_config(tmp_path, "rope_parameters", "layer_types", **stated)
    assert distance(tmp_path, reference) < 1e-4


@pytest.mark.parametrize(("model_type", "n_layer"), [("gemma2", 46), ("gemma3_text", 62)])
def test_the_largest_gemmas_scale_is_known_by_their_depth(tmp_path, model_type, n_layer):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "query_pre_attn_scalar": 8}
    reference = random_checkpoint(
        tmp_path, small_config(model_type, num_hidden_layers=n_layer, vocab_size=257, **sizes)
    )
    assert distance(tmp_path, reference, overrides={"attention.scale": None}) < 1e-3
    if theirs := llama_cpp_convert(tmp_path, tmp_path / "theirs.gguf"):
        assert distance(theirs, reference) < 1e-3


@pytest.mark.parametrize("architecture", MULTIMODAL)
def test_the_text_model_of_a_multimodal_checkpoint(tmp_path, architecture):
    wrapper, text, eyes = MULTIMODAL[architecture]
    config = {"model_type": wrapper, "text_config": dict(text), "vision_config": {"model_type": eyes, **EYES}}
    reference = random_checkpoint(tmp_path, config)
    assert framework.sniff(tmp_path).architecture == architecture
    assert distance(tmp_path, reference) < 1e-4
    # The names that transformers uses in memory, and some checkpoints too.
    state = {name: each.clone() for name, each in reference.state_dict().items()}
    assert state.keys() != load_file(tmp_path / "model.safetensors").keys()
    edit_tensors(tmp_path, lambda _: state)
    assert distance(tmp_path, reference) < 1e-4

    inner = json.loads((tmp_path / "config.json").read_text())["text_config"]
    edit_config(tmp_path, text_config={**inner, "use_bidirectional_attention": True})
    if architecture == "gemma3":
        assert framework.sniff(tmp_path).architecture == "gemma-embedding"
    else:
        with pytest.raises(framework.UnsupportedError, match="use_bidirectional_attention"):
            framework.load(tmp_path)


def test_layers_that_predict_further_tokens_are_set_aside(tmp_path):
    reference = random_checkpoint(tmp_path, small_config("glm4", num_nextn_predict_layers=1))
    names = "model.layers.2.eh_proj.weight", "model.layers.2.input_layernorm.weight", "mtp.fc.weight"
    edit_tensors(tmp_path, lambda tensors: tensors | {name: torch.ones(4) for name in names})
    assert distance(tmp_path, reference) < 1e-4


@pytest.mark.parametrize("variant", ["phi3 with a window", "glm4 with a whole rope", "granite with biases"])
def test_an_adapter_on_every_linear_layer(tmp_path, variant):
    import peft

    base = random_checkpoint(tmp_path, VARIANTS[variant])
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    assert distance(tmp_path, adapted.eval(), lora=tmp_path / "adapter") < 1e-4
