import math
import random
from functools import partial

import attrs
import numpy as np
import pytest
from support.generation import GREEDY, writing
from support.models import random_ids

import framework
from framework.chat import ChatOptions
from framework.generation.options import GenerationOptions
from framework.generation.retrieval.embedding import EmbeddingOptions
from framework.runtime.options import LoadOptions
from framework.validation import our_names


def test_greedy_text_is_the_argmax_at_each_step(model):
    prompt = random_ids(9)
    done = model.generate(prompt, **GREEDY)
    rows = model.logits(prompt + done.tokens, all_positions=True)[8:-1]
    assert done.tokens == (rows[:, 1:].argmax(1) + 1).tolist()
    assert (done.prompt_tokens, done.finish_reason, done.text) == (9, "length", model.detokenize(done.tokens))
    assert (done.timings.prompt_tokens, done.timings.cached_tokens, done.timings.generated_tokens) == (
        9,
        0,
        11,
    )
    assert done.timings.tokens_per_second > 0


def test_a_seed_repeats_a_text_and_no_seed_does_not(tiny):
    options = {"max_tokens": 20, "ignore_eos": True}
    first, second = tiny.generate("a", **options), tiny.generate("a", **options)
    assert first.tokens != second.tokens
    assert tiny.generate("a", seed=first.seed, **options).tokens == first.tokens


def test_the_end_of_text(tiny):
    done = tiny.generate("a", **writing([5, 6]))
    assert (done.tokens, done.finish_reason) == ([5, 6], "stop")
    assert len(tiny.generate("a", logit_bias={0: 100}, max_tokens=5, ignore_eos=True).tokens) == 5
    assert tiny.generate("a", max_tokens=0).tokens == []


@pytest.mark.parametrize("seed", range(30))
def test_chunks_join_to_the_text_before_the_first_stop(tiny, seed):
    rng = random.Random(seed)
    text = "".join(rng.choices("ab\né😀", k=30))
    stops = ["".join(rng.choices("ab\né😀", k=rng.randint(2, 4))) for _ in range(2)]
    hits = [(text.find(stop) + len(stop), text.find(stop), stop) for stop in stops if stop in text]
    _, end, stop = min(hits, default=(0, len(text), None))
    stream = tiny.stream("a", stop=stops, **writing(tiny.tokenize(text)))
    chunks, done = list(stream), stream.result()
    assert "".join(chunk.text for chunk in chunks) == stream.text == done.text == text[:end]
    assert [token for chunk in chunks for token in chunk.tokens] == done.tokens
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert done.stop_string == stop


def test_a_full_context_ends_the_text_and_a_longer_prompt_is_an_error(folder):
    with framework.load(folder, context_length=16) as model:
        done = model.generate(random_ids(10), ignore_eos=True)
        assert (len(done.tokens), done.finish_reason) == (7, "length")
        for call in model.generate, model.logits, model.stream, lambda ids: model.embed([ids]):
            with pytest.raises(framework.ContextOverflowError, match="17 tokens"):
                call(random_ids(17))


@pytest.mark.parametrize(
    "prompt", [[], [300], [-1], [1.5], [True], b"ab", None, 5, [[1]], np.zeros((2, 2), int), "\ud800"]
)
def test_bad_prompts(tiny, prompt):
    for call in tiny.generate, tiny.logits, tiny.stream, tiny.perplexity, lambda each: tiny.embed([each]):
        with pytest.raises(framework.OptionError):
            call(prompt)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("temperature", each) for each in (-1, math.nan, "1", None)],
        *[("logit_bias", each) for each in ({300: 1}, {"a": 1}, {1: math.nan}, {1: math.inf}, [1])],
        *[("banned_tokens", each) for each in ([300], [-1], "a", 5)],
        *[("stop", each) for each in ("", [1], b"a", ["a"] * 257)],
        *[("draft", each) for each in ("model.gguf", 1)],
        ("max_tokens", -2),
        ("seed", 2**64),
        ("top_p", 1.5),
        ("mirostat", 3),
        ("logprobs", -1),
        ("samplers", [1]),
        ("overflow", "wrap"),
        ("regex", 5),
        ("temprature", 1),
    ],
)
def test_a_bad_option_is_named(tiny, name, value):
    with pytest.raises(framework.OptionError, match=name):
        tiny.generate("a", **{name: value})


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_extreme_options_gives_a_text(tiny, seed):
    extremes = {
        "temperature": [1e-38, 1e29, np.float32(2)],
        "top_k": [0, 1, 299, 2**31 - 1, np.int64(3)],
        "repetition_penalty": [1e-3, 1e3],
        "repetition_window": [-1, 0, 2**31 - 1],
        "frequency_penalty": [-1e3, 1e3],
        "mirostat": [0, 1, 2],
        "mirostat_tau": [0, 100],
        "mirostat_eta": [0, 10],
        "dry_multiplier": [1e3],
        "dry_base": [1, 1e3],
        "dry_breakers": [[], "ab"],
        "logit_bias": [{7: 9e29}, {np.int32(7): -9e29}],
        "banned_tokens": [range(1, 299), np.array([4])],
        "logprobs": [0, 1024],
        "top_a": [1e29],
        "repetition_slope": [0, 0.5],
        "banned_strings": ["a", ["bab", "é" * 256]],
        **{
            name: [1e-300, 1e29]
            for name in ("top_n_sigma", "smoothing_factor", "dynatemp_range", "dynatemp_exponent")
        },
        **{
            name: [0, 1]
            for name in ("top_p", "min_p", "typical_p", "tfs_z", "xtc_probability", "xtc_threshold")
        },
    }
    rng = random.Random(seed)
    options = {name: rng.choice(values) for name, values in extremes.items() if rng.random() < 0.5}
    assert len(tiny.generate("abab", max_tokens=20, ignore_eos=True, seed=seed, **options).tokens) == 20


@pytest.mark.parametrize(("other", "ours"), our_names(attrs.fields_dict(GenerationOptions)).items())
def test_another_tools_name_for_an_option_leads_to_ours(tiny, tiny_folder, other, ours):
    calls = {
        LoadOptions: partial(framework.load, tiny_folder),
        GenerationOptions: partial(tiny.generate, "a"),
        ChatOptions: partial(tiny.chat, [{"role": "user", "content": "a"}]),
        EmbeddingOptions: partial(tiny.embed, "a"),
    }
    call = next(call for kind, call in calls.items() if ours in attrs.fields_dict(kind))
    with pytest.raises(framework.OptionError, match=f"no option {other}; did you mean {ours}[?]"):
        call(**{other: 1})


def test_control_tokens_count_only_with_special(tiny):
    text = "a<|endoftext|>"
    assert tiny.prompt_ids(text, special=True) == [*tiny.tokenize("a"), 0]
    assert tiny.prompt_ids("", special=True) == [0]
    for special, count in (False, len(text)), (True, 2):
        options = {"special": special, "max_tokens": 1}
        results = [tiny.generate(text, **options), tiny.session().stream(text, **options).result()]
        assert {done.prompt_tokens for done in results + tiny.generate_batch([text], **options)} == {count}
    with pytest.raises(framework.OptionError, match="special"):
        tiny.generate(text, special="no")


def test_a_call_that_was_meant_otherwise_gets_advice(tiny):
    messages = [{"role": "user", "content": "a"}]
    for call, advice in [
        (partial(tiny.generate, ["a", "b"]), "generate_batch takes"),
        (partial(tiny.generate, messages), "chat takes"),
        (partial(tiny.chat, messages, tempalte="alpaca"), "did you mean template"),
        (partial(tiny.session().append, "a", max_tokens=5), "the options here are overflow, keep$"),
    ]:
        with pytest.raises(framework.OptionError, match=advice):
            call()


def test_reused_logits_never_reach_another_text(model, fresh):
    """A stream keeps its last logits while others step, and a prompt that ends there starts from them."""
    paused = model.stream("abc", **GREEDY)
    ids = model.tokenize("abc") + [next(paused).tokens[0] for _ in range(4)]
    model.generate("something else", **GREEDY)
    assert model.generate(ids[:-1], **GREEDY).tokens == fresh(ids[:-1], **GREEDY).tokens
    assert paused.result().tokens == fresh("abc", **GREEDY).tokens


def test_a_lone_text_takes_turns_between_two_arrays(tiny, monkeypatch):
    step, seen = tiny.runner.engine.step, []
    monkeypatch.setattr(tiny.runner.engine, "step", lambda *given: seen.append(step(*given)) or seen[-1])
    tiny.generate("abc", **GREEDY)
    assert (len(seen), len(set(map(id, seen)))) == (12, 2)
