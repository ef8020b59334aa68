"""Decoding on a device: few graphs, little sent, and sequences that cannot disturb one another."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
from support.corpus import relative_error
from support.devices import DEVICE
from support.families import GPT_OSS
from support.generation import GREEDY, record_passes
from support.hybrids import GRANITE_HYBRID
from support.isolation import expect_isolation, poisoned_checkpoint
from support.models import QWEN_HYBRID, TINY_LLAMA, random_checkpoint, random_ids

import framework
from framework.generation.context import Context
from framework.generation.generation import Generation
from framework.generation.jobs import Guesses
from framework.generation.speculation.speculator import Speculator
from framework.testing import small_config

EXACT = {"cache_type": "f32", "threads": 1}
TOLERANCE = 2e-2 if DEVICE else 1e-3  # a GPU multiplies in F16
# Every expert is used, so that no near-tie decides.
KINDS = {
    "full": TINY_LLAMA,
    "window": GPT_OSS | {"num_local_experts": 3},
    "alibi": {"model_type": "mpt", "vocab_size": 300, "d_model": 128, "n_layers": 2, "n_heads": 4},
    "mamba": GRANITE_HYBRID | {"num_local_experts": 2},
    "delta": small_config("qwen3_5_text", **QWEN_HYBRID),
}


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    return poisoned_checkpoint(tmp_path_factory.mktemp(request.param), KINDS[request.param])


@pytest.mark.parametrize("gpu_layers", [-1, 2])
def test_padding_changes_nothing(folder, on_devices, gpu_layers):
    """Any of seven sequences check any number of guesses, and take some back."""
    rng = np.random.default_rng(0)
    with (
        framework.load(folder, gpu_layers=gpu_layers, **on_devices, **EXACT) as split,
        framework.load(folder, device="cpu", **EXACT) as local,
    ):
        engines = split.runner.engine, local.runner.engine

        def both(method, *arguments):
            return [getattr(engine, method)(*arguments) for engine in engines]

        held = [both("create")[0] for _ in range(7)]
        # One so much longer that it gets a group of its own.
        both("step", [(each, random_ids(20 + 3 * each if each else 600, each), 0) for each in held])
        for turn in range(20):
            chosen = rng.permutation(held)[: rng.choice([1, 1, 2, 3, 5, 7])].tolist()
            counts = rng.integers(1, 1 + rng.choice([1, 30 // len(chosen) // 2]), len(chosen)).tolist()
            feeds = [(each, random_ids(n, turn + each), n) for each, n in zip(chosen, counts, strict=True)]
            for each, _, count in feeds:
                both("expect_guesses", each, count - 1)
            for found, expected in zip(*both("step", feeds), strict=True):
                assert relative_error(found, expected) < TOLERANCE, (turn, counts)
            for each, _, count in feeds:
                both("trim", each, engines[1].length(each) - int(rng.integers(count)))
        assert engines[0].bytes_in_use() == engines[1].bytes_in_use()


def test_a_nan_stays_in_its_sequence(folder, on_devices):
    with (
        framework.load(folder, **on_devices, **EXACT) as split,
        framework.load(folder, device="cpu", **EXACT) as local,
    ):
        expect_isolation(split.runner.engine, local.runner.engine, TOLERANCE, n_turns=20)


@pytest.fixture
def model(tiny_folder, on_one_device):
    with framework.load(tiny_folder, **on_one_device, **EXACT) as model:
        yield model


def test_speculation_builds_few_graphs(model, tiny, monkeypatch):
    rng, prompt, options = np.random.default_rng(0), random_ids(40), GREEDY | {"max_tokens": 100}
    text = prompt + tiny.generate(prompt, draft=None, **options).tokens

    def guess(job, _):
        """Up to seven, of which some are wrong."""
        right = text[len(job.tokens) : -1][: rng.integers(8)]
        return Guesses([token if rng.random() < 0.7 else 1 for token in right])

    monkeypatch.setattr(Generation, "guess", guess)
    monkeypatch.setattr(Speculator, "observe", lambda *_: True)
    passes = record_passes(model)
    model.generate(prompt, draft="lookup", **options)
    assert {count for (count,) in passes} == {40, *range(1, 9)}
    assert model.runner.engine.counts().graphs_built == 6  # the prompt, and 1, 2, 4, 6 and 8 tokens


def test_sequences_that_come_and_go_build_few_graphs(model):
    engine, rng = model.runner.engine, np.random.default_rng(0)
    held = [engine.create() for _ in range(16)]
    engine.step([(each, random_ids(3 + each), 0) for each in held])
    before = engine.counts()
    for turn in range(60):
        chosen = rng.permutation(held)[: rng.integers(2, 17)].tolist()
        engine.step([(each, [1 + turn], 1) for each in chosen])
        if turn % 10 == 0:  # a newcomer's prompt takes the place of no decoding graph
            engine.release(held.pop(0))
            held.append(engine.create())
            engine.step([(held[-1], random_ids(40), 1)])
    # 2, 4, 6, 8, 12 and 16 sequences, before and after the cache grows; and the prompts.
    assert (engine.counts() - before).graphs_built <= 2 * 6 + 6


def test_the_graphs_that_are_kept_hold_at_most_128_mebibytes(tmp_path, on_one_device):
    sizes = {"vocab_size": 1 << 18, "hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    random_checkpoint(tmp_path, TINY_LLAMA | sizes)
    with framework.load(tmp_path, threads=1, **on_one_device) as model:
        engine = model.runner.engine
        held = [engine.create() for _ in range(64)]
        engine.step([(each, [1], 0) for each in held])

        def builds(n_rows):  # of a mebibyte each
            before = engine.counts()
            engine.step([(each, [1], 1) for each in held[:n_rows]], n_best=[1] * n_rows)
            return (engine.counts() - before).graphs_built

        assert list(map(builds, [64, 48, 32, 1, 32, 64])) == [1, 1, 1, 1, 0, 1]


def test_a_token_sends_only_its_own_numbers_and_a_page_list(model):
    engine = model.runner.engine
    first, second = engine.create(), engine.create()

    def sent(*sequences):
        before = engine.counts()
        engine.step([(each, [1], 1) for each in sequences])
        return (engine.counts() - before).bytes_sent

    own = (
        4 * engine.width + 4 + 8 + 4
    )  # its embedding, its position, its cell, and its place among those read
    assert sent(first) == own
    engine.step([(first, random_ids(900), 0)])
    assert sent(first) == own
    # With a place for each of the mask's 15 spare rows.
    assert sent(first, second) == 2 * (own + 4 * 1024 // 32) + 4 * 15


def test_a_pass_that_found_no_memory_keeps_no_context_alive(tiny_folder, on_devices):
    """Not even until the garbage collector runs."""
    with framework.load(tiny_folder, **on_devices, **EXACT) as model:
        engine = model.runner.engine
        engine.set_budget(engine.footprint.of(64))

        def overfill():
            context = Context(engine)
            engine.step([(context.sequence, random_ids(40), 1)])
            with contextlib.suppress(framework.OutOfMemoryError):
                engine.step([(context.sequence, random_ids(40), 1)])
                pytest.fail("it fitted")
            return weakref.ref(context)

        gc.disable()
        try:
            assert overfill()() is None
        finally:
            gc.enable()
