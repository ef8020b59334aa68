"""Every kind of draft against none, while the measured costs swing wildly."""

import contextlib
import functools
import gc
import itertools
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.adapters import random_adapter
from support.families import DEEPSEEK3, GEMMA4_SMALL
from support.generation import MEASURING
from support.models import QWEN_HYBRID, TINY_LLAMA, random_checkpoint, random_ids
from support.predictors import with_assistant, with_predictor

import framework
from framework.generation.costs import PassCosts
from framework.generation.speculation import rounding
from framework.generation.speculation.prices import Prices
from framework.loading import weight_sizes
from framework.testing import small_config

THREE = {"num_hidden_layers": 3, "layer_types": ["linear_attention", "full_attention", "full_attention"]}
WINDOWS = {**TINY_LLAMA, "model_type": "gemma2", "head_dim": 32, "sliding_window": 32}
WRITERS = {
    "adapted": lambda path: random_adapter(path.with_name("lora"), random_checkpoint(path, TINY_LLAMA)),
    "windowed": lambda path: random_checkpoint(path, WINDOWS),
    "hybrid": lambda path: random_checkpoint(path, small_config("qwen3_5_text", **QWEN_HYBRID)),
    "latent": lambda path: random_checkpoint(path, DEEPSEEK3),
    "predictor": lambda path: with_predictor(path, small_config("qwen3_5_text", **QWEN_HYBRID | THREE)),
    "assistant": lambda path: with_assistant(path, GEMMA4_SMALL),
}
STYLES = [
    {"temperature": 0},
    {"temperature": 3, "top_k": 3, "logprobs": 2},
    {"mirostat": 2, "mirostat_tau": 1, "repetition_penalty": 1.1, "presence_penalty": 0.2},
    {"temperature": 2, "xtc_probability": 0.5, "dry_multiplier": 0.5, "no_repeat_ngram_size": 6},
    {"regex": "(the (cat|cow) sat )+", "stop": "cow sat the cow"},
    {"temperature": 2, "banned_tokens": range(4, 257), "banned_strings": ["ab"]},
]


@pytest.fixture
def erratic_costs(monkeypatch):
    rng = random.Random(0)
    record, revised, of_passes = MEASURING["record"], MEASURING["revised"], Prices.of_passes
    monkeypatch.setattr(PassCosts, "needs_reference", MEASURING["needs_reference"])
    monkeypatch.setattr(PassCosts, "record", lambda *given: record(*given[:3], rng.lognormvariate(0, 0.5)))
    monkeypatch.setattr(PassCosts, "revised", lambda *given: revised(*given[:2], rng.uniform(0, 0.3)))
    monkeypatch.setattr(
        Prices, "of_passes", lambda *given: of_passes(*given) * rng.choice([1e-3, 1e-3, 0.1, 3])
    )
    monkeypatch.setattr(weight_sizes, "_LEAST_BYTES", 0)
    monkeypatch.setattr(weight_sizes, "_LEAST_SHARE", 0)


def refuse_late(n_tokens, logits, ids):
    if len(ids) > n_tokens:
        raise ValueError("the sampler's own")


def play(model, drafts, path, seed):
    """What a caller sees of one random use, and how many guesses it took."""
    rng = random.Random(seed)
    # A start of its own, since a shift may use any context that fits.
    prompt = random_ids(rng.randint(4, 30), seed, 256) * 2
    options = {"seed": seed, "max_tokens": rng.choice([3, 25, 50]), "ignore_eos": True, **rng.choice(STYLES)}
    options |= {"draft": drafts[seed % len(drafts)], "draft_tokens": rng.choice([1, 4, 15, 64])}
    kind = rng.choice(["batch", "shift", "session", "session", "failure"])
    if kind == "batch":
        done = model.generate_batch([prompt, prompt[:5], [*prompt, 7]], **options)
    elif kind == "shift":
        done = [model.generate(prompt, **options, overflow="shift", context_length=len(prompt) + 9)]
    elif kind == "failure":
        with contextlib.suppress(framework.OptionError):
            model.generate(prompt, **options, samplers=[functools.partial(refuse_late, len(prompt) + 9)])
        done = [model.generate(prompt, **options)]
    else:
        with model.session() as session:
            with session.stream(prompt, **options) as stream:
                chunks = itertools.islice(stream, rng.randint(1, 12))
                read = [token for chunk in chunks for token in chunk.tokens]
            # Other callers' passes may have taken the stream further.
            assert session.tokens[: len(prompt) + len(read)] == prompt + read
            session.rewind(len(prompt) + len(read) - rng.choice([0, 0, 2]))
            session.save(path / str(seed))
            with session.fork() as fork:
                done = [fork.generate(**options)]
            session.restore(path / str(seed))
            done.append(session.generate([5], **options))
    seen = [(each.tokens, each.text, each.logprobs, each.finish_reason) for each in done]
    return seen, sum(each.timings.accepted_tokens for each in done)


@pytest.mark.usefixtures("erratic_costs")
@pytest.mark.parametrize("family", WRITERS)
def test_nothing_changes_but_speed(tmp_path, family):
    WRITERS[family](folder := tmp_path / "model")
    rng, seeds = random.Random(f"{family}0"), range(16)
    load = functools.partial(framework.load, folder, context_length=256, threads=1)
    same = {"quantize": "bf16", "cache_type": rng.choice(["f16", "q8_0"])}
    same |= {"lora": tmp_path / "lora"} if family == "adapted" else {}
    with load(draft=None, **same) as plain:
        expected = [play(plain, [None], tmp_path, each)[0] for each in seeds]
        limit = rng.choice([2, 12]) * plain.runner.engine.footprint.of(160)
    with (
        load(cache_bytes=limit, batch_size=rng.choice([7, 64]), **same) as model,
        load(quantize="q8_0", draft=None) as smaller,
        ThreadPoolExecutor(3) as pool,
    ):
        use = functools.partial(play, model, ["auto", "auto", "lookup", smaller], tmp_path)
        busy = pool.submit(smaller.generate, [1], max_tokens=100, ignore_eos=True, draft=model)
        found = [*map(use, seeds[:8]), *pool.map(use, seeds[8:])]
        assert [seen for seen, _ in found] == expected
        assert sum(n_accepted for _, n_accepted in found) > 0
        assert len(busy.result().tokens) == 100
        while not (draft := model.runner.drafts.automatic()(1)):
            time.sleep(0.01)
        assert not draft.is_broken
        for each in model, smaller:
            each.runner.driver.budget.prefixes.clear()
            each.runner.driver.budget.last_draft = None
        assert [
            each.bytes_in_use() for each in (model.runner.engine, smaller.runner.engine, draft.engine)
        ] == [0] * 3


@pytest.mark.usefixtures("erratic_costs")
def test_a_dropped_model_is_freed_while_its_copy_is_waiting(tiny_folder, monkeypatch):
    monkeypatch.setattr(rounding.Rounding, "_work", lambda *_: time.sleep(0.001))
    model = framework.load(tiny_folder, quantize="bf16")
    model.generate([1], max_tokens=30, ignore_eos=True)
    engine = weakref.ref(model.runner.engine)
    del model
    gc.collect()
    deadline = time.monotonic() + 60
    while engine() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not engine()
