"""A model's own layers for further tokens, and Gemma 4's assistant: their guesses, their files and damage."""

import functools
import logging
import shutil
import types

import attrs
import numpy as np
import pytest
from support.corpus import relative_error
from support.families import DEEPSEEK3, GEMMA4_EXPERTS, GEMMA4_SMALL, GLM4_MOE, edit_tensors
from support.generation import guessing_for_free
from support.ggufs import rewrite_gguf
from support.models import QWEN_EXPERTS, QWEN_HYBRID, edit_config, random_ids
from support.predictors import record_rounds, with_assistant, with_predictor

import framework
from framework import plugin
from framework.api import predictors as starting
from framework.generation.speculation import predictors
from framework.loading import gguf_names
from framework.server.offers import Facts, Offer
from framework.testing import small_config
from framework.testing.peer import SOURCE_VARIABLE, llama_cpp_convert, llama_cpp_logits

THREE = {"num_hidden_layers": 3, "vocab_size": 257}
HYBRID = QWEN_HYBRID | THREE | {"layer_types": ["linear_attention", "full_attention", "full_attention"]}
WITH_LAYERS = {
    "qwen35": small_config("qwen3_5_text", **HYBRID, tie_word_embeddings=True),
    "qwen35moe": small_config("qwen3_5_moe_text", **HYBRID, **QWEN_EXPERTS),
    "qwen3next": small_config("qwen3_next", **HYBRID, **QWEN_EXPERTS),
    "glm4moe": GLM4_MOE | THREE | {"use_qk_norm": True},
    "flash": DEEPSEEK3 | THREE | {"model_type": "glm4_moe_lite"},
    "deepseek": DEEPSEEK3 | THREE | {"rope_interleave": False},
}
WITH_ASSISTANTS = {"gemma4": GEMMA4_SMALL, "gemma4moe": GEMMA4_EXPERTS}
PROMPT = random_ids(60)  # its window has let go of a page
SAMPLING = {"temperature": 5, "seed": 1, "ignore_eos": True, "max_tokens": 12, "draft_tokens": 3}

load = functools.partial(framework.load, cache_type="f32", threads=1)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """By a family's name: its checkpoint, and transformers' guesses."""

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name) / "model"
        if name in WITH_LAYERS:
            return folder, with_predictor(folder, WITH_LAYERS[name])
        clusters = {"use_ordered_embeddings": name == "gemma4", "num_centroids": 1}
        return folder, with_assistant(folder, WITH_ASSISTANTS[name], **clusters)

    return write


@pytest.fixture(autouse=True)
def _always_guessing():
    with guessing_for_free():
        yield


def assert_guesses_like(reference, path, **options):
    with load(path, draft=None) as model:
        plain = model.generate(PROMPT, **SAMPLING).tokens
    with load(path, **options) as model:
        rounds = record_rounds(model, [PROMPT + plain])
        done = model.generate(PROMPT, **SAMPLING)
    assert done.tokens == plain
    assert 0 < done.timings.accepted_tokens < done.timings.drafted_tokens
    assert len(rounds) > 2 and len(rounds[0].logits) == 3
    for each in rounds[0], rounds[-2]:
        assert (
            relative_error(np.array(each.logits), reference(tuple(each.tokens), tuple(each.guesses))) < 1e-4
        )


def has_predictor(path, **options):
    with load(path, **options) as model:
        assert len(model.generate(PROMPT, **SAMPLING).tokens) == SAMPLING["max_tokens"]
        return model.runner.drafts.own is not None


def without(pattern):
    def change(tensors):
        for name in [name for name in tensors if any(part in name for part in pattern.split("|"))]:
            del tensors[name]
        return tensors

    return change


def converted_by_llama_cpp(folder, out):
    return llama_cpp_convert(folder, out) or pytest.skip(
        f"{SOURCE_VARIABLE} does not name llama.cpp's source"
    )


@pytest.mark.parametrize("name", [*WITH_LAYERS, *WITH_ASSISTANTS])
def test_a_checkpoint_guesses_as_in_transformers(published, name):
    folder, reference = published(name)
    assert_guesses_like(reference, folder)


@pytest.mark.parametrize("name", WITH_LAYERS)
def test_convert_keeps_the_layers(published, tmp_path, name):
    folder, reference = published(name)
    once = framework.convert(folder, tmp_path / "once.gguf")
    assert_guesses_like(reference, framework.convert(once, tmp_path / "twice.gguf"))
    if (theirs := llama_cpp_logits(once, PROMPT[:8], 64)) is not None:
        with load(once, draft=None) as model:
            assert relative_error(model.logits(PROMPT[:8], all_positions=True), theirs) < 1e-2


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "qwen3next", "glm4moe", "flash"])
def test_the_layers_in_a_file_of_llama_cpp_and_apart(published, tmp_path, name):
    folder, reference = published(name)
    whole = converted_by_llama_cpp(folder, tmp_path / "whole.gguf")
    assert_guesses_like(reference, whole)
    apart = rewrite_gguf(whole, tmp_path / "apart.gguf", without("blk.0.|blk.1."))
    assert_guesses_like(reference, rewrite_gguf(whole, tmp_path / "a.gguf", without("blk.2.")), draft=apart)
    with pytest.raises(framework.UnsupportedError, match=r"apart.gguf.*draft="):
        load(apart)


@pytest.mark.parametrize("name", WITH_ASSISTANTS)
def test_an_assistant_in_a_file_of_llama_cpp(published, tmp_path, name):
    folder, reference = published(name)
    assistant = converted_by_llama_cpp(
        folder.with_name("model-assistant"), tmp_path / "mtp-small-it-F32.gguf"
    )
    assert_guesses_like(reference, framework.convert(folder, tmp_path / "small-it-F32.gguf"))
    assert_guesses_like(
        reference, other := framework.convert(folder, tmp_path / "small.gguf"), draft=assistant
    )
    assert not has_predictor(other)
    with pytest.raises(framework.UnsupportedError, match=r"gemma4 model.*draft="):
        load(assistant)


@pytest.mark.parametrize("name", ["qwen35moe", "flash", "gemma4"])
def test_the_text_never_changes(published, monkeypatch, name):
    monkeypatch.setattr(predictors, "REACH", 16)
    prompts = [random_ids(length, length) for length in (1, 40, 70)]
    options = SAMPLING | {"max_tokens": 70, "overflow": "shift"}

    def write(model):
        together = model.generate_batch(prompts, **options)
        longer = model.generate(prompts[0] + together[0].tokens + [5], **options)
        again = [model.generate(prompts[1], **options) for _ in range(2)]
        return [*together, longer, *again]

    loading = {"context_length": 96, "batch_size": 32, "cache_type": "f16", "quantize": "q8_0"}
    with load(published(name)[0], draft=None, **loading) as model:
        plain = write(model)
    with load(published(name)[0], **loading) as model:
        record_rounds(model, [each.tokens for each in plain])
        guessed = write(model)
        assert not model.runner.drafts.own.is_broken
        assert plugin.TensorType.Q8_0.id in {
            kind for _, kind, *_ in model.runner.drafts.own.engine.recipe.tensors
        }
    assert [each.tokens for each in guessed] == [each.tokens for each in plain]
    assert min(each.timings.accepted_tokens for each in guessed) > 20
    assert guessed[3].timings.cached_tokens


def test_the_model_is_the_same_without_its_layers(published, tmp_path):
    folder = published("qwen35")[0]
    edit_tensors(bare := shutil.copytree(folder, tmp_path / "bare"), without("mtp."))
    with load(folder) as first, load(bare) as second:
        assert first.runner.drafts.own and not second.runner.drafts.own
        assert first.runner.fingerprint == second.runner.fingerprint
        assert not any("token_embd" in name for name, *_ in first.runner.drafts.own.engine.recipe.tensors)


def test_it_is_loaded_only_where_it_can_serve(published, monkeypatch):
    folder = published("gemma4")[0]
    assert has_predictor(folder)
    for options in {"draft": None}, {"draft": "lookup"}, {"kernels": "ggml"}:
        assert not has_predictor(folder, **options)
    with pytest.raises(framework.UnsupportedError, match=r"draft.*kernels"):
        load(folder, draft=folder.with_name("model-assistant"), kernels="ggml")
    monkeypatch.setattr(starting, "available_bytes", lambda: 1000)
    assert not has_predictor(folder)


@pytest.mark.parametrize(
    "change",
    [
        without("mtp.fc"),
        without("mtp.layers"),
        lambda tensors: tensors | {"mtp.fc.weight": tensors["mtp.fc.weight"][:, :5].contiguous()},
        lambda tensors: tensors | {"mtp.fc.weight": tensors["mtp.fc.weight"].int()},
        lambda tensors: tensors | {"mtp.layers.7.unknown": tensors.pop("mtp.fc.weight")},
        lambda tensors: tensors | {"mtp.unknown.weight": tensors["mtp.fc.weight"].clone()},
    ],
)
def test_damaged_layers_are_left_out(published, tmp_path, caplog, change):
    edit_tensors(folder := shutil.copytree(published("qwen35")[0], tmp_path / "model"), change)
    assert not has_predictor(folder)
    assert "predictor is not used" in caplog.text
    assert not has_predictor(framework.convert(folder, tmp_path / "out.gguf"))


def test_layers_that_give_nan_soon_lose_their_odds(published, tmp_path):
    folder = shutil.copytree(published("qwen35")[0], tmp_path / "model")
    edit_tensors(folder, lambda tensors: tensors | {"mtp.fc.weight": tensors["mtp.fc.weight"] * np.nan})
    with load(folder) as model:
        assert (
            model.generate(PROMPT, **SAMPLING).tokens == model.generate(PROMPT, draft=None, **SAMPLING).tokens
        )
        assert model.runner.drafts.own.odds.chance < 0.5


@pytest.mark.parametrize(
    ("name", "message"), [("gemma4moe", "other heads"), ("qwen35", "no predictor for a qwen35")]
)
def test_another_models_assistant(published, tmp_path, name, message):
    folder = shutil.copytree(published(name)[0], tmp_path / "model")
    assistant = shutil.copytree(published("gemma4")[0].with_name("model-assistant"), f"{folder}-assistant")
    assert has_predictor(folder) == (name == "qwen35")
    with pytest.raises(framework.Error, match=f"draft.*{message}"):
        load(folder, draft=assistant)


def test_an_assistant_is_pulled_and_served_as_a_draft(published, hub):
    folder = published("gemma4")[0]
    hub.publish("o/assistant", folder.with_name("model-assistant"))
    assistant = framework.pull("o/assistant")
    assert (assistant / "model.safetensors").exists()
    assert Facts.of(Offer(folder, options={"draft": assistant})).needed_bytes


def test_an_assistant_in_the_hubs_cache(published, tmp_path, caplog):
    folder, assistant = (
        shutil.copytree(
            f"{published('gemma4')[0]}{end}", tmp_path / f"models--a--b{end}/snapshots/{len(end)}"
        )
        for end in ("", "-assistant")
    )
    assert has_predictor(folder)
    edit_config(assistant, backbone_hidden_size=96)
    assert not has_predictor(folder)
    assert "width 96" in caplog.text


@pytest.mark.parametrize(
    ("model", "name", "in_any_folder", "in_its_repository"),
    [
        ("gemma-4-E2B-it-Q4_K_M", "mtp-gemma-4-E2B-it-Q8_0", True, True),
        ("gemma-4-31B-it-UD-Q4_K_XL-00001-of-00002", "gemma-4-31B-it-BF16-MTP", True, True),
        ("gemma-4-E2B-it.i1-IQ3_XXS", "gemma-4-e2b-it-assistant.Q8_0", True, True),
        ("a_b-GGUF_Qwen3.5-4B-Q4_0", "a_b-GGUF_mtp-Qwen3.5-4B", True, True),
        ("gemma-4-E2B-it-qat-Q4_0", "mtp-gemma-4-E2B-it", False, True),
        ("gemma-4-E2B-Q4_0", "mtp-gemma-4-E2B-it", False, False),
        ("Qwen3.6-27B-Q4_0", "mtp-Qwen3.5-27B-Q4_0", False, False),
        ("Qwen3.5-4B-Q4_0", "Qwen3.5-4B-Q8_0", False, False),
    ],
)
def test_whose_predictor_a_name_means(model, name, in_any_folder, in_its_repository):
    found = [bool(gguf_names.predictors(f"{model}.gguf", [f"{name}.gguf"], each)) for each in (False, True)]
    assert found == [in_any_folder, in_its_repository]


def test_a_plugin_whose_predictor_fails(published, caplog):
    broken = attrs.evolve(framework.architectures()["qwen35"], predictor=lambda *_: 1 / 0)
    module, registry = types.ModuleType("mine"), framework.Registry()
    module.architectures, module.read_model = plugin.standard_hooks(broken)
    registry.register(module, "mine")
    with caplog.at_level(logging.WARNING):
        assert not has_predictor(published("qwen35")[0], registry=registry)
    assert "the plugin mine failed" in caplog.text
