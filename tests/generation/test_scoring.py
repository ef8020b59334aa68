import asyncio
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from support.corpus import cases, relative_error
from support.models import TINY_LLAMA, random_checkpoint, random_ids, reference_logits

import framework
from framework.generation import scoring


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return random_checkpoint(tmp_path_factory.mktemp("reference"), TINY_LLAMA)


def log_probabilities(reference, ids):
    rows = torch.tensor(reference_logits(reference, ids)).log_softmax(-1)
    return rows[range(len(ids) - 1), ids[1:]].numpy()


def test_logits_for_all_positions(tiny, reference):
    ids = random_ids(300)
    assert relative_error(tiny.logits(ids, all_positions=True), reference_logits(reference, ids)) < 5e-3


def test_scores_do_not_depend_on_what_is_cached(model):
    ids = random_ids(90)
    rows, vector = model.logits(ids, all_positions=True), model.embed([ids], pooling="last")
    for length in 90, 40, 41, 90:
        assert np.array_equal(model.logits(ids[:length]), rows[length - 1])
    assert np.array_equal(model.logits(ids, all_positions=True), rows)
    assert np.array_equal(model.embed([ids[:5], ids], pooling="last")[1:], vector)


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_embeddings(tiny, reference, pooling):
    prompts = [random_ids(length, length) for length in (1, 300, 17)]
    with torch.no_grad():
        states = [reference.model(torch.tensor([ids])).last_hidden_state[0].numpy() for ids in prompts]
    expected = np.array([each.mean(0) if pooling == "mean" else each[-1] for each in states])
    assert relative_error(tiny.embed(prompts, pooling=pooling, normalize=False), expected) < 5e-3
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    assert relative_error(tiny.embed(prompts, pooling=pooling), unit) < 5e-3
    assert (tiny.embed("abc").shape, tiny.embed([]).shape) == ((128,), (0, 128))


def test_log_likelihood(tiny, reference):
    expected = log_probabilities(reference, tiny.tokenize("Hello, wörld"))[4:].sum()
    assert tiny.log_likelihood("Hello", ", wörld") == pytest.approx(expected, rel=1e-3)
    assert tiny.log_likelihood("Hello", "") == 0


def test_perplexity_scores_the_second_half_of_whole_windows(tiny, reference):
    ids, shares = random_ids(200), []
    scores = [log_probabilities(reference, ids[start : start + 64])[32:] for start in (0, 64, 128)]
    found = tiny.perplexity(ids, context_length=64, progress=shares.append)
    assert found == pytest.approx(math.exp(-np.mean(scores)), rel=2e-3)
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)
    assert tiny.perplexity(ids[:64]) == pytest.approx(math.exp(-scores[0].mean()), rel=2e-3)
    with pytest.raises(framework.CancelledError):
        tiny.perplexity(ids, context_length=64, progress=lambda share: share < 0.5)


def test_a_text_tokenised_in_stretches_has_the_same_ids(smollm2, monkeypatch):
    text = Path(scoring.__file__).read_text() + "你好,世界。1234567 " * 50
    monkeypatch.setattr(scoring, "_PIECE", 70)
    pieces = [ids for ids, _ in scoring._pieces(smollm2.tokenizer, text)]
    assert len(pieces) > 50
    assert [token for piece in pieces for token in piece] == smollm2.tokenize(text)


@pytest.mark.parametrize("case", cases(lambda case: case.get("prompt") and not case.get("lora"))[::4])
def test_other_vocabularies_continue_a_text_as_they_would_tokenise_it_whole(case, monkeypatch):
    text = "Once upon a time, the  cat sat.\nThen it left. " * 20
    monkeypatch.setattr(scoring, "_PIECE", 70)
    with framework.load(case["folder"] / case["file"]) as model, model.session() as session:
        assert [each for ids, _ in scoring._pieces(model.tokenizer, text) for each in ids] == model.tokenize(
            text
        )
        for part in "the cat", ",", " the dog":
            session.append(part)
        assert model.detokenize(session.tokens) == model.detokenize(model.tokenize("the cat, the dog"))


def test_scores_are_the_logits_of_each_position(model):
    ids = random_ids(40)
    rows = model.logits(ids, all_positions=True).astype(np.float64)
    rows -= np.log(np.exp(rows).sum(1, keepdims=True))
    scores = model.score(ids, alternatives=3)
    for row, token, score in zip(rows[:-1], ids[1:], scores, strict=True):
        assert (score.token, score.logprob) == (token, pytest.approx(row[token], abs=1e-4))
        assert [each for each, _ in score.alternatives] == np.argsort(-row)[:3].tolist()
        assert [each for _, each in score.alternatives] == pytest.approx(np.sort(row)[:-4:-1], abs=1e-4)
    assert scores[-2:] == [scores[37], scores[-1]]
    assert asyncio.run(model.ascore(ids, alternatives=3)) == scores
    assert model.score(ids[:1]) == []
