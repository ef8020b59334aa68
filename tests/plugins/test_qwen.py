import pytest
from support.corpus import relative_error
from support.models import edit_config, random_checkpoint, random_ids, reference_logits

import framework
from framework.runtime.start import kernel_sets

IDS = random_ids(45)
QWEN = {
    "vocab_size": 301,
    "hidden_size": 84,
    "intermediate_size": 99,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 3,
    "max_position_embeddings": 64,
}
WINDOWS = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, "rope_theta": 1000.0}
VARIANTS = {
    "plain": {},
    "tied": {"tie_word_embeddings": True, "head_dim": 20, "attention_bias": True},
    "windows": WINDOWS,
    "listed-windows": WINDOWS | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "yarn": {"rope_parameters": YARN},
}


def error_of(path, reference, **options):
    with framework.load(path, cache_type="f32", batch_size=16, **options) as model:
        assert model.info.architecture == reference.config.model_type
        return relative_error(model.logits(IDS), reference_logits(reference, IDS)[-1])


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["qwen2", "qwen3"])
def test_matches_transformers(tmp_path, name, variant):
    reference = random_checkpoint(tmp_path, {"model_type": name, **QWEN, **VARIANTS[variant]})
    for kernels in kernel_sets():
        assert error_of(tmp_path, reference, kernels=kernels) < 1e-4, kernels
    assert error_of(framework.convert(tmp_path, tmp_path / "out.gguf"), reference) < 1e-4


@pytest.mark.parametrize("used", [False, True])
def test_windows_in_a_config_without_layer_types(tmp_path, used):
    reference = random_checkpoint(
        tmp_path, {"model_type": "qwen2", **QWEN, **WINDOWS, "use_sliding_window": used}
    )
    edit_config(tmp_path, layer_types=None, sliding_window=7)
    assert error_of(tmp_path, reference) < 1e-4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen3_asr"}, "qwen3_asr"),
        ({"layer_types": ["linear_attention"] * 3}, "layer_types"),
        ({"layer_types": ["sliding_attention"]}, "each layer"),
        ({"dual_chunk_attention_config": {"chunk_size": 8}}, "dual_chunk"),
        ({"model_type": "qwen3", "head_dim": 14}, "attn_q_norm"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, changes, message):
    random_checkpoint(tmp_path, {"model_type": "qwen2", **QWEN})
    edit_config(tmp_path, **changes)
    with pytest.raises(framework.Error, match=message):
        framework.load(tmp_path)
