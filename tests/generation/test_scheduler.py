import asyncio
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.devices import DEVICE
from support.generation import GREEDY, evaluated, record_passes
from support.models import random_ids

import framework

ENDLESS = {"ignore_eos": True, "overflow": "shift"}


def test_cached_runs_give_a_fresh_ones_text(model, fresh):
    rng, history = random.Random(0), random_ids(40)
    for turn in range(12):
        history = history[: rng.choice([len(history), rng.randint(1, len(history))])]
        history += random_ids(rng.choice([0, 1, 30]), turn)
        done = model.generate(history, **GREEDY)
        assert done.tokens == fresh(history, **GREEDY).tokens
        history += done.tokens


def test_conversations_resume_in_turn(model):
    passes, chats = record_passes(model), [random_ids(100, seed) for seed in range(3)]
    for turn in range(3):
        for chat in chats:
            chat += random_ids(5, turn)
            chat += model.generate(chat, **GREEDY).tokens
            assert evaluated(passes) == (6 if turn else 105) + 11


def test_a_regenerated_reply_and_an_edited_message_resume(model):
    prompt = random_ids(300)
    model.generate(prompt, **GREEDY)
    assert model.generate(prompt, **GREEDY).timings.prompt_tokens <= 1
    assert model.generate(prompt[:-20] + random_ids(20, 1), **GREEDY).timings.prompt_tokens <= 64


def test_the_prefix_cache_keeps_to_its_budget(folder):
    with framework.load(folder, context_length=1024, prefix_cache_bytes=0) as model:
        used = []
        for seed in range(6):
            model.generate(random_ids(200, seed), **GREEDY)
            used.append(model.runner.engine.bytes_in_use())
        assert len(set(used)) == 1


def test_conversations_that_just_fit_the_budget_all_stay(tiny, tiny_folder):
    with framework.load(tiny_folder, prefix_cache_bytes=tiny.runner.engine.footprint.of(3 * 230)) as model:
        chats = [random_ids(200, seed) for seed in range(3)]
        costs = [model.generate(chat, **GREEDY).timings.prompt_tokens for chat in chats * 3]
    assert costs == [200] * 3 + [1] * 6


def test_a_batch_evaluates_a_shared_prefix_once(model, fresh):
    prompts = [random_ids(300) + random_ids(5, seed) for seed in (1, 2, 3, 3)] + [random_ids(7, 4)]
    passes = record_passes(model)
    found = model.generate_batch(prompts, **GREEDY)
    assert evaluated(passes) <= 300 + 4 * 5 + 7 + 5 * 11
    assert [each.tokens for each in found] == [fresh(prompt, **GREEDY).tokens for prompt in prompts]


def test_a_shared_prefix_needs_no_room_in_the_prefix_cache(folder):
    model = framework.load(folder, prefix_cache_bytes=0)
    passes = record_passes(model)
    model.generate_batch([random_ids(100) + random_ids(20, seed) for seed in (1, 2, 3, 4)], max_tokens=1)
    assert evaluated(passes) == 100 + 4 * 20


def test_more_jobs_than_places(model):
    prompts = [random_ids(3, seed) for seed in range(150)]
    found = model.generate_batch(prompts, **{**GREEDY, "max_tokens": 3})
    assert [each.tokens for each in found[::10]] == [
        model.generate(each, **GREEDY).tokens[:3] for each in prompts[::10]
    ]


def test_a_long_prompt_goes_in_chunks_while_another_streams(tiny):
    stream = tiny.stream("a", **ENDLESS)
    next(stream)
    passes = record_passes(tiny)
    tiny.logits(random_ids(600))
    assert all(feeds[-1] == 1 and sum(feeds) <= 65 for feeds in passes)


def test_threads_share_a_model(model):
    def work(seed):
        prompt = random_ids(40) + random_ids(seed + 1, seed)
        if seed % 4 == 0:
            return model.embed([prompt])[0].tolist()
        if seed % 4 == 1:
            return [chunk.tokens for chunk in model.stream(prompt, draft="lookup", **GREEDY)]
        if seed % 4 == 2:
            next(model.stream(prompt, **ENDLESS))
        return model.generate(prompt, seed=seed, max_tokens=20).tokens

    with ThreadPoolExecutor(12) as pool:
        together, alone = list(pool.map(work, range(48))), list(map(work, range(48)))
    if DEVICE:  # whose rounding depends on the batch
        alone[::4] = [pytest.approx(each, abs=1e-3) for each in alone[::4]]
    assert together == alone


def test_idle_streams_give_up_their_places_and_go_on_later(model):
    options = {**GREEDY, "max_tokens": 40}
    streams = [model.stream([seed + 1], **options) for seed in range(90)]
    assert model.activity == framework.Activity(running=0, waiting=90)
    for _ in range(3):
        model.generate([200], **options)
    assert model.activity == framework.Activity(running=0, waiting=0)
    assert len(model.runner.driver._scheduler.running) <= 16
    for seed in 0, 89:
        assert streams[seed].result().tokens == model.generate([seed + 1], **options).tokens


def test_cancelling_from_another_thread(tiny):
    stream = tiny.stream("a", **ENDLESS)
    next(stream)
    threading.Timer(0.02, stream.cancel).start()
    done = stream.result()
    assert (done.finish_reason, done.text) == ("cancelled", stream.text)


def test_cancels_do_not_starve_the_others(tiny):
    engine, step, doomed = tiny.runner.engine, tiny.runner.engine.step, []

    def cancelling(feeds, should_stop, *results):
        assert len(doomed) < 100
        for stream in doomed:
            stream.cancel()
        doomed.append(tiny.stream(random_ids(50, len(doomed))))
        if should_stop():
            raise framework.CancelledError("the step was cancelled")
        return step(feeds, should_stop, *results)

    expected = tiny.generate("a", **GREEDY).tokens
    engine.step = cancelling
    assert tiny.generate("a", **GREEDY).tokens == expected


def test_an_interrupt_between_two_passes_keeps_the_text_so_far(tiny):
    def interrupting(logits, ids):
        if len(ids) == 6:
            raise KeyboardInterrupt

    stream = tiny.stream([1], samplers=[interrupting], **GREEDY)
    with pytest.raises(KeyboardInterrupt):
        list(stream)
    done = stream.result()
    assert (done.finish_reason, done.tokens) == ("cancelled", tiny.generate([1], **GREEDY).tokens[:5])


@pytest.mark.parametrize("after_the_engine", [False, True])
@pytest.mark.parametrize("at", [0, 1, 4])
def test_an_interrupt_corrupts_nothing(model, fresh, at, after_the_engine):
    engine, step, calls = model.runner.engine, model.runner.engine.step, iter(range(1000))

    def interrupted(*arguments):
        if next(calls) != at:
            return step(*arguments)
        if after_the_engine:
            step(*arguments)
        raise KeyboardInterrupt

    engine.step, prompt = interrupted, random_ids(400)
    bystander = model.stream([3, 4], **GREEDY)
    with pytest.raises(KeyboardInterrupt):
        model.generate(prompt, **GREEDY)
    assert model.generate(prompt, **GREEDY).tokens == fresh(prompt, **GREEDY).tokens
    assert bystander.result().tokens == fresh([3, 4], **GREEDY).tokens


def test_ctrl_c_at_any_moment(model, fresh):
    prompt, rng = random_ids(5) * 20, random.Random(0)
    expected = fresh(prompt, **GREEDY).tokens
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(40):
            with pytest.raises(KeyboardInterrupt):
                # It repeats, since Python drops an exception that a finaliser receives.
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 1e-2), 1)
                model.generate(prompt, context_length=128, draft="lookup", **ENDLESS)
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert model.generate(prompt, **GREEDY).tokens == expected
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_close_ends_calls_under_way_and_later_ones(tiny):
    session = tiny.session()
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(tiny.generate, "a", **ENDLESS) for _ in range(3)]
        calls.append(pool.submit(asyncio.run, tiny.agenerate("a", **ENDLESS)))
        threading.Timer(0.1, tiny.close).start()
        assert all(isinstance(call.exception(30), framework.EngineError) for call in calls)
    for call in tiny.generate, tiny.logits, tiny.embed, tiny.perplexity, tiny.tokenize, session.append:
        with pytest.raises(framework.EngineError, match="closed"):
            call("a")


def test_a_sampler_cannot_call_its_model(tiny):
    with pytest.raises(framework.OptionError, match="callbacks"):
        tiny.generate("a", samplers=lambda *_: tiny.logits("b"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(bool(DEVICE), reason="a model on a device does not survive a fork")
def test_a_forked_child_works(tiny):
    expected = tiny.logits("abc")
    if (child := os.fork()) == 0:
        try:
            signal.alarm(30)
            tiny.logits("xyz")
            os._exit(0 if np.array_equal(tiny.logits("abc"), expected) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_coroutines_share_passes_off_their_loop(model):
    threads = set()
    options = {**GREEDY, "max_tokens": 50, "samplers": lambda *_: threads.add(threading.current_thread())}

    async def client(token):
        if token % 3 == 0:
            return (await model.agenerate([token], **options)).tokens
        stream = (model.astream if token % 3 == 1 else model.stream)([token], **options)
        return [each async for chunk in stream for each in chunk.tokens]

    async def clients():
        return await asyncio.gather(*map(client, range(1, 33)))

    passes = record_passes(model)
    found = asyncio.run(clients())
    assert max(map(len, passes)) > 4
    assert threading.current_thread() not in threads
    assert found == [
        each.tokens for each in model.generate_batch([[token] for token in range(1, 33)], **options)
    ]


def test_a_stream_that_a_coroutine_stopped_reading_is_not_running(tiny):
    async def scene():
        async with tiny.astream([1], **ENDLESS) as stream:
            for _ in range(2):  # the second read leaves it room, but asks for nothing
                await anext(stream)
                while tiny.activity.running:
                    await asyncio.sleep(0.05)

    asyncio.run(asyncio.wait_for(scene(), 30))


def test_a_coroutine_can_cancel_and_hears_of_errors(tiny):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(tiny.agenerate("a", **ENDLESS), 0.05)
        async with tiny.astream("a", **ENDLESS) as stream:
            await anext(stream)
        assert (await stream.result()).finish_reason == "cancelled"
        assert tiny.activity == framework.Activity(0, 0)
        for options in {"top_p": 2}, {"samplers": lambda *_: 1 / 0}:
            with pytest.raises(framework.OptionError):
                await tiny.agenerate("a", **options)

    asyncio.run(main())
