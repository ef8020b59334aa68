import json

import pytest
from support.corpus import relative_error
from support.models import random_checkpoint, random_ids, reference_logits

import framework

IDS = random_ids(37)
FALCON = {
    "model_type": "falcon",
    "vocab_size": 301,
    "hidden_size": 84,
    "num_attention_heads": 6,
    "num_hidden_layers": 2,
}
NEW = {"new_decoder_architecture": True, "num_kv_heads": 2}
STYLES = {
    "7b": {},
    "40b": NEW,
    "11b": NEW | {"num_ln_in_parallel_attn": 1, "ffn_hidden_size": 99, "tie_word_embeddings": False},
    "sequential": {"multi_query": False, "parallel_attn": False, "bias": True, "activation": "relu"},
    "scaled": NEW
    | {"bias": True, "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0}},
}


def error_of(path, reference):
    with framework.load(path, cache_type="f32") as model:
        assert model.info.architecture == "falcon"
        return relative_error(model.logits(IDS), reference_logits(reference, IDS)[-1])


@pytest.mark.parametrize("style", STYLES)
def test_matches_transformers(tmp_path, style):
    reference = random_checkpoint(tmp_path, FALCON | STYLES[style])
    assert error_of(tmp_path, reference) < 1e-4
    assert error_of(framework.convert(tmp_path, tmp_path / "out.gguf"), reference) < 1e-4


@pytest.mark.parametrize(
    ("style", "old"),
    [
        ("7b", {"model_type": "RefinedWebModel", "multi_query": True}),
        ("40b", {"model_type": "RefinedWeb", "n_head_kv": 2}),
    ],
)
def test_configs_of_the_first_release(tmp_path, style, old):
    reference = random_checkpoint(tmp_path, FALCON | STYLES[style])
    (tmp_path / "config.json").write_text(json.dumps({"hidden_size": 84, "n_head": 6, "n_layer": 2, **old}))
    assert error_of(tmp_path, reference) < 1e-4


def test_alibi_is_refused_by_name(tmp_path):
    random_checkpoint(tmp_path, FALCON | {"alibi": True})
    with pytest.raises(framework.UnsupportedError, match="alibi"):
        framework.load(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"tensor_data_layout": "other"}, "tensor_data_layout"),
        ({"attention.head_count_kv": 3}, "attn_qkv"),
        ({"use_parallel_residual": False}, "ffn_norm"),
    ],
)
def test_settings_that_do_not_fit_are_named(tmp_path, overrides, message):
    random_checkpoint(tmp_path, FALCON)
    with pytest.raises(framework.Error, match=message):
        framework.load(tmp_path, overrides=overrides)
