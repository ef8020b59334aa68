"""Many callers at once in a tight budget, with cancels, failures and sessions, against lone runs."""

import asyncio
import gc
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.models import random_ids

import framework
from framework.generation import scheduler


@pytest.fixture(params=["rotary", "learned", "recurrent", "windowed", "mixed"])
def folder(request, folders):
    return folders[request.param]


def make_request(rng):
    prompt = random_ids(rng.choice([0, 40, 70])) + random_ids(rng.randint(1, 50), rng.randrange(99))
    options = {"seed": rng.randrange(99), "max_tokens": rng.choice([2, 45, 70]), "ignore_eos": True}
    if rng.random() < 0.3:
        # A text of its own, since a shift may use any context that fits.
        prompt = random_ids(rng.randint(60, 120), rng.getrandbits(32))
        options |= {"overflow": rng.choice(["shift", "smart"]), "context_length": rng.randint(120, 140)}
    return prompt, options


def refuse(logits, tokens):
    raise ValueError("the sampler's own")


def call(model, kind, prompt, options, path):
    if kind == "coroutine":
        return asyncio.run(model.agenerate(prompt, **options)).tokens
    if kind == "stream":
        stream = model.stream(prompt, **options)
        next(stream)
        model.logits(prompt[:9])
        return stream.result().tokens
    if kind == "failure":
        with pytest.raises(framework.OptionError, match="sampler's own"):
            model.generate(prompt, **options, samplers=[refuse])
    if kind == "cancel":
        with model.stream(prompt, **options) as stream:
            next(stream)
    if kind == "session":
        with model.session() as session:
            session.append(prompt)
            session.save(path)
            session.restore(path)
            return session.fork().generate(**options).tokens
    return model.generate(prompt, **options).tokens


@pytest.mark.parametrize("seed", [1])
def test_every_caller_gets_a_lone_runs_text(folder, model, seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(scheduler, "_LOOKAHEAD", rng.choice([0, 256]))
    requests = [make_request(rng) for _ in range(32)]
    expected = [model.generate(prompt, **options).tokens for prompt, options in requests]
    limit = int(rng.choice([1, 1.5, 3]) * model.runner.engine.footprint.of(192))
    batch_size = rng.choice([5, 64, 256])
    with (
        framework.load(
            folder, context_length=1024, cache_bytes=limit, batch_size=batch_size, threads=1
        ) as tight,
        ThreadPoolExecutor(12) as pool,
    ):
        calls = []
        for index, (prompt, options) in enumerate(requests):
            kind = rng.choice(["plain", "coroutine", "stream", "failure", "cancel", "session"])
            if options.get("overflow") and kind == "cancel":
                kind = "plain"
            options = options | {"draft": rng.choice([None, "lookup", model])}
            calls.append((tight, kind, prompt, options, tmp_path / str(index)))
        futures = [pool.submit(call, *each) for each in calls[4:]]
        assert [call(*each) for each in calls[:4]] + [each.result() for each in futures] == expected
        gc.collect()  # the failures' tracebacks may hold sessions
        tight.generate([1], max_tokens=1)
        tight.runner.driver.budget.prefixes.clear()
        assert tight.runner.engine.bytes_in_use() == 0
