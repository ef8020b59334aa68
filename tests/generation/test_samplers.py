"""Each sampler against transformers' processor, or against its definition in plain numpy."""

import collections
import math

import numpy as np
import pytest
import torch
import transformers

import framework
from framework.native.bindings import native
from framework.plugin.hooks import hookimpl

PLAIN = {"temperature": 1, "top_k": 0, "top_p": 1}
SHAPES = [(7, 1), (300, 3), (5000, 0.3), (49152, 2.5), (50257, 6)]


def random_logits(n_vocab, spread, seed):
    return np.random.default_rng(seed).normal(0, spread, n_vocab).astype(np.float32)


def softmax(logits):
    weights = np.exp(logits.astype(np.float64) - logits.max())
    return weights / weights.sum()


def after(logits, *steps):
    candidates, out = native.Candidates(), np.empty_like(logits)
    assert candidates.reset(logits)
    for name, value in steps:
        getattr(candidates, name)(value)
    candidates.write(out)
    return out


def processed(processor, logits, history=(0,)):
    return processor(torch.tensor([list(history)]), torch.tensor(logits[None]).double())[0].numpy()


def top_a(logits, a):
    p = softmax(logits)
    return np.where(p >= min(a * p.max() ** 2, p.max()), logits, -np.inf)


def tail_free(logits, z):
    order = np.argsort(-logits, kind="stable")
    bend = np.abs(np.diff(softmax(logits)[order], 2))
    kept = order[: max(1, np.searchsorted(np.cumsum(bend / bend.sum()), z, "right"))]
    return np.where(np.isin(np.arange(len(logits)), kept), logits, -np.inf)


def exclude_top(logits, threshold):
    top = softmax(logits) >= threshold
    return np.where(top & (logits > logits[top].min(initial=np.inf)), -np.inf, logits)


def top_n_sigma(logits, sigmas):
    spread = logits[np.isfinite(logits)].astype(np.float64).std()
    return np.where(logits >= logits.max() - sigmas * spread, logits, -np.inf)


def dynamic_temperature(logits, lowest, highest, exponent):
    p = softmax(logits[np.isfinite(logits)])
    return logits / (lowest + (highest - lowest) * (-(p @ np.log(p)) / np.log(len(p))) ** exponent)


def by_transformers(kind):
    return lambda logits, value: processed(kind(value), logits)


REFERENCES = {
    "top_k": (by_transformers(transformers.TopKLogitsWarper), [1, 5, 40, 1000, 60000]),
    "top_p": (by_transformers(transformers.TopPLogitsWarper), [0.0, 0.3, 0.95]),
    "min_p": (by_transformers(transformers.MinPLogitsWarper), [0.001, 0.1, 1.0]),
    "typical": (by_transformers(transformers.TypicalLogitsWarper), [0.2, 0.9]),
    "top_n_sigma": (top_n_sigma, [0.1, 1, 3, 1e29]),
    "top_a": (top_a, [0.05, 0.9, 50]),
    "exclude_top": (exclude_top, [0.001, 0.1, 0.6]),
}


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(("n_vocab", "spread"), SHAPES)
def test_a_filter_keeps_what_its_reference_keeps(name, n_vocab, spread):
    reference, values = REFERENCES[name]
    for seed, value in enumerate(values * 2):
        logits = random_logits(n_vocab, spread, seed)
        if seed % 2:
            logits[::3] = -np.inf
        found, expected = after(logits, (name, value)), reference(logits, value)
        # Among thousands, the last token may fall on either side of a rounded sum.
        assert (found != expected).sum() <= (np.isfinite(expected).sum() > 1000)


def test_tail_free_is_exact_among_few_and_close_among_all():
    for seed in range(10):
        few, many = random_logits(200, 2, seed), random_logits(49152, 3, seed)
        assert np.array_equal(after(few, ("tail_free", 0.9)), tail_free(few, 0.9))
        found, expected = (
            np.isfinite(each).sum() for each in (after(many, ("tail_free", 0.9)), tail_free(many, 0.9))
        )
        assert abs(found - expected) <= 1


def test_filters_compose():
    logits = random_logits(49152, 3, 0)
    expected = logits
    for kind, value in [("TopK", 500), ("Temperature", 1.3), ("Typical", 0.9), ("TopP", 0.8), ("MinP", 0.05)]:
        expected = processed(getattr(transformers, f"{kind}LogitsWarper")(value), expected)
    found = after(
        logits, ("top_k", 500), ("temperature", 1.3), ("typical", 0.9), ("top_p", 0.8), ("min_p", 0.05)
    )
    np.testing.assert_allclose(softmax(found), softmax(expected), atol=1e-6)


@pytest.mark.parametrize(("n_vocab", "spread"), SHAPES)
@pytest.mark.parametrize("kept", [0, 20])
def test_draws_follow_the_probabilities(n_vocab, spread, kept):
    logits, candidates, n_draws = random_logits(n_vocab, spread, 1), native.Candidates(), 3000
    candidates.reset(logits)
    candidates.top_k(kept)
    candidates.write(logits := logits.copy())
    p = softmax(logits)
    tokens = [candidates.draw(index % 50, index // 50)[0] for index in range(n_draws)]
    assert candidates.log_probability(tokens[0]) == pytest.approx(math.log(p[tokens[0]]), abs=1e-5)
    # Kolmogorov's test at 0.1 %, by id and by probability.
    for order in np.arange(n_vocab), np.argsort(p):
        drawn = np.bincount(tokens, minlength=n_vocab)[order].cumsum() / n_draws
        assert np.abs(drawn - p[order].cumsum()).max() < 1.95 / math.sqrt(n_draws)


def test_a_draw_does_not_depend_on_the_tokens_that_lose():
    logits, candidates = random_logits(49152, 3, 2), native.Candidates()
    for position in range(50):
        candidates.reset(logits)
        first, second, lead = candidates.draw(7, position)
        others = np.random.default_rng(position).choice(len(logits), 30)
        kept = np.full_like(logits, -np.inf)
        kept[[first, second, *others]] = logits[[first, second, *others]]
        candidates.reset(kept)
        candidates.top_k(32)
        assert candidates.draw(7, position) == (first, second, pytest.approx(lead, abs=1e-4))


def seen_by_the_last_sampler(model, prompt, before=(), **options):
    """(the model's logits, the ids so far, the logits after the built-in samplers) at each step."""
    steps = []
    model.generate(
        prompt,
        samplers=[*before, lambda logits, ids: steps.append((list(ids), logits.copy()))],
        **{**PLAIN, "seed": 1, "max_tokens": 12, "banned_tokens": [0], **options},
    )
    return [(np.r_[-np.inf, model.logits(ids)[1:]], ids, logits) for ids, logits in steps]


@pytest.mark.parametrize(
    ("sampler", "options", "reference"),
    [
        ("top_k", {"top_k": 9}, lambda x: REFERENCES["top_k"][0](x, 9)),
        ("top_p", {"top_p": 0.7}, lambda x: REFERENCES["top_p"][0](x, 0.7)),
        ("min_p", {"min_p": 0.2}, lambda x: REFERENCES["min_p"][0](x, 0.2)),
        ("typical", {"typical_p": 0.5}, lambda x: REFERENCES["typical"][0](x, 0.5)),
        ("top_a", {"top_a": 0.9}, lambda x: top_a(x, 0.9)),
        ("tfs", {"tfs_z": 0.7}, lambda x: tail_free(x, 0.7)),
        ("xtc", {"xtc_probability": 1, "xtc_threshold": 0.02}, lambda x: exclude_top(x, 0.02)),
        ("temperature", {"temperature": 0.5}, lambda x: x / 0.5),
        ("top_k", {"top_n_sigma": 1}, lambda x: top_n_sigma(x, 1)),
        ("temperature", {"dynatemp_range": 0.5}, lambda x: dynamic_temperature(x, 0.5, 1.5, 1)),
        (
            "temperature",
            {"dynatemp_range": 3, "dynatemp_exponent": 2},
            lambda x: dynamic_temperature(x, 0, 4, 2),
        ),
        (
            "temperature",
            {"smoothing_factor": 0.3, "temperature": 2},
            lambda x: -0.3 * (x / 2 - x.max() / 2) ** 2,
        ),
    ],
)
def test_each_option_reaches_its_sampler(tiny, sampler, options, reference):
    for raw, _, found in seen_by_the_last_sampler(tiny, "abc", [sampler], max_tokens=3, **options):
        np.testing.assert_allclose(softmax(found), softmax(reference(raw)), atol=1e-5)


@pytest.mark.parametrize("window", [-1, 4])
def test_the_repetition_penalty(tiny, window):
    processor = transformers.RepetitionPenaltyLogitsProcessor(1.5)
    for raw, ids, found in seen_by_the_last_sampler(
        tiny, "abcabcxyz", repetition_penalty=1.5, repetition_window=window
    ):
        np.testing.assert_allclose(
            found, processed(processor, raw, ids[-window:] if window > 0 else ids), atol=1e-5
        )


def test_the_older_half_of_the_window_gets_part_of_the_penalty(tiny):
    options = {"repetition_penalty": 2, "repetition_window": 8, "repetition_slope": 0.25}
    for expected, ids, found in seen_by_the_last_sampler(tiny, "abcdefgahi", **options):
        for token in set(ids[-8:]):
            factor = 2 if token in ids[-4:] else 1.25
            expected[token] *= 1 / factor if expected[token] > 0 else factor
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_exactly_the_tokens_that_would_complete_a_banned_string_are_removed(smollm2):
    phrases, steps = ["WEDNES", "day, thurs", "y, Fé", "ing"], []
    pieces = [smollm2.tokenizer.piece(token).lower() for token in range(smollm2.info.n_vocab)]
    for prompt in "Monday, Tuesday,", "I s", "On Thursday":
        record = [lambda logits, ids: steps.append((smollm2.detokenize(ids), np.isinf(logits)))]
        smollm2.generate(prompt, banned_strings=phrases, samplers=record, temperature=0, max_tokens=2)
    assert len(steps) == 6
    for text, removed in steps:
        expected = np.zeros(len(pieces), bool)
        for phrase in (each.encode().lower() for each in phrases):
            begun = text.encode().lower()[1 - len(phrase) :]
            expected |= [phrase in begun + piece for piece in pieces]
        assert np.array_equal(removed, expected)


def test_bias_presence_and_frequency(tiny):
    options = {"presence_penalty": 0.5, "frequency_penalty": 0.25, "logit_bias": {5: 9.0, 6: -math.inf}}
    for expected, ids, found in seen_by_the_last_sampler(tiny, [5, 7, 8], **options):
        expected[[5, 6]] += [9, -np.inf]
        for token, count in collections.Counter(ids[3:]).items():
            expected[token] -= 0.5 + 0.25 * count
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_dry(tiny, seed):
    a, b, c, colon = tiny.tokenize("abc:")
    prompt = np.random.default_rng(seed).choice([a, b, c, colon], 60, p=[0.45, 0.45, 0.05, 0.05]).tolist()
    options = {
        "dry_multiplier": 0.8,
        "dry_window": 50,
        "dry_breakers": [":", "cb"],
        "logit_bias": {a: 30, b: 30},
    }
    for expected, ids, found in seen_by_the_last_sampler(tiny, prompt, **options):
        expected[[a, b]] += 30
        ids, longest = ids[-50:], collections.Counter()
        unbroken = len(tiny.detokenize(ids).replace("cb", ":").split(":")[-1])
        for end in range(1, len(ids)):
            matching = [n for n in range(1, min(end, unbroken) + 1) if ids[end - n : end] == ids[-n:]]
            longest[ids[end]] = max([longest[ids[end]], *matching])
        for token, length in longest.items():
            if length >= 2 and token != colon:
                expected[token] -= 0.8 * 1.75 ** (length - 2)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_follows_its_paper(tiny, version):
    done = tiny.generate(
        "a",
        mirostat=version,
        mirostat_tau=2,
        mirostat_eta=0.3,
        temperature=1,
        max_tokens=200,
        seed=3,
        logit_bias={0: -20},
    )
    rows = tiny.logits(tiny.tokenize("a") + done.tokens, all_positions=True)
    rows[:, 0] -= 20
    mu, surprises = 4, []
    for logits, token in zip(rows, done.tokens, strict=False):
        p = np.sort(softmax(logits))[::-1]
        if version == 1:
            steps, drops = np.log(np.arange(2, 101) / np.arange(1, 100)), np.log(p[:99] / p[1:100])
            s = steps @ drops / (steps @ steps)
            k = int(((s - 1) * 2**mu / (1 - len(p) ** (1 - s))) ** (1 / s))
        else:
            k = (-np.log2(p) <= mu).sum()
        kept = p[: max(k, 1)]
        assert softmax(logits)[token] >= kept[-1]
        surprises.append(-math.log2(softmax(logits)[token] / kept.sum()))
        mu -= 0.3 * (surprises[-1] - 2)
    assert np.mean(surprises) == pytest.approx(2, abs=0.2)


def test_sampled_tokens_have_the_models_distribution(tiny):
    expected = softmax(REFERENCES["top_k"][0](tiny.logits("a"), 4) / 0.7)
    options = {"top_k": 4, "top_p": 1, "temperature": 0.7, "max_tokens": 1}
    drawn = [(tiny.generate("a", seed=seed, **options).tokens or [0])[0] for seed in range(1000)]
    np.testing.assert_allclose(np.bincount(drawn, minlength=300) / 1000, expected, atol=0.05)


def test_zero_temperature_is_the_argmax_whatever_the_filters(tiny):
    options = {"typical_p": 0.1, "xtc_probability": 1, "xtc_threshold": 0.001, "mirostat": 2}
    assert tiny.generate("a", temperature=0, max_tokens=1, **options).tokens == [tiny.logits("a").argmax()]


def test_logprobs_are_the_models_own(tiny):
    options = {"max_tokens": 5, "logprobs": 3, "seed": 1, "ignore_eos": True}
    done = tiny.generate([1], **options)
    rows = torch.tensor(tiny.logits([1, *done.tokens[:-1]], all_positions=True)).log_softmax(-1)
    for row, token, found in zip(rows, done.tokens, done.logprobs, strict=True):
        assert (found.token, found.logprob) == (token, pytest.approx(row[token].item(), abs=1e-5))
        assert [each for each, _ in found.alternatives] == row.topk(3).indices.tolist()
        assert [each for _, each in found.alternatives] == pytest.approx(
            row.topk(3).values.tolist(), abs=1e-5
        )
    assert [each for chunk in tiny.stream([1], **options) for each in chunk.logprobs] == done.logprobs


def test_a_plugin_adds_a_sampler(tiny_folder):
    class Plugin:
        @hookimpl
        def samplers(self):
            return {"worst": lambda options: lambda logits, ids: -logits}

    registry = framework.Registry.installed()
    registry.register(Plugin(), "contrary")
    with framework.load(tiny_folder, registry=registry) as model:
        assert model.generate("a", samplers="worst", temperature=0, max_tokens=1).tokens == [
            model.logits("a").argmin()
        ]
        with pytest.raises(framework.OptionError, match="did you mean worst"):
            model.generate("a", samplers=["wurst"])


@pytest.mark.parametrize(
    "sampler",
    [
        lambda x, _: x[1:],
        lambda x, _: x * np.nan,
        lambda x, _: "text",
        lambda x, _: 1 / 0,
        lambda x, _: x - np.inf,
    ],
)
def test_a_faulty_sampler_fails_its_own_call_only(tiny, sampler):
    other = tiny.stream("b", max_tokens=4, ignore_eos=True)
    with pytest.raises(framework.OptionError, match="sampler"):
        tiny.generate("a", samplers=[sampler])
    assert len(other.result().tokens) == 4
