import pytest
from support.generation import GREEDY, record_passes, writing
from support.models import random_ids

import framework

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
    with pytest.MonkeyPatch.context() as patch:
        # Otherwise a draft as large as its target is soon left out.
        patch.setattr(framework.generation.speculation._Odds, "worthwhile", lambda _, cost, most: most)
        found = model.generate(PROMPT, draft=draft, **options)
    expected = fresh(PROMPT, **options)
    assert (found.tokens, found.text, found.logprobs) == (expected.tokens, expected.text, expected.logprobs)
    assert found.timings.drafted_tokens > 0 or kind == "lookup"
    following = PROMPT + found.tokens
    assert model.generate(following, **GREEDY).tokens == fresh(following, **GREEDY).tokens


def test_a_batch_with_drafts(model):
    prompts = [random_ids(4, seed) * 6 for seed in range(3)]
    options = {**GREEDY, "max_tokens": 40, "banned_tokens": range(4, 300)}
    found = model.generate_batch(prompts, draft="lookup", **options)
    assert [each.tokens for each in found] == [model.generate(each, **options).tokens for each in prompts]
    assert sum(each.timings.accepted_tokens for each in found) > 0


def test_copying_takes_few_passes(model):
    text, passes = random_ids(200), record_passes(model)
    done = model.generate(text, draft="lookup", **writing(text))
    assert done.tokens == text
    assert len(passes) < 40
    assert done.timings.accepted_tokens > 160


def test_guessing_stops_where_it_does_not_pay(tiny):
    # Every pair recurs, always with something else after it.
    text = [token for last in range(3, 103) for token in (1, 2, last)]
    assert tiny.generate([9], draft="lookup", **writing(text)).timings.drafted_tokens < 5
    assert tiny.generate([9], draft=tiny, **writing(text)).timings.drafted_tokens < 30


def test_an_unfit_draft_is_refused(tiny, tiny_folder, smollm2):
    with pytest.raises(framework.OptionError, match="vocabulary"):
        tiny.generate("a", draft=smollm2)
    with framework.load(tiny_folder) as draft:
        stream = tiny.stream("a", draft=draft, **GREEDY)
    with pytest.raises(framework.EngineError, match="draft: the model is closed"):
        stream.result()
