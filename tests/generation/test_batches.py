"""Progress, cancelling and errors in the calls that take many prompts."""

import asyncio
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.models import random_ids

import framework

CALLS = {
    "generate_batch": lambda model, prompts, **options: model.generate_batch(
        prompts, max_tokens=1, **options
    ),
    "embed": lambda model, prompts, **options: model.embed(prompts, **options),
    "aembed": lambda model, prompts, **options: asyncio.run(model.aembed(prompts, **options)),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    with framework.load(tiny_folder, threads=1, context_length=64) as model:
        yield model


def test_progress_counts_prompts_and_cancels(tiny, call):
    prompts, shares = [[each, 1] for each in range(150)], []
    assert len(call(tiny, prompts, progress=shares.append)) == 150
    assert shares == [done / 150 for done in range(151)]
    with pytest.raises(framework.CancelledError):
        call(tiny, prompts, progress=lambda share: share < 0.1)
    assert len(call(tiny, [], progress=shares.append)) == 0
    assert len(call(tiny, prompts[:2])) == 2
    with pytest.raises(framework.OptionError, match="progress must be a function"):
        call(tiny, prompts, progress=True)


@pytest.mark.parametrize("bad", [[], [10**6], None, "\ud800", [1] * 65])
def test_a_bad_prompt_is_named(tiny, call, bad):
    with pytest.raises(framework.Error, match=r"^(prompts|texts)\[2\]: "):
        call(tiny, ["a", "b", bad, "c"])


def test_a_bad_option_blames_no_prompt(tiny):
    with pytest.raises(framework.OptionError, match=r"^(?!prompts)"):
        tiny.generate_batch(["a"], regex="(")


def test_a_prompt_too_long_for_the_budget_is_named(tiny_folder, call):
    with framework.load(tiny_folder, threads=1, context_length=8192) as model:
        room = model.runner.engine.footprint.of(2048)
    with (
        framework.load(tiny_folder, threads=1, context_length=8192, cache_bytes=room) as model,
        pytest.raises(framework.ContextOverflowError, match=r"\[1\]: .*cache_bytes"),
    ):
        call(model, ["a", random_ids(8000)])


def test_a_prompt_that_computes_nan_is_named(tiny_folder, tmp_path, call):
    path = shutil.copytree(tiny_folder, tmp_path / "model") / "model.safetensors"
    tensors = load_file(path)
    tensors["model.embed_tokens.weight"][7] = np.nan
    save_file(tensors, path)
    with (
        framework.load(path.parent, threads=1) as model,
        pytest.raises(framework.EngineError, match=r"\[140\]: .*NaN"),
    ):
        call(model, [[1, 2]] * 140 + [[1, 7], [1, 3]])
