"""What guessing costs where it cannot pay, counted in rows and in a draft's steps."""

import random

import pytest
from support.generation import MEASURING, evaluated, guessing_for_free, record_passes, writing
from support.models import random_checkpoint, random_ids

import framework
from framework.generation.costs import MOST_ROWS, PassCosts
from framework.generation.speculation import rounding
from framework.generation.speculation.drafts import PREFILL_SHARE
from framework.loading import weight_sizes

DEAR_ROW = 0.5  # of a pass, as with experts
DRAFT_COST = 0.15


@pytest.fixture
def dear(tiny):
    costs = tiny.runner.driver._scheduler.passes._costs
    costs._costs = [1 + DEAR_ROW * (n_rows - 1) for n_rows in range(MOST_ROWS + 1)]
    return tiny


@pytest.fixture
def small(tiny, tiny_folder):
    with framework.load(tiny_folder) as draft:
        draft.runner.pass_bytes = DRAFT_COST * tiny.runner.pass_bytes
        yield draft


def slowdown(model, calls, draft):
    """Of the decoding, beside that without guesses."""
    passes, steps = record_passes(model), [] if draft == "lookup" else record_passes(draft)
    cost = n_tokens = 0
    for prompt, text in calls:
        passes.clear()
        model.generate(prompt, draft=draft, max_tokens=len(text), ignore_eos=True, **writing(text))
        cost += sum(1 + DEAR_ROW * (sum(each) - 1) for each in passes[1 - len(text) :])
        n_tokens += len(text) - 1
    return (cost + DRAFT_COST * sum(1 + PREFILL_SHARE * (count - 1) for [count] in steps)) / n_tokens


def test_short_calls_learn_together_that_lookup_misleads(dear):
    def never_quoting(seed):
        ids = random.Random(seed).sample(range(3, 250), 14)
        return [*ids[:8], ids[8], *ids[:6]], [ids[6], *ids[9:]]

    assert slowdown(dear, map(never_quoting, range(100)), "lookup") < 1.02


@pytest.mark.parametrize(("n_prompt", "n_new", "n_calls"), [(5, 8, 150), (5, 240, 5), (400, 8, 30)])
def test_a_useless_draft_costs_next_to_nothing(dear, small, n_prompt, n_new, n_calls):
    calls = [
        (random_ids(n_prompt, seed), random.Random(seed).sample(range(3, 256), n_new))
        for seed in range(n_calls)
    ]
    assert slowdown(dear, calls, small) < 1.02


def test_a_draft_comes_back_once_it_is_right_again(tiny, small):
    options = {"draft": small, "seed": 1, "temperature": 3, "ignore_eos": True, "max_tokens": 200}
    tiny.generate([1], **options)
    tiny.runner.drafts.given[small.runner].odds.chance = 0.1
    found = [tiny.generate(random_ids(40, seed), **options).timings.accepted_tokens for seed in range(5)]
    assert found[0] < 100 < found[-1]


def test_a_long_prompt_is_not_read_again_for_a_few_tokens(tiny, small):
    steps = record_passes(small)
    tiny.generate(random_ids(400), draft=small, seed=1, temperature=3, ignore_eos=True, max_tokens=14)
    assert evaluated(steps) == 0


def test_rows_that_a_disturbance_made_look_dear_get_another_try():
    costs, record = PassCosts(), MEASURING["record"]
    for n_rows, seconds in (1, 1), (2, 5), (2, 5):
        record(costs, 1, n_rows, seconds)
    assert costs.of_guesses(1, 1) > 1
    for _ in range(1100):
        record(costs, 1, 1, 1)
    assert costs.of_guesses(1, 1) < 0.1


def test_a_pass_is_not_compared_with_one_of_another_text(tiny, monkeypatch):
    for name in "record", "needs_reference":
        monkeypatch.setattr(PassCosts, name, MEASURING[name])
    tiny.generate([1], max_tokens=3, ignore_eos=True)
    text, passes = random_ids(20), record_passes(tiny)
    tiny.generate(text * 2, draft="lookup", max_tokens=10, **writing(text))
    assert passes[1] == [1] < passes[2]


def test_the_copy_holds_up_no_first_token_and_no_batch(tiny_folder, monkeypatch):
    slices = []
    monkeypatch.setattr(weight_sizes, "_LEAST_BYTES", 0)
    monkeypatch.setattr(rounding, "_use_idle_time", lambda _: None)
    monkeypatch.setattr(rounding.Rounding, "_work", lambda _, seconds: slices.append(seconds))
    with framework.load(tiny_folder, quantize="bf16") as model:
        model.generate_batch([[1], [2]], max_tokens=100, temperature=0, ignore_eos=True, draft_tokens=1)
        slices[:] = slices[20:]  # one text may outlast the other
        model.generate([1], max_tokens=1)
        assert not slices
        model.generate([1], max_tokens=5, ignore_eos=True)
        assert slices


def test_a_draft_stays_within_its_own_short_context(tiny, tmp_path):
    config = {"vocab_size": 300, "n_embd": 64, "n_layer": 1, "n_head": 2, "n_positions": 32}
    random_checkpoint(tmp_path, {"model_type": "gpt2", **config})
    options = {"seed": 1, "ignore_eos": True, "max_tokens": 80}
    with framework.load(tmp_path) as draft, guessing_for_free():
        assert tiny.generate([1], draft=draft, **options).tokens == tiny.generate([1], **options).tokens
