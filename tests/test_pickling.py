"""What a batch job sends between its processes."""

import pickle

import pytest

import framework
from framework.formats.file import ChangedError
from framework.plugin import PartlyReadError


def sent(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    "error", [framework.OptionError("threads is 0"), ChangedError("a.gguf"), PartlyReadError("cut short", 3)]
)
def test_an_error_arrives_as_it_was_raised(error):
    arrived = sent(error)
    assert (type(arrived), str(arrived), vars(arrived)) == (type(error), str(error), vars(error))


def test_results_can_be_sent_and_a_model_says_why_it_cannot(tiny_folder):
    with framework.load(tiny_folder, threads=1) as model:
        [reply] = model.chat_batch([[{"role": "user", "content": "Hi"}]], template="chatml", max_tokens=3)
        for result in reply, model.generate("Hi", max_tokens=3, logprobs=2):
            assert sent(result) == result
        for held in model, model.session():
            with pytest.raises(framework.UnsupportedError, match="in each process"):
                sent(held)
