"""A model's own sampling settings, from generation_config.json and from GGUF's keys."""

import json
import shutil

import gguf
import pytest
import torch
import transformers
from support.cli import run_cli
from support.models import random_ids
from support.server import serving

import framework

CONFIG = {"do_sample": True, "temperature": 1.7, "top_k": 7, "top_p": 0.6, "min_p": 0.05}
OPTIONS = {"temperature": 1.7, "top_k": 7, "top_p": 0.6, "min_p": 0.05}
OURS = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0}
SEEDED = {"seed": 3, "max_tokens": 24, "ignore_eos": True}


@pytest.fixture
def stating(tiny_folder, tmp_path):
    def make(**config):
        folder = shutil.copytree(tiny_folder, tmp_path / "model", dirs_exist_ok=True)
        (folder / "generation_config.json").write_text(json.dumps(config))
        (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
        return folder

    return make


@pytest.fixture(scope="module")
def plain(tiny_folder):
    with framework.load(tiny_folder, threads=1) as model:
        yield model


def sampling(**keys):
    return {f"general.sampling.{key}": value for key, value in keys.items()}


def test_every_call_uses_them_unless_its_caller_says_otherwise(stating, plain):
    own, ours = plain.generate("a", **SEEDED, **OPTIONS).tokens, plain.generate("a", **SEEDED).tokens
    assert own != ours
    with framework.load(stating(**CONFIG), threads=1) as model:
        assert model.info.generation_defaults == OPTIONS
        assert model.generation_options(top_k=2) == framework.GenerationOptions(**OPTIONS | {"top_k": 2})
        for given, expected in ({}, own), (OURS, ours):
            assert model.generate("a", **SEEDED, **given).tokens == expected
            assert model.generate_batch(["a"], **SEEDED, **given)[0].tokens == expected
            assert model.session().stream("a", **SEEDED, **given).result().tokens == expected
            assert model.chat([{"role": "user", "content": "a"}], **SEEDED, **given).tokens == expected


def test_a_greedy_config_writes_what_transformers_does(stating):
    folder = stating(do_sample=False, repetition_penalty=1.5, max_new_tokens=30)
    prompt = random_ids(150)  # past our usual window for the penalty
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = reference.generate(torch.tensor([prompt]))[0, len(prompt) :].tolist()
    with framework.load(folder, threads=1, cache_type="f32") as model:
        assert model.generate(prompt).tokens == expected
        assert model.generate(prompt, repetition_window=64).tokens != expected
        assert len(model.generate(prompt, max_tokens=None, ignore_eos=True).tokens) > 30


def test_convert_writes_llama_cpps_keys(stating, tmp_path):
    folder = stating(**CONFIG, repetition_penalty=2, typical_p=0.9, stop_strings=["x", "é"], max_new_tokens=9)
    out = framework.convert(folder, tmp_path / "out.gguf")
    fields, keys = gguf.GGUFReader(out).fields, gguf.Keys.General
    assert fields[keys.SAMPLING_TEMP].contents() == pytest.approx(1.7)
    assert fields[keys.SAMPLING_TOP_K].contents() == 7
    assert fields[keys.SAMPLING_PENALTY_REPEAT].types == [gguf.GGUFValueType.FLOAT32]
    again = framework.convert(out, tmp_path / "again.gguf", overrides=sampling(top_k=3))
    defaults = framework.sniff(folder).generation_defaults
    assert defaults["stop"] == ["x", "é"]
    assert framework.sniff(out).generation_defaults == defaults
    assert framework.sniff(again).generation_defaults == defaults | {"top_k": 3}


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"temp": -1, "top_k": -1}, {"temperature": 0, "top_k": 0}),
        ({"top_k": 5.0, "penalty_last_n": 8}, {"top_k": 5, "repetition_window": 8}),
        ({"mirostat": 2, "sequence": "top_k"}, {"mirostat": 2}),
        (
            {"sequence": "Temp;top_n_sigma;min-p;typ_p", "min_p": 0.1, "penalty_repeat": 1.2},
            {"samplers": ["temperature", "min_p", "typical"], "min_p": 0.1}
            | {"top_k": 0, "top_p": 1, "repetition_penalty": 1},
        ),
    ],
)
def test_keys_mean_what_they_do_in_llama_cpp(tiny_folder, plain, keys, options):
    with framework.load(tiny_folder, threads=1, overrides=sampling(**keys)) as model:
        assert model.info.generation_defaults == options
        assert model.generate("a", **SEEDED).tokens == plain.generate("a", **SEEDED, **options).tokens


@pytest.mark.parametrize("bad", ["hot", True, [1], {"a": 1}, float("nan"), float("inf"), 10**400, -2.5e9])
@pytest.mark.parametrize(
    ("key", "option", "good"),
    [("top_p", "top_p", 1), ("mirostat", "mirostat", 0), ("sequence", "samplers", ())],
)
def test_an_unusable_value_fails_only_the_calls_that_need_it(stating, key, option, good, bad):
    with framework.load(stating(**{key: bad}), threads=1) as model:
        json.dumps(model.info.generation_defaults, allow_nan=False)
        with pytest.raises(framework.OptionError, match=f"model's files.*give {option} yourself"):
            model.generate("a", max_tokens=1)
        assert model.generate("a", max_tokens=1, ignore_eos=True, **{option: good}).tokens


@pytest.mark.parametrize(
    "name", ["ngram1", "ngram2", "ngram3", "words", "first", "bias", "new", "all", "both"]
)
def test_bans_and_least_lengths_write_what_transformers_does(stating, plain, tmp_path, name):
    prompt = random_ids(12)
    prompt += plain.generate(prompt, temperature=0, max_tokens=6, ignore_eos=True).tokens + prompt
    free = plain.generate(prompt, temperature=0, max_tokens=40, ignore_eos=True).tokens
    ending = {"sequence_bias": [[[0], 50.0]]}
    config = {
        **{f"ngram{size}": {"no_repeat_ngram_size": size} for size in (1, 2, 3)},
        "words": {"bad_words_ids": [[0], [prompt[-1], free[0]], free[2:5], free[7:8]]},
        "first": {"begin_suppress_tokens": free[:2]},
        "bias": {"sequence_bias": [[free[:2], float("-inf")], [[free[0], 9], 40.0], [[9, 9], 0.5]]},
        "new": ending | {"min_new_tokens": 7, "bad_words_ids": [[0]]},
        "all": ending | {"min_length": len(prompt) + 5},
        "both": ending | {"min_length": len(prompt) + 5, "min_new_tokens": 2},
    }[name]
    if name.startswith("ngram"):  # makes it repeat itself
        config["sequence_bias"] = [[[token], 30.0] for token in (5, 6, 7)]
    folder = stating(do_sample=False, max_new_tokens=40, eos_token_id=0, **config)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = [
        each for each in reference.generate(torch.tensor([prompt]))[0, len(prompt) :].tolist() if each
    ]
    for path in folder, framework.convert(folder, tmp_path / "out.gguf"):
        with framework.load(path, threads=1, cache_type="f32") as model:
            json.dumps(model.info.generation_defaults, allow_nan=False)
            assert model.generate(prompt).tokens == model.generate(prompt, draft="lookup").tokens == expected
            others = model.info.generation_defaults.keys() - {"temperature", "max_tokens"}
            assert (
                model.generate(prompt, ignore_defaults=others - {"sequence_bias"} or others).tokens
                != expected
            )


@pytest.mark.parametrize(
    ("name", "value", "needing", "free"),
    [
        ("num_beams", 4, {}, {"max_tokens": 0}),
        ("eta_cutoff", 0.001, {}, {"temperature": 0}),
        ("penalty_alpha", 0.6, {"temperature": 0}, {}),
        ("exponential_decay_length_penalty", [5, 1.1], {"ignore_eos": False}, {}),
    ],
)
def test_what_is_not_implemented_fails_only_the_calls_that_need_it(
    stating, plain, tmp_path, name, value, needing, free
):
    folder = stating(**{name: value})
    for path in folder, framework.convert(folder, tmp_path / "out.gguf"):
        with framework.load(path, threads=1) as model:
            with pytest.raises(framework.OptionError, match=rf'ignore_defaults=\["{name}"\]'):
                model.generate("a", **SEEDED | needing)
            for given in free, needing | {"ignore_defaults": name}:
                assert (
                    model.generate("a", **SEEDED | given).tokens
                    == plain.generate("a", **SEEDED | given).tokens
                )


def test_flags_and_requests_can_do_without_a_default(stating):
    folder = stating(num_beams=4)
    run = ("run", folder, "-p", "a", "-n", "1", "-t", "1")
    assert "--ignore-default num_beams" in run_cli(*run).stderr
    assert run_cli(*run, "--ignore-default", "num_beams").returncode == 0
    assert not framework.sniff(folder, overrides=sampling(num_beams=1)).generation_defaults
    with serving(folder) as server:
        for more, status in ({}, 400), ({"ignore_defaults": ["num_beams"]}, 200):
            assert server.post("/v1/completions", json={"prompt": "a", **more}).status_code == status


def test_what_is_absent_null_or_off(stating):
    off = {"num_beams": 1, "guidance_scale": 1.0, "eta_cutoff": 0.0, "token_healing": False, "top_h": None}
    assert framework.sniff(stating(do_sample=True, top_k=None, **off)).generation_defaults == {}
    with pytest.raises(framework.FormatError, match="do_sample"):
        framework.sniff(stating(do_sample="no"))


def test_commands(stating, plain):
    folder = stating(**CONFIG, max_new_tokens=24)
    assert "temperature = 1.7, top_k = 7" in run_cli("inspect", folder).stdout
    run = ("run", folder, "-p", "a", "-s", "3", "-t", "1", "--ignore-eos")
    ours = ("--temp", "0.8", "--top-k", "40", "--top-p", "0.95", "--min-p", "0")
    for flags, options in ((), OPTIONS), (ours, {}):
        done = run_cli(*run, *flags)
        assert done.stdout.startswith(plain.generate("a", **SEEDED, **options).text)
        assert "context" not in done.stderr


def test_requests(stating, plain):
    stop = plain.generate("a", **SEEDED, **OPTIONS).text[-3:]
    stated = OPTIONS | {"stop": [stop]}
    with serving(stating(**CONFIG, stop_strings=stop, max_new_tokens=24)) as server:
        for given in {}, OURS | {"stop": []}:
            expected = plain.generate("a", **SEEDED, **stated | given).text
            body = {"prompt": "a", "seed": 3, "ignore_eos": True, **given}
            reply = server.post("/v1/completions", json=body | {"max_tokens": 24}).json()
            assert reply["choices"][0]["text"] == expected
            reply = server.post("/api/v1/generate", json=body | {"max_length": 24}).json()
            assert reply["results"][0]["text"] == expected
            messages = [{"role": "user", "content": "a"}]
            reply = server.post("/v1/chat/completions", json=body | {"messages": messages}).json()
            assert reply["choices"][0]["message"]["content"].strip() == expected.strip()
