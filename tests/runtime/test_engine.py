"""Attention, the paged cache and batching, against transformers and against fresh runs."""

import contextlib

import numpy as np
import pytest
import torch
from support.corpus import relative_error
from support.models import TINY_LLAMA, random_checkpoint, random_ids, reference_logits

import framework
from framework.runtime.start import kernel_sets

OURS = kernel_sets()[:-1]
LONG = {**TINY_LLAMA, "max_position_embeddings": 2048}
SHAPES = {
    "grouped": LONG,
    "one key head": {
        **LONG,
        "num_attention_heads": 30,
        "num_key_value_heads": 1,
        "head_dim": 8,
        "hidden_size": 60,
    },
    "odd heads": {**LONG, "hidden_size": 300, "num_attention_heads": 3, "num_key_value_heads": 3},
    "wide heads": {**LONG, "head_dim": 256},
    "small window": {**LONG, "model_type": "mistral", "sliding_window": 5},
    "large window": {**LONG, "model_type": "mistral", "sliding_window": 300},
}


@contextlib.contextmanager
def engine_of(folder, **options):
    with framework.load(folder, **options) as model:
        yield model.runner.engine


def feed(engine, sequence, ids, outputs=1):
    return engine.step([(sequence, ids, outputs)])


def fresh(engine, ids):
    sequence = engine.create()
    logits = feed(engine, sequence, ids)[0]
    engine.release(sequence)
    return logits


def assert_same(engine, found, expected):
    """Bit for bit on our kernels. ggml's choose their method by the batch."""
    assert (
        np.array_equal(found, expected) if engine.kernels in OURS else relative_error(found, expected) < 0.02
    )


@pytest.fixture(scope="module", params=SHAPES)
def shaped(request, tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("shape"), random_ids(600)
    return folder, ids, reference_logits(random_checkpoint(folder, SHAPES[request.param]), ids)


@pytest.fixture(params=kernel_sets())
def engine(request, tiny_folder):
    with engine_of(tiny_folder, kernels=request.param) as opened:
        yield opened


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize(("cache_type", "tolerance"), [("f32", 1e-4), ("f16", 5e-3)])
def test_attention_matches_transformers(shaped, kernels, cache_type, tolerance):
    folder, ids, expected = shaped
    if (kernels, cache_type) == ("ggml", "f16"):
        tolerance *= 4  # it also rounds queries, and the running sum of values, to F16
    with engine_of(folder, kernels=kernels, cache_type=cache_type) as engine:
        sequence = engine.create()
        parts = [ids[:1], ids[1:34], ids[34:511], ids[511:512], ids[512:513], ids[513:599], ids[599:]]
        found = np.concatenate([feed(engine, sequence, part, len(part)) for part in parts])
        assert max(map(relative_error, found, expected)) < tolerance
        assert_same(engine, fresh(engine, ids), found[-1])


@pytest.mark.parametrize("kernels", kernel_sets())
def test_a_quantised_cache_is_close_and_smaller(tmp_path, kernels):
    ids = random_ids(300)
    expected = reference_logits(random_checkpoint(tmp_path, {**LONG, "head_dim": 64}), ids)
    with engine_of(tmp_path, kernels=kernels, cache_type="q8_0") as engine:
        assert relative_error(feed(engine, engine.create(), ids, len(ids)), expected) < 0.03
        assert sum(engine.part_sizes(1)) == 2 * 2 * 2 * 68  # layers, keys and values, heads, two blocks


def test_a_quantised_cache_names_heads_that_it_cannot_hold(tmp_path):
    random_checkpoint(tmp_path, SHAPES["odd heads"])
    with pytest.raises(framework.Error, match=r"multiple of 32 channels.*100"):
        framework.load(tmp_path, cache_type="q8_0")


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    """One layer with a window, and one without."""
    folder = tmp_path_factory.mktemp("windowed")
    mixed = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}
    random_checkpoint(folder, {**LONG, "model_type": "qwen2", **mixed})
    return folder


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_operations_equals_fresh_runs(tiny_folder, windowed, kernels, seed):
    with engine_of(windowed if seed % 2 else tiny_folder, kernels=kernels) as engine:
        mix_operations(engine, seed)


def mix_operations(engine, seed):
    rng = np.random.default_rng(seed)
    held = {engine.create(): [] for _ in range(3)}
    for _ in range(40):
        chosen = int(rng.choice(list(held)))
        match rng.integers(6):
            case 0:
                held[engine.copy(chosen)] = list(held[chosen])
            case 1:
                del held[chosen][rng.integers(engine.earliest(chosen), len(held[chosen]) + 1) :]
                engine.trim(chosen, len(held[chosen]))
            case 2:
                restored = engine.restore(len(held[chosen]), engine.save(chosen))
                held[restored] = held.pop(chosen)
                engine.release(chosen)
            case _:
                batch = [int(each) for each in rng.permutation(list(held))[:3]]
                feeds = [(each, random_ids(rng.choice([1, 1, 7, 45, 90]), rng), 1) for each in batch]
                for (sequence, ids, _), found in zip(feeds, engine.step(feeds), strict=True):
                    held[sequence] += ids
                    assert_same(engine, found, fresh(engine, held[sequence]))
    for sequence in held:
        engine.release(sequence)
    assert engine.bytes_in_use() == 0


def test_copies_share_memory_and_release_returns_it(engine):
    first = engine.create()
    feed(engine, first, random_ids(320))
    copies = [engine.copy(first) for _ in range(10)]
    assert engine.bytes_in_use() == engine.footprint.of(320)
    for sequence in first, *copies:
        engine.release(sequence)
    assert engine.bytes_in_use() == 0


@pytest.mark.parametrize("cache_type", ["f32", "f16", "q8_0"])
def test_a_saved_sequence_moves_between_kernels(tiny_folder, cache_type):
    ids = random_ids(70)
    with (
        engine_of(tiny_folder, cache_type=cache_type) as ours,
        engine_of(tiny_folder, cache_type=cache_type, kernels="ggml") as stock,
    ):
        sequence = ours.create()
        feed(ours, sequence, ids[:-1])
        moved = stock.restore(len(ids) - 1, ours.save(sequence))
        assert relative_error(feed(stock, moved, ids[-1:]), feed(ours, sequence, ids[-1:])) < 0.03
        with pytest.raises(framework.Error, match="wrong size"):
            stock.restore(len(ids) + 1, ours.save(sequence))


@pytest.mark.parametrize("kernels", kernel_sets())
def test_erasing_turns_the_keys_to_their_new_positions(tmp_path, kernels):
    # With one layer, keys and values depend only on their own token, so a shift is exact.
    random_checkpoint(tmp_path, {**TINY_LLAMA, "num_hidden_layers": 1})
    ids = random_ids(150)
    with engine_of(tmp_path, kernels=kernels, cache_type="f32") as engine:
        sequence = engine.create()
        feed(engine, sequence, ids[:-1])
        untouched = engine.copy(sequence)
        engine.erase(sequence, 10, 45)
        assert relative_error(feed(engine, sequence, ids[-1:])[0], fresh(engine, ids[:10] + ids[55:])) < 1e-4
        assert relative_error(feed(engine, untouched, ids[-1:])[0], fresh(engine, ids)) < 1e-4


@pytest.mark.parametrize("kernels", kernel_sets())
def test_a_window_bounds_memory_and_saved_size(tmp_path, kernels):
    random_checkpoint(tmp_path, {**SHAPES["small window"], "sliding_window": 50, "num_hidden_layers": 1})
    ids = random_ids(1500)
    with engine_of(tmp_path, kernels=kernels, cache_type="f32") as engine:
        sequence = engine.create()
        for start in range(0, 1490, 10):
            feed(engine, sequence, ids[start : start + 10], 0)
            assert engine.bytes_in_use() <= engine.footprint.of(10**6, 10) <= engine.footprint.of(96)
        assert sum(engine.part_sizes(1490)) <= sum(engine.part_sizes(50 + 31))
        with pytest.raises(framework.Error, match="cannot go back"):
            engine.trim(sequence, 1000)
        restored, shifted = engine.restore(1490, engine.save(sequence)), engine.copy(sequence)
        assert not engine.erase(shifted, 1400, 80)  # the window would reach what it has let go
        assert engine.erase(shifted, 10, 700)
        expected = fresh(engine, ids)
        for each in sequence, restored, shifted:
            assert relative_error(feed(engine, each, ids[1490:])[0], expected) < 1e-3


def test_one_pass_gives_logits_and_hidden_states(engine):
    texts = random_ids(9), random_ids(5, 1), random_ids(7, 2)
    hidden = np.empty((7, engine.width), np.float32)
    feeds = [(engine.create(), ids, n_logits) for ids, n_logits in zip(texts, (1, 0, 2), strict=True)]
    logits = engine.step(feeds, n_hidden=(0, 5, 2), hidden=hidden)
    assert_same(engine, logits[0], fresh(engine, texts[0]))
    assert_same(engine, logits[2], fresh(engine, texts[2]))
    for rows, ids in (hidden[:5], texts[1]), (hidden[5:], texts[2]):
        alone = np.empty((len(ids), engine.width), np.float32)
        engine.step([(engine.create(), ids, 0)], n_hidden=[len(ids)], hidden=alone)
        assert_same(engine, rows, alone[-len(rows) :])


def test_a_step_beyond_the_budget_changes_nothing(engine):
    engine.set_budget(engine.footprint.of(96))
    sequence, ids = engine.create(), random_ids(100)
    feed(engine, sequence, ids[:40])
    with pytest.raises(framework.OutOfMemoryError):
        feed(engine, sequence, ids[40:])
    assert (engine.length(sequence), engine.bytes_in_use()) == (40, engine.footprint.of(40))
    found = feed(engine, sequence, ids[40:96])[0]
    engine.release(sequence)
    assert_same(engine, found, fresh(engine, ids[:96]))


def test_many_prompts_of_different_lengths_share_a_pass(engine):
    """ggml's form then has a graph many times as large as its first."""
    texts = [random_ids(length, length) for length in range(1, 50)]
    for found, ids in zip(engine.step([(engine.create(), ids, 1) for ids in texts]), texts, strict=True):
        assert_same(engine, found, fresh(engine, ids))


def test_a_stopped_step_changes_nothing(smollm2):
    engine, ids = smollm2.runner.engine, random_ids(1000)
    sequence = engine.create()
    feed(engine, sequence, ids[:5])
    with pytest.raises(framework.CancelledError):
        engine.step([(sequence, ids, 1)], should_stop=lambda: True)
    with pytest.raises(ZeroDivisionError):
        engine.step([(sequence, ids, 1)], should_stop=lambda: 1 / 0)
    assert engine.length(sequence) == 5
    assert_same(engine, feed(engine, sequence, ids[5:9])[0], fresh(engine, ids[:9]))


def test_the_runtime_refuses_what_would_reach_an_assertion(engine):
    sequence = engine.create()
    for feeds in (
        [(sequence, [300], 1)],
        [(sequence, [-1], 1)],
        [(sequence, [], 0)],
        [(sequence, [1], 2)],
        [(sequence, [1], 1), (sequence, [2], 1)],
        [(sequence + 1, [1], 1)],
    ):
        with pytest.raises(framework.Error):
            engine.step(feeds)
    assert engine.length(sequence) == 0


def test_a_trace_gives_the_residual_stream(tmp_path):
    ids = random_ids(9)
    reference = random_checkpoint(tmp_path, TINY_LLAMA)
    expected = reference(torch.tensor([ids]), output_hidden_states=True).hidden_states
    with engine_of(tmp_path, cache_type="f32") as engine:
        found = engine.trace(ids)
        assert engine.bytes_in_use() == 0
    assert [*found] == [*(f"blk.{i}.{part}_norm" for i in (0, 1) for part in ("attn", "ffn")), "output_norm"]
    assert relative_error(found["blk.1.attn_norm"], expected[1][0].detach().numpy()) < 1e-5
