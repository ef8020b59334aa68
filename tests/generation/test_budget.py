"""One budget: whatever has to wait or is set aside still gives a lone run's text."""

import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support.generation import GREEDY, evaluated, guessing_for_free, record_passes
from support.models import random_ids

import framework
from framework.generation import budget, passes, scheduler, session_file
from framework.generation.context import Context
from framework.generation.hints import resume_points
from framework.generation.jobs import Job
from framework.native.memory import available_bytes


def room_for(model, n_texts, length):
    return n_texts * model.runner.engine.footprint.of(length, length)


def watch_memory(model):
    """A list that gains the cache's resident bytes after each pass."""
    engine, seen = model.runner.engine, []
    step = engine.step

    def watching(*arguments):
        results = step(*arguments)
        seen.append(engine.bytes_taken()[0])
        return results

    engine.step = watching
    return seen


@pytest.mark.parametrize("lookahead", [256, 0])
def test_requests_for_ten_times_the_budget_give_their_lone_texts(folder, model, monkeypatch, lookahead):
    monkeypatch.setattr(scheduler, "_LOOKAHEAD", lookahead)  # with none, jobs must be preempted
    rng, limit = random.Random(0), room_for(model, 4, 200)
    requests = [
        (
            random_ids(rng.choice([0, 70])) + random_ids(rng.randint(1, 60), seed),
            seed,
            rng.choice([None, "lookup"]),
        )
        for seed in range(64)
    ]

    def answer(model, request):
        prompt, seed, draft = request
        return model.generate(prompt, seed=seed, draft=draft, max_tokens=70, ignore_eos=True).tokens

    with (
        framework.load(folder, context_length=1024, cache_bytes=limit) as tight,
        ThreadPoolExecutor(64) as pool,
    ):
        seen = watch_memory(tight)
        found = list(pool.map(answer, itertools.repeat(tight), requests))
    assert found == [answer(model, each) for each in requests]
    assert limit / 2 < max(seen) <= limit


def test_a_shared_prompt_counts_once(tiny, tiny_folder):
    prompts = [[*random_ids(400), seed + 1] for seed in range(8)]
    with framework.load(tiny_folder, cache_bytes=room_for(tiny, 2, 420)) as tight:
        passes = record_passes(tight)
        tight.generate_batch(prompts, **GREEDY)
    assert max(map(len, passes)) == 8
    assert evaluated(passes) <= 400 + 8 * 12


def test_a_text_that_can_never_fit_fails_alone(tiny, tiny_folder):
    with framework.load(tiny_folder, cache_bytes=room_for(tiny, 1, 128)) as tight:
        with pytest.raises(framework.ContextOverflowError, match=r"200 tokens needs .* cache_bytes allows"):
            tight.stream(random_ids(200))
        endless, modest = tight.stream([1], ignore_eos=True), tight.stream([2], **GREEDY)
        with pytest.raises(framework.ContextOverflowError, match="129 tokens"):
            endless.result()
        assert modest.result().tokens == tiny.generate([2], **GREEDY).tokens


def test_shifted_texts_are_set_aside_and_go_on_the_same(folder, model, fresh, monkeypatch):
    monkeypatch.setattr(scheduler, "_LOOKAHEAD", 0)
    options = {"overflow": "shift", "context_length": 128, "max_tokens": 250, "ignore_eos": True, "seed": 3}
    prompts = [random_ids(10 + 20 * seed, seed) for seed in range(5)]
    with framework.load(folder, context_length=1024, cache_bytes=room_for(model, 2, 160)) as tight:
        found = [each.tokens for each in tight.generate_batch(prompts, **options)]
    assert found == [fresh(prompt, **options).tokens for prompt in prompts]


def test_sessions_make_room_and_lose_nothing(folder, model, tmp_path):
    texts = [random_ids(150, seed) for seed in range(6)]
    with framework.load(folder, context_length=1024, cache_bytes=room_for(model, 2, 190)) as tight:
        sessions = [tight.session() for _ in texts]
        for session, text in zip(sessions, texts, strict=True):
            session.append(text)
        sessions[0].save(tmp_path / "session")
        sessions += [tight.restore_session(tmp_path / "session") for _ in range(4)]
        for session, text in zip(sessions, [*texts, *texts[:1] * 4], strict=True):
            done = session.generate(**GREEDY)
            assert done.tokens == model.generate(text, **GREEDY).tokens
            assert done.timings.prompt_tokens <= 1


def test_without_a_disk_a_session_is_computed_again(tiny, tiny_folder, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with framework.load(tiny_folder, cache_bytes=room_for(tiny, 1, 200)) as tight:
        session = tight.session()
        session.append(random_ids(150))
        tight.generate(random_ids(150, 1), **GREEDY)
        assert session.generate(**GREEDY).tokens == tiny.generate(random_ids(150), **GREEDY).tokens


def test_unread_streams_give_up_their_memory(folder, model):
    options = {**GREEDY, "max_tokens": 60}
    with framework.load(folder, context_length=1024, cache_bytes=room_for(model, 2, 170)) as tight:
        streams = [tight.stream(random_ids(100, seed), **options) for seed in range(6)]
        assert tight.generate([5], **options).tokens == model.generate([5], **options).tokens
        for seed, stream in reversed(list(enumerate(streams))):
            assert stream.result().tokens == model.generate(random_ids(100, seed), **options).tokens


def test_freed_pages_go_back_to_the_system(smollm2):
    engine = smollm2.runner.engine
    with smollm2.session() as session:
        session.append(random_ids(400, 7))
        before = engine.bytes_taken()[0]
    assert before - engine.bytes_taken()[0] >= engine.footprint.of(384)


@pytest.mark.parametrize("tight", [False, True])
def test_a_large_request_does_not_hold_up_a_small_one(tiny, tiny_folder, tight):
    with framework.load(tiny_folder, cache_bytes=room_for(tiny, 8, 64) if tight else None) as model:
        with framework.call_group():
            many = [model.stream([1 + seed], **{**GREEDY, "max_tokens": 30}) for seed in range(128)]
        next(many[0])
        passes = watch_memory(model)
        model.generate([200], max_tokens=2, ignore_eos=True)
        assert len(passes) == 2
        assert many[-1].result().tokens == tiny.generate([128], **{**GREEDY, "max_tokens": 30}).tokens


def test_a_failure_in_a_pass_ends_only_its_job(tiny):
    engine, step = tiny.runner.engine, tiny.runner.engine.step

    def poisoned(feeds, *arguments):
        if any(299 in tokens for _, tokens, _ in feeds):
            raise framework.EngineError("a plugin's kernel refuses this token")
        return step(feeds, *arguments)

    expected, engine.step = tiny.generate([1, 2], **GREEDY).tokens, poisoned
    innocent, guilty = tiny.stream([1, 2], **GREEDY), tiny.stream([3, 299], **GREEDY)
    assert innocent.result().tokens == expected
    with pytest.raises(framework.EngineError, match="refuses this token"):
        guilty.result()


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_error_that_is_kept_holds_no_cache(tiny, tiny_folder, kind):
    def refuse(logits, tokens):
        raise kind

    with framework.load(tiny_folder, cache_bytes=room_for(tiny, 1, 256)) as tight:
        neighbour = tight.stream(random_ids(60, 1), **GREEDY)
        with pytest.raises((framework.OptionError, KeyboardInterrupt)) as kept:
            tight.generate(random_ids(60), max_tokens=2, samplers=[refuse])
        neighbour.result()
        assert tight.logits(random_ids(256, 2)).size
        assert "accept" in [entry.name for entry in kept.traceback]


def test_when_the_system_refuses_memory_passes_shrink(tiny):
    engine, step = tiny.runner.engine, tiny.runner.engine.step

    def stingy(feeds, *arguments):
        if len(feeds) > 3 or sum(len(tokens) for _, tokens, _ in feeds) > 20:
            raise MemoryError
        return step(feeds, *arguments)

    prompts = [random_ids(50, seed) for seed in range(8)]
    engine.step = stingy
    found = [each.tokens for each in tiny.generate_batch(prompts, **GREEDY)]
    engine.step = step
    assert found == [each.tokens for each in tiny.generate_batch(prompts, **GREEDY)]


def test_a_lack_of_memory_after_a_pass_changes_no_text(folder, model, monkeypatch):
    prompts = [random_ids(20, seed) for seed in range(3)]
    expected = [each.tokens for each in model.generate_batch(prompts, **GREEDY)]
    calls = itertools.count()

    def deliver(job, rows, deliver=passes.deliver):
        deliver(job, rows)
        if next(calls) == 6:
            raise MemoryError

    monkeypatch.setattr(passes, "deliver", deliver)
    assert [each.tokens for each in model.generate_batch(prompts, **GREEDY)] == expected


def passes_for_a_small_request(model):
    seen = record_passes(model)
    model.generate([200], max_tokens=2, ignore_eos=True)
    return len(seen)


def test_small_passes_leave_room_for_a_newcomer(tiny):
    engine, step = tiny.runner.engine, tiny.runner.engine.step

    def stingy(feeds, *arguments):
        if len(feeds[0][1]) > 1:
            raise MemoryError
        return step(feeds, *arguments)

    engine.step = stingy
    with tiny.stream(random_ids(8), ignore_eos=True) as long:
        next(long)
        engine.step = step
        assert passes_for_a_small_request(tiny) == 2


def test_a_small_batch_size_shares_its_places(tiny_folder):
    with framework.load(tiny_folder, batch_size=4) as model:
        with framework.call_group():
            many = [model.stream([1 + seed], ignore_eos=True) for seed in range(8)]
        next(many[0])
        assert passes_for_a_small_request(model) == 2


def test_a_small_request_passes_a_preempted_one(tiny, tiny_folder, monkeypatch):
    monkeypatch.setattr(scheduler, "_LOOKAHEAD", 0)
    with framework.load(tiny_folder, cache_bytes=room_for(tiny, 2, 256)) as tight:
        first, second = (tight.stream(random_ids(250, seed), ignore_eos=True) for seed in range(2))
        while not tight.activity.running or not tight.activity.waiting:
            next(first)
        seen = record_passes(tight)
        assert passes_for_a_small_request(tight) == 2
        next(first), next(first), next(first), next(first)
        assert max(map(max, seen)) == 1  # the other is not tried again in vain
        second.cancel()


def test_a_call_waits_for_the_memory_of_a_session_that_is_being_saved(
    tiny, tiny_folder, tmp_path, monkeypatch
):
    with (
        framework.load(tiny_folder, cache_bytes=room_for(tiny, 1, 200)) as tight,
        ThreadPoolExecutor() as pool,
    ):
        session, calls, write = tight.session(), [], session_file.write

        def slow_write(*arguments):
            calls.append(pool.submit(tight.logits, random_ids(150, 1)))
            wait(calls, timeout=0.2)
            write(*arguments)

        monkeypatch.setattr(session_file, "write", slow_write)
        session.append(random_ids(150))
        session.save(tmp_path / "session")
        assert calls[0].result().size


def test_a_call_gets_the_memory_of_a_session_that_closes_meanwhile(tiny, tiny_folder):
    with framework.load(tiny_folder, cache_bytes=room_for(tiny, 1, 200)) as tight:
        session, step = tight.session(), tight.runner.engine.step
        session.append(random_ids(192))
        session.append([1])

        def closing(*arguments):
            try:
                return step(*arguments)
            finally:
                session.close()

        tight.runner.engine.step = closing
        assert tight.logits([2]).size


def test_what_a_model_kept_as_a_draft_makes_room(tiny, tiny_folder):
    with framework.load(tiny_folder, cache_bytes=room_for(tiny, 1, 200)) as draft, guessing_for_free():
        done = tiny.generate(random_ids(20), draft=draft, **{**GREEDY, "max_tokens": 170})
        assert done.timings.drafted_tokens
        assert draft.logits(random_ids(150, 1)).size


def test_an_indivisible_job_gets_one_pass(tiny):
    class Whole(Job):
        hidden = is_indivisible = True

        def accept(self, results):
            self.n_rows, self.finished = len(results), True

    tiny.logits(random_ids(300))
    stream, passes = tiny.stream([1], **GREEDY), record_passes(tiny)
    jobs = tiny.runner.driver.run([Whole(random_ids(length), 0) for length in (300, 40, 40)])
    assert [job.n_rows for job in jobs] == [300, 40, 40]
    assert sorted(count for feeds in passes for count in feeds if count > 1) == [40, 40, 300]
    assert all(1 in feeds for feeds in passes)  # beside the stream, which wants logits
    stream.cancel()


def test_a_turn_costs_its_new_tokens_when_the_reply_is_rewritten(model):
    """As a template that drops the earlier reasoning does."""
    system = random_ids(200)
    for conversation in range(2):
        history = system.copy()
        for turn in range(3):
            cached = len(history) - 20 * bool(turn) if conversation or turn else 0
            history += random_ids(90, 10 * conversation + turn + 1)
            with resume_points([len(system), len(history)]):
                done = model.generate([*history, 7, 8, 9], **{**GREEDY, "max_tokens": 150})
            assert done.timings.cached_tokens >= cached
            history += random_ids(20, 99)


@pytest.mark.parametrize("has_room", [True, False])
def test_copies_of_a_state_cost_no_further_pass_where_there_is_room(folders, has_room):
    plain = framework.load(folders["recurrent"])
    room = plain.runner.engine.footprint.state_bytes * (9 if has_room else 2)
    model, prompt = framework.load(folders["recurrent"], cache_bytes=room), random_ids(100)
    passes = record_passes(model)
    with resume_points([30, 77]):
        assert model.generate(prompt, **GREEDY).tokens == plain.generate(prompt, **GREEDY).tokens
    if has_room:
        assert passes[0] == [100]
    for length in 77, 30:
        edited = prompt[:length] + random_ids(5, 1)
        done, expected = (each.generate(edited, logprobs=0, **GREEDY) for each in (model, plain))
        assert done.logprobs == expected.logprobs
        if has_room:
            assert done.timings.cached_tokens == length


def test_prefixes_go_when_a_limit_leaves_no_room_for_threads(tiny, monkeypatch):
    monkeypatch.setattr(budget, "room_within_limits", lambda: 1 << 20)
    tiny.generate(random_ids(100), **GREEDY)
    assert tiny.runner.engine.bytes_in_use() == 0


def test_the_default_follows_the_machine(tiny_folder, monkeypatch):
    monkeypatch.setattr(budget, "available_bytes", lambda *_: 100_000)
    with framework.load(tiny_folder) as model:
        with pytest.raises(framework.ContextOverflowError, match="memory that is free"):
            model.logits(random_ids(400))
        monkeypatch.setattr(budget, "available_bytes", lambda *_: 1 << 30)
        assert model.logits(random_ids(400)).size


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, 8000 << 10),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "5000", "a/memory.current": "3000"}, 2000),
        ("0::/", {"memory.max": "5000", "memory.current": "4900", "memory.stat": "inactive_file 700\n"}, 800),
        (
            "4:memory:/a",
            {"memory/a/memory.limit_in_bytes": "900", "memory/a/memory.usage_in_bytes": "1"},
            899,
        ),
    ],
)
def test_what_a_container_can_spare(tmp_path, groups, files, expected):
    contents = {"proc/meminfo": "MemFree: 1 kB\nMemAvailable:    8000 kB\n", "proc/self/cgroup": groups}
    for name, text in (contents | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(root=tmp_path) == expected


def test_no_interrupt_loses_a_sequence(tiny_folder):
    def branch_until(step):
        steps = itertools.count()

        def strike(frame, event, _):
            if event in ("call", "return") and next(steps) == step:
                raise KeyboardInterrupt
            return strike

        context = Context(engine)
        engine.step([(context.sequence, [1, 2, 3], 0)])
        try:
            sys.settrace(strike)
            context.branch([4])
        except KeyboardInterrupt:
            return False
        finally:
            sys.settrace(None)
        return True

    engine = framework.load(tiny_folder).runner.engine
    for step in itertools.count():
        is_whole = branch_until(step)
        assert engine.bytes_in_use() == 0
        if is_whole:
            break
    assert step > 5
