"""Each kind of rope against transformers: from a checkpoint, from our GGUF file and from llama.cpp's."""

import copy

import pytest
from support.corpus import relative_error
from support.ggufs import write_gguf
from support.models import (
    TINY_LLAMA,
    YARN,
    edit_config,
    longrope,
    random_checkpoint,
    random_ids,
    reference_logits,
)

import framework
from framework.testing.peer import llama_cpp_convert

IDS = random_ids(60)
ROPES = {
    "untruncated": {**YARN, "original_max_position_embeddings": 256, "truncate": False},
    "attention_factor": {**YARN, "attention_factor": 1.7},
    "attn_factor": {**YARN, "attn_factor": 0.74},
    "betas": {**YARN, "beta_fast": 4.0, "beta_slow": 0.5},
}


def checkpoint(folder, rope, **changes):
    return random_checkpoint(folder, {**TINY_LLAMA, "rope_parameters": copy.deepcopy(rope), **changes})


def distance(path, reference, ids=IDS, **options):
    with framework.load(path, cache_type="f32", **options) as model:
        return relative_error(model.logits(ids, all_positions=True), reference_logits(reference, ids))


def in_each_form(folder):
    theirs = llama_cpp_convert(folder, folder / "theirs.gguf")
    return [folder, framework.convert(folder, folder / "ours.gguf"), *filter(None, [theirs])]


@pytest.mark.parametrize("name", ROPES)
def test_yarn(tmp_path, name):
    reference = checkpoint(tmp_path, ROPES[name], model_type="qwen3", head_dim=32)
    for path in in_each_form(tmp_path):
        assert distance(path, reference) < 1e-4, path


def test_olmo3s_first_files_state_the_whole_magnitude(tmp_path):
    ropes = {"full_attention": YARN, "sliding_attention": {"rope_theta": YARN["rope_theta"]}}
    reference = checkpoint(tmp_path, ropes, model_type="olmo3", num_hidden_layers=4)
    whole = {"rope.scaling.attn_factor": reference.model.rotary_emb.full_attention_attention_scaling}
    assert distance(framework.convert(tmp_path, tmp_path / "first.gguf", overrides=whole), reference) < 1e-4


def test_the_configs_own_original_context_goes_first(tmp_path):
    reference = checkpoint(tmp_path, {**YARN, "original_max_position_embeddings": 256})
    edit_config(tmp_path, rope_parameters=YARN, original_max_position_embeddings=256)
    assert distance(tmp_path, reference) < 1e-4


def test_longrope_follows_the_context_in_use(tmp_path):
    reference = checkpoint(tmp_path, longrope(16), model_type="phi3", original_max_position_embeddings=32)
    for path in in_each_form(tmp_path):
        assert distance(path, reference, IDS[:32], context_length=32) < 1e-4
        assert distance(path, reference, IDS[:33], context_length=33) < 1e-4
        assert distance(path, reference) < 1e-4


@pytest.mark.parametrize("spelling", ["su", "yarn"])
def test_longropes_first_names(tmp_path, spelling):
    reference = checkpoint(tmp_path, longrope(16), model_type="phi3", original_max_position_embeddings=32)
    factors = {key: value for key, value in longrope(16).items() if key.endswith("factor")}
    edit_config(tmp_path, "rope_parameters", rope_theta=1000, rope_scaling={"type": spelling, **factors})
    assert distance(tmp_path, reference) < 1e-4


def test_a_session_holds_for_any_context_unless_the_maths_differs(tmp_path, tiny_folder):
    checkpoint(tmp_path, longrope(16), model_type="phi3", original_max_position_embeddings=32)

    def move(folder, before, after):
        with framework.load(folder, context_length=before) as model, model.session() as session:
            session.append(IDS[:9])
            session.save(tmp_path / "session")
        with framework.load(folder, context_length=after) as model:
            return model.restore_session(tmp_path / "session").tokens

    assert move(tiny_folder, 32, None) == move(tmp_path, 64, None) == IDS[:9]
    with pytest.raises(framework.Error, match="model"):
        move(tmp_path, 32, 64)


def test_dynamic_scaling_follows_the_context_in_use(tmp_path):
    reference = checkpoint(tmp_path, {"rope_type": "dynamic", "factor": 4.0}, max_position_embeddings=32)
    paths = tmp_path, framework.convert(tmp_path, tmp_path / "ours.gguf")
    for ids, context_length in (IDS[:30], None), (IDS, len(IDS)):
        for path in paths:
            assert distance(path, reference, ids, context_length=context_length) < 1e-4


def test_a_proportional_rope(tmp_path):
    full = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1000.0}
    ropes = {"full_attention": full, "sliding_attention": {"rope_type": "default", "rope_theta": 50.0}}
    kinds = ["sliding_attention", "full_attention"]
    reference = checkpoint(tmp_path, ropes, model_type="gemma3_text", head_dim=32, layer_types=kinds)
    assert distance(tmp_path, reference) < 1e-4


def test_parameters_by_layer_type_in_a_model_with_one_rope(tmp_path):
    reference = checkpoint(tmp_path, YARN)
    edit_config(tmp_path, rope_parameters={"full_attention": YARN})
    assert distance(tmp_path, reference) < 1e-4
    edit_config(tmp_path, rope_parameters={"full_attention": YARN, "sliding_attention": {"rope_theta": 5}})
    with pytest.raises(framework.UnsupportedError, match="rope_parameters"):
        framework.load(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"rope.scaling.type": "longrope"},
        {"rope.scaling.type": "yarn", "rope.scaling.yarn_ext_factor": 0.5},
    ],
)
def test_a_file_whose_rope_cannot_be_followed_is_refused(tmp_path, settings):
    with pytest.raises(framework.UnsupportedError, match="rope"):
        framework.load(write_gguf(tmp_path / "model.gguf", settings))
