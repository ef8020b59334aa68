import numpy as np
import pytest
from support.generation import GREEDY, evaluated, record_passes
from support.models import TINY_LLAMA, random_checkpoint, random_ids

import framework

SHIFT = {**GREEDY, "overflow": "shift", "keep": 4, "context_length": 64}


def test_shifting_keeps_the_start_and_evaluates_nothing_twice(tmp_path):
    # With one layer, keys and values depend on no other token, so a shifted cache equals a fresh one.
    random_checkpoint(tmp_path, {**TINY_LLAMA, "num_hidden_layers": 1})
    with framework.load(tmp_path, cache_type="f32") as model:
        prompt, passes = random_ids(60), record_passes(model)
        done = model.generate(prompt, **{**SHIFT, "max_tokens": 50, "logprobs": 0})
        assert evaluated(passes) == 60 + 49
        window = prompt[:4] + (prompt + done.tokens)[4 + 2 * 30 : -1]
        assert done.logprobs[-1].logprob == pytest.approx(
            model.log_likelihood(window, done.tokens[-1:]), abs=1e-3
        )


@pytest.mark.parametrize("limit", [105, 128, 169])
def test_a_window_shifts_alike_however_it_was_filled(folders, limit):
    options = {**SHIFT, "context_length": limit, "keep": 1, "logprobs": 0}
    found = []
    for batch_size in 1, 7, 256:
        with framework.load(folders["mixed"], batch_size=batch_size, threads=1) as model:
            passes = record_passes(model)
            found.append([each.logprob for each in model.generate(random_ids(limit), **options).logprobs])
            assert evaluated(passes) == limit + 11
    assert found[0] == found[1] == found[2]


def test_a_shifted_window_never_goes_back_into_what_it_lost(tmp_path):
    config = {**TINY_LLAMA, "model_type": "mistral", "sliding_window": 32, "num_hidden_layers": 1}
    random_checkpoint(tmp_path, config)
    options = {**SHIFT, "context_length": 120, "keep": 0, "logprobs": 0}
    with framework.load(tmp_path, cache_type="f32") as model:
        session = model.session()
        session.generate(random_ids(120), **{**options, "max_tokens": 3})
        session.save(tmp_path / "saved")
        for back in range(1, 8):
            text = session.tokens[60:-back]
            for each in session.fork(), model.restore_session(tmp_path / "saved"):
                [found, *_] = each.generate(text, **options).logprobs
                assert found.logprob == pytest.approx(model.log_likelihood(text, [found.token]), abs=1e-3)


def test_learned_positions_are_computed_again(folders):
    with framework.load(folders["learned"]) as model:
        prompt = random_ids(64)
        first, *rest = model.generate(prompt, **SHIFT).tokens
        assert rest == model.generate([*prompt[:4], *prompt[34:], first], **GREEDY).tokens[:11]


def test_a_recurrent_state_just_goes_on(folders):
    with framework.load(folders["recurrent"]) as model:
        prompt, passes = random_ids(100), record_passes(model)
        done = model.generate(prompt, **SHIFT)
        assert evaluated(passes) == 100 + 11
        assert done.tokens == model.generate(prompt, **GREEDY).tokens


def test_a_long_prompt_loses_the_oldest_tokens_after_the_kept_ones(tiny):
    prompt = random_ids(100)
    done = tiny.generate(prompt, **SHIFT)
    assert (done.prompt_tokens, done.dropped_tokens) == (40, 60)
    assert done.tokens == tiny.generate(prompt[:4] + prompt[64:], **GREEDY).tokens


@pytest.mark.parametrize("in_session", [False, True])
def test_a_growing_text_is_never_evaluated_again(tiny, in_session):
    target, text, passes = tiny.session() if in_session else tiny, random_ids(20), record_passes(tiny)
    for turn in range(20):
        text += random_ids(5, turn)
        text += target.generate(text, **SHIFT).tokens
    assert evaluated(passes) == len(text) - 1


def test_a_shifted_context_serves_no_exact_request(tiny, tiny_folder, tmp_path):
    prompt, session = random_ids(64), tiny.session()
    for target in tiny, session:
        window = prompt[:4] + (prompt + target.generate(prompt, **SHIFT).tokens)[34:]
    session.save(tmp_path / "saved")
    with framework.load(tiny_folder) as other:
        restored = other.restore_session(tmp_path / "saved")
        assert restored.fork().generate(**SHIFT).timings.prompt_tokens == 1
        expected = other.logits(window)
        for target in tiny, session, restored:
            assert np.array_equal(target.logits(window), expected)


SMART = {**GREEDY, "max_tokens": 4, "overflow": "smart", "keep": 8, "context_length": 212}


def test_a_smart_cut_stays_in_place_for_most_turns(model, fresh):
    story, costs = random_ids(1000), []
    for end in range(300, 540, 10):
        prompt = story[:8] + story[end - 205 : end]
        done = model.generate(prompt, **SMART)
        costs.append(done.timings.prompt_tokens)
        assert 108 <= done.prompt_tokens <= 208
        assert done.tokens == fresh(prompt[:8] + prompt[8 + done.dropped_tokens :], **GREEDY).tokens[:4]
    assert sum(cost <= 10 for cost in costs) >= 16


def test_a_prompt_that_fits_is_never_cut_whatever_came_before(tiny):
    story = random_ids(400)
    first = tiny.generate(story, **SMART)
    for length in 150, 205, 212:
        prompt = story[:8] + story[8 - length :]
        assert tiny.generate(prompt, **{**SMART, "max_tokens": 100}).dropped_tokens == 0
    tiny.generate(story[:-40], **SMART)
    assert tiny.generate(story, **SMART).dropped_tokens == first.dropped_tokens


@pytest.mark.parametrize("room", [1, 2, 3, 17, 400])
def test_the_smart_cut_depends_only_on_the_end_of_the_text(room):
    story, keep, starts = random_ids(4000, room), room // 3, set()
    for end in range(1000, 4000, 3):
        cut = framework.smart_cut(story[:end], room, keep)
        n_last = len(cut) - keep
        assert cut == story[:keep] + story[end - n_last : end]
        assert (room - keep) / 2 <= n_last <= room - keep
        assert cut == framework.smart_cut(story[:keep] + story[end - 500 : end], room, keep)
        starts.add(end - n_last)
    # On average, the least of w places changes every w / 2 tokens.
    assert len(starts) <= 1.3 * 3000 / ((room - keep) / 4)


@pytest.mark.parametrize("overflow", ["shift", "smart"])
@pytest.mark.parametrize("context_length", [2, 3, 33])
def test_generation_goes_past_any_context(model, overflow, context_length):
    options = {"overflow": overflow, "context_length": context_length, "draft": "lookup"}
    assert len(model.generate([5] * 40, **{**GREEDY, "max_tokens": 70}, **options).tokens) == 70


def test_keep_must_leave_room(tiny):
    with pytest.raises(framework.OptionError, match="keep"):
        tiny.generate("a", **{**SHIFT, "keep": 63})
