"""Sessions that the last release saved."""

import json

import pytest
from support.corpus import CORPUS

import framework

RELEASED = CORPUS.parent / "released"
LISTING = RELEASED / "sessions.json"
CASES = (
    [pytest.param(case, id=case["session"]) for case in json.loads(LISTING.read_text())]
    if LISTING.exists()
    else [pytest.param(None, marks=pytest.mark.skip(reason=f"the released sessions are not at {RELEASED}"))]
)


@pytest.mark.parametrize("case", CASES)
def test_it_restores_and_continues(case):
    with framework.load(RELEASED / case["model"], **case["load"]) as model:
        session = model.restore_session(RELEASED / case["session"])
        assert session.tokens == case["tokens"]
        done = session.generate(max_tokens=8, temperature=0, ignore_eos=True, **case["generate"])
    assert done.tokens == case["continuation"]
    assert done.timings.cached_tokens > 0
