"""Stop strings that spell control tokens, which print nothing."""

import pytest
from support.scripted import END, scripted_checkpoint

import framework

FIM = "<fim_prefix>", "<fim_suffix>", "<fim_middle>"


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    chain = [FIM[2], "a", "b", "<|x|>", "c", "<|y|>", "d"]
    folder = scripted_checkpoint(tmp_path_factory.mktemp("controls"), [chain], [*FIM, "<|x|>", "<|y|>"])
    with framework.load(folder, threads=1) as model:
        yield model


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ("<|x|>", "ab"),
        ("b<|x|>", "a"),
        ("<|x|>c<|y|>d", "ab"),
        ("<|y|>", "abc"),
        (f"d{END}", "abc"),
        ("bc", "a"),
        *((stop, None) for stop in ("<|x|>d", "c<|x|>", "x", "<|", "<|x|", "|>c", "\ud800")),
    ],
)
def test_a_stop_string_matches_whole_control_tokens(scripted, stop, text):
    expected = ("abcd", None) if text is None else (text, stop)
    options = {"stop": stop, "temperature": 0}
    stream = scripted.stream(FIM[2], special=True, **options)
    assert "".join(chunk.text for chunk in stream) == expected[0]
    for done in stream.result(), scripted.infill("p", "s", **options):
        assert (done.text, done.stop_string, done.finish_reason) == (*expected, "stop")


def test_a_control_token_that_is_held_back_never_prints(scripted):
    done = scripted.generate(FIM[2], special=True, temperature=0, stop="b<|x|>z", max_tokens=3)
    assert (done.text, done.finish_reason) == ("ab", "length")
