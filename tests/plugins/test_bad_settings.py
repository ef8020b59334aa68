"""Whatever a setting holds, a model runs or is refused by name. A `PluginError` would be a bug of ours."""

import json
import random

import pytest
from support.corpus import MODERN, needs_modern
from support.families import DEEPSEEK3, GEMMA4_EXPERTS, GEMMA4_SMALL, GLM4_MOE, GPT_OSS
from support.hybrids import GRANITE_HYBRID, LFM2, LFM2_MOE, NEMOTRON_MOE
from support.models import QWEN_EXPERTS, QWEN_HYBRID, YARN, edit_config, longrope, random_checkpoint

import framework
from framework.plugin import Gguf, Source
from framework.testing import small_config

ODD = [
    0,
    -1,
    1,
    3,
    0.5,
    1e-300,
    2**31 - 1,
    1e308,
    True,
    "x",
    [],
    [0],
    [1, 0],
    [[1]],
    ["x"] * 2,
    {},
    {"a": {}},
]
CONFIGS = [
    *(GEMMA4_SMALL, GEMMA4_EXPERTS, GPT_OSS, DEEPSEEK3, GLM4_MOE),
    small_config("phi3", rope_parameters=longrope(16)),
    small_config("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0}),
    small_config("qwen3", rope_parameters={**YARN, "mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 8.0}),
    small_config("mixtral"),
    small_config("qwen2_moe", **QWEN_EXPERTS),
    small_config("qwen3_next", **QWEN_HYBRID, **QWEN_EXPERTS),
    small_config("qwen3_5_text", **QWEN_HYBRID),
    *(
        small_config(name)
        for name in ("smollm3", "olmo3", "glm4", "granite", "ministral3", "gemma2", "gemma3_text")
    ),
    *(LFM2, LFM2_MOE, GRANITE_HYBRID, NEMOTRON_MOE),
]
_TRIES = 2  # for each setting


def expect_no_bug(path, **options):
    try:
        with framework.load(path, threads=1, context_length=2048, **options) as model:
            model.logits([1, 2, 3])
    except framework.Error as error:
        assert not isinstance(error, framework.PluginError), options


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config["model_type"])
def test_a_config(tmp_path, config):
    random_checkpoint(tmp_path, config)
    sound, rng = json.loads((tmp_path / "config.json").read_text()), random.Random(0)
    rope = sound.get("rope_parameters", {})
    changes = [{key: odd} for key in sound for odd in rng.sample([None, *ODD], _TRIES)]
    changes += [{"rope_parameters": {**rope, key: odd}} for key in rope for odd in rng.sample(ODD, _TRIES)]
    for change in changes:
        edit_config(tmp_path, **sound | change)
        expect_no_bug(tmp_path)


@needs_modern
@pytest.mark.parametrize("path", sorted(MODERN.glob("*.gguf")), ids=lambda path: path.stem)
def test_a_gguf_file(path):
    stated, rng = Gguf(Source((path,))).values, random.Random(0)
    for key in stated:
        if key.startswith(f"{stated['general.architecture']}."):
            for odd in rng.sample(ODD, _TRIES):
                expect_no_bug(path, overrides={key: odd})
