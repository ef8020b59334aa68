import random
import time

import numpy as np
import pytest
from support.corpus import MODERN, needs_modern
from support.generation import GREEDY, MEASURING, evaluated, guessing_for_free, record_passes, writing
from support.models import TINY_LLAMA, random_checkpoint, random_ids

import framework
from framework.generation.costs import MOST_ROWS, PassCosts
from framework.generation.speculation.logits import DraftLogits
from framework.generation.speculation.lookup import Lookup
from framework.loading import weight_sizes
from framework.native.bindings import native

PROMPT = random_ids(6) * 5


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"temperature": 0.3, "top_k": 2, "logprobs": 2},
        {"mirostat": 2, "mirostat_tau": 0.5, "repetition_penalty": 1.05},
        {"temperature": 0, "regex": "(abc|abd){9}"},
        {"temperature": 0, "regex": "(abc){30}", "stop": "cabcabcabcab"},
        {"temperature": 0, "overflow": "shift", "context_length": 48},
    ],
)
@pytest.mark.parametrize("kind", ["lookup", "itself", "another"])
def test_a_draft_never_changes_the_text(model, fresh, tiny, kind, options):
    options = {"max_tokens": 60, "seed": 1, "ignore_eos": True, **options}
    draft = {"lookup": "lookup", "itself": model, "another": tiny}[kind]
    with guessing_for_free():
        found = model.generate(PROMPT, draft=draft, **options)
    expected = fresh(PROMPT, draft=None, **options)
    assert (found.tokens, found.text, found.logprobs) == (expected.tokens, expected.text, expected.logprobs)
    assert found.timings.drafted_tokens > 0 or kind == "lookup"
    following = PROMPT + found.tokens
    assert model.generate(following, **GREEDY).tokens == fresh(following, draft=None, **GREEDY).tokens


def test_a_batch_with_drafts(model):
    prompts = [random_ids(4, seed) * 6 for seed in range(3)]
    options = {**GREEDY, "max_tokens": 40, "banned_tokens": range(4, 300)}
    found = model.generate_batch(prompts, draft="lookup", **options)
    assert [each.tokens for each in found] == [
        model.generate(each, draft=None, **options).tokens for each in prompts
    ]
    assert sum(each.timings.accepted_tokens for each in found) > 0


def test_copying_takes_few_passes(model):
    text, passes = random_ids(200), record_passes(model)
    done = model.generate(text, draft="lookup", **writing(text))
    assert done.tokens == text
    assert len(passes) < 40
    assert done.timings.accepted_tokens > 160


def test_guessing_stops_where_it_does_not_pay(tiny):
    # A token recurs, always with something else after it.
    text, passes = [token for last in range(3, 293) for token in (1, last)], record_passes(tiny)
    tiny.generate([299], draft="lookup", **writing(text))
    assert max(passes[20:]) == [1]
    passes.clear()
    tiny.generate([299], draft=tiny, **writing(text))
    assert len(passes) < 1.02 * len(text)  # the draft's included


def test_an_unfit_draft_is_refused(tiny, tiny_folder, smollm2):
    with pytest.raises(framework.OptionError, match="vocabulary"):
        tiny.generate("a", draft=smollm2)
    with framework.load(tiny_folder) as draft:
        stream = tiny.stream("a", draft=draft, **GREEDY)
    with pytest.raises(framework.EngineError, match="draft: the model is closed"):
        stream.result()


def test_guessing_is_the_default_where_results_are_exact(tiny, tiny_folder):
    def n_guesses(model, **options):
        return model.generate(PROMPT, **writing(PROMPT), max_tokens=30, **options).timings.drafted_tokens

    assert n_guesses(tiny) > 0
    assert n_guesses(tiny, draft=None) == n_guesses(tiny, draft_tokens=0) == 0
    with framework.load(tiny_folder, draft=None) as plain:
        assert n_guesses(plain) == 0 < n_guesses(plain, draft="lookup")
    with framework.load(tiny_folder, kernels="ggml") as stock:
        assert n_guesses(stock) == 0
    with framework.load(tiny_folder, kernels="ggml", draft="lookup") as stock:
        assert n_guesses(stock) > 0


def test_a_model_can_be_loaded_with_its_draft(tiny, tiny_folder, tmp_path):
    options = {"seed": 3, "ignore_eos": True, "max_tokens": 40}
    with framework.load(tiny_folder, draft=tiny_folder) as model, guessing_for_free():
        done = model.generate("a", **options)
    assert done.tokens == tiny.generate("a", draft=None, **options).tokens
    # With the same logits and the same random numbers, every guess is right.
    assert done.timings.accepted_tokens > 35
    with pytest.raises(framework.Error, match=r"draft: .*nothing\.gguf"):
        framework.load(tiny_folder, draft=tmp_path / "nothing.gguf")


def test_a_text_that_is_left_early_holds_only_what_was_read(model, fresh):
    session, text = model.session(), PROMPT * 2
    with session.stream(PROMPT, **writing(text)) as stream:
        read = [token for _ in range(9) for token in next(stream).tokens]
    assert stream.result().timings.drafted_tokens > 9
    assert stream.result().tokens == read == text[:9]
    assert session.tokens == PROMPT + read
    done = session.generate(**GREEDY)
    assert (done.tokens, done.timings.prompt_tokens) == (fresh(PROMPT + read, draft=None, **GREEDY).tokens, 1)


@needs_modern
@pytest.mark.parametrize("kernels", [None, "ggml"])
@pytest.mark.parametrize("name", ["qwen35", "granitehybrid", "lfm2"])
def test_a_state_goes_back_to_before_any_guess(name, kernels):
    with framework.load(MODERN / f"{name}.gguf", kernels=kernels, context_length=256) as model:
        engine, ids = model.runner.engine, random_ids(12, n_vocab=model.info.n_vocab)
        for n_kept in 7, 8, 10, 11:
            sequence, other, plain = (engine.create() for _ in range(3))
            engine.expect_guesses(sequence, 4)
            engine.step([(other, ids[1:], 0), (sequence, ids[:11], 5)])
            engine.trim(sequence, n_kept)
            found = engine.step([(sequence, ids[11:], 1)])
            expected = engine.step([(plain, ids[:n_kept] + ids[11:], 1)])
            assert np.linalg.norm(found - expected) <= (5e-3 if kernels else 0) * np.linalg.norm(expected)
            for each in sequence, other, plain:
                engine.release(each)
        assert engine.bytes_in_use() == 0


def test_wrong_guesses_are_not_evaluated_again(model):
    text = [token for last in range(10, 20) for token in (1, 2, 3, 4, 5, 6, last)]
    passes = record_passes(model)
    timings = model.generate([9], draft="lookup", max_tokens=len(text), **writing(text)).timings
    assert timings.drafted_tokens > timings.accepted_tokens > 20
    assert evaluated(passes) == len(text) + timings.drafted_tokens - timings.accepted_tokens


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_branch_is_taken_where_the_drafts_second_choice_is_right(model, fresh, place):
    def second_best(logits, ids):
        if len(ids) % (place + 2) == 0:
            logits[logits.argmax()] = -np.inf

    options = {**GREEDY, "samplers": [second_best], "max_tokens": 70, "draft_tokens": 4}
    passes = record_passes(model)
    with guessing_for_free(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Lookup, "guesses", lambda *_: ([], []))
        done = model.generate([7], draft=model, **options)
    assert done.tokens == fresh([7], draft=None, **options).tokens
    # Each round ends with the token after a branch, where it would have ended with the branch's own.
    assert sum(each[0] > 1 and len(each) > 1 for each in passes) == pytest.approx(70 / (place + 2), abs=2)
    assert done.timings.accepted_tokens >= 70 * (place + 1) // (place + 2) - 2


@pytest.mark.parametrize(
    "constraint",
    [
        {"regex": "[0-9]The quick brown fox[0-9]"},
        {"grammar": 'root ::= [0-9] "The quick brown fox" [0-9]'},
        {"json_schema": {"const": "The quick brown fox"}},
    ],
)
def test_what_a_constraint_forces_is_guessed(tiny, constraint):
    done = tiny.generate("a", seed=1, **constraint)
    assert done.tokens == tiny.generate("a", seed=1, draft=None, **constraint).tokens
    assert done.timings.accepted_tokens == done.timings.drafted_tokens >= 17


def test_guesses_take_no_memory_that_a_text_needs(folders):
    with framework.load(folders["recurrent"]) as model:
        needed = model.runner.engine.footprint.of(100)
    with framework.load(folders["recurrent"], cache_bytes=needed) as model:
        assert model.generate(PROMPT, max_tokens=30, **writing(PROMPT)).tokens == PROMPT


def test_a_model_whose_arithmetic_is_taken_makes_no_guesses(tiny):
    costs = tiny.runner.driver._scheduler.passes._costs
    costs._costs = [max(1, n_rows / 4) for n_rows in range(MOST_ROWS + 1)]

    def guesses_of_each(n_texts):
        prompts = [[first, *PROMPT[:8]] for first in range(n_texts)]
        found = tiny.generate_batch(
            prompts, seed=0, max_tokens=60, banned_tokens=range(5, 300), ignore_eos=True
        )
        return sum(each.timings.drafted_tokens for each in found) / n_texts

    assert guesses_of_each(1) > 30
    assert guesses_of_each(12) == 0


@pytest.mark.parametrize("family", ["llama", "mixtral"])
@pytest.mark.parametrize("in_idle_time", [False, True])
def test_sixteen_bit_weights_get_a_rounded_copy_that_reads_their_cache(
    tmp_path, monkeypatch, family, in_idle_time
):
    monkeypatch.setattr(weight_sizes, "_LEAST_BYTES", 0)
    random_checkpoint(tmp_path, {**TINY_LLAMA, "model_type": family, "tie_word_embeddings": in_idle_time})
    options = {"seed": 1, "ignore_eos": True, "top_k": 0, "top_p": 1, "temperature": 2}
    with framework.load(tmp_path, quantize="bf16", context_length=512) as model, guessing_for_free():
        if in_idle_time:
            model.generate([5], max_tokens=40, **options)
            while not model.runner.drafts.automatic()(0):
                time.sleep(0.01)
        done = model.generate(PROMPT, max_tokens=200, **options)
        assert done.tokens == model.generate(PROMPT, max_tokens=200, draft=None, **options).tokens
        assert done.timings.accepted_tokens > 120


def test_a_draft_scores_only_the_tokens_that_the_text_needs(tmp_path):
    random_checkpoint(tmp_path, {**TINY_LLAMA, "vocab_size": 20_000})
    with framework.load(tmp_path) as model:
        engine, history = model.runner.engine, [5, 9000] * 20
        logits = DraftLogits(engine, 20_000, 8 * engine.output_bytes, history)
        engine.step([(engine.create(), history, 1)], logits=logits.to_fill())
        np.testing.assert_array_equal(logits.whole[:16384], model.logits(history)[:16384])
        assert np.isneginf(logits.whole[16384:]).all()
        history += [19_000] * 40
        assert logits.to_fill().size == 20_000


@pytest.mark.parametrize("seed", range(5))
def test_costs_are_learnt_while_the_machine_changes_its_speed(monkeypatch, seed):
    for name in "record", "needs_reference":
        monkeypatch.setattr(PassCosts, name, MEASURING[name])
    rng, costs, level = random.Random(seed), PassCosts(), 0.01
    for _ in range(600):
        level = rng.choice([0.01, 0.02]) if rng.random() < 0.02 else level
        n_rows, disturbance = rng.choice([1, 1, 2, 4]), 5 if rng.random() < 0.03 else rng.uniform(0.95, 1.05)
        n_rows = 1 if costs.needs_reference(1) else n_rows
        costs.record(1, n_rows, level * (0.6 + 0.4 * n_rows) * disturbance)
    assert [costs.of_rows(2), costs.of_rows(4)] == pytest.approx([1.4, 2.2], rel=0.12)


def test_lookup_finds_the_longest_and_then_the_latest_match():
    rng = random.Random(0)
    text = [rng.randrange(3) for _ in range(200)]
    matches = native.EarlierMatches(text[:5], 6)
    for end in range(6, len(text)):
        found = [
            (size, at)
            for at in range(1, end)
            for size in range(1, min(at, 6) + 1)
            if text[at - size : at] == text[end - size : end]
        ]
        assert matches.push(text[end - 1]) == max(found, default=(0, 0))[::-1]
