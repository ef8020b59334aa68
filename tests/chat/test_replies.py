import asyncio
import json

import numpy as np
import pytest
from support.chat import assistant, user
from support.scripted import scripted_checkpoint

import framework
from framework.chat import render
from framework.chat.middle_sampler import MiddleSampler

END = "<|endoftext|>"
QUESTION = [user("What is the capital of France?")]
GREEDY = {"temperature": 0, "max_tokens": 12}


def test_every_way_to_ask_gives_the_same_reply(smollm2):
    async def read():
        return "".join([chunk.text async for chunk in smollm2.stream_chat(QUESTION, **GREEDY)])

    done = smollm2.chat(QUESTION, **GREEDY)
    assert "Paris" in done.text
    assert done.message == assistant(done.text)
    assert done.tokens == smollm2.generate(render(smollm2, QUESTION).ids, **GREEDY).tokens
    assert done.text == "".join(chunk.text for chunk in smollm2.stream_chat(QUESTION, **GREEDY))
    assert done.text == asyncio.run(read())
    assert done.text == asyncio.run(smollm2.stream_chat(QUESTION, **GREEDY).aresult()).text
    assert done.text == smollm2.session().chat(QUESTION, **GREEDY).text


def test_a_later_turn_evaluates_only_what_is_new(smollm2):
    first = smollm2.chat(QUESTION, **GREEDY)
    second = smollm2.chat([*QUESTION, first.message, user("And of Italy?")], **GREEDY)
    assert second.timings.cached_tokens >= first.prompt_tokens + len(first.tokens) - 1


def test_cancelling_keeps_the_text_so_far(smollm2):
    stream = smollm2.stream_chat(QUESTION, ignore_eos=True)
    text = next(stream).text
    stream.cancel()
    done = stream.result()
    assert (done.text, stream.text, done.finish_reason) == (text, text, "cancelled")


def test_a_schema_holds(smollm2):
    schema = {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"], "type": "object"}
    done = smollm2.chat(QUESTION, json_schema={**schema, "additionalProperties": False}, temperature=0)
    assert json.loads(done.text) == {"city": "Paris"}


@pytest.mark.parametrize(
    ("template", "chain", "controls"),
    [
        ("llama2", "] ok[INST]", []),
        ("dolly", ["\n", "o", "k", "### End", "x", "x"], ["### End"]),
        ("chatml", ["\n", "o", "k", "<|im_start|>", "x", "x"], ["<|im_start|>"]),
    ],
)
def test_a_reply_ends_where_its_template_says(tmp_path, template, chain, controls):
    with framework.load(scripted_checkpoint(tmp_path, [chain], controls)) as model:
        done = model.chat(QUESTION, template=template, max_tokens=40, logprobs=0)
    assert (done.text, done.finish_reason) == ("ok", "stop")
    assert len(done.logprobs) == len(done.tokens)


def test_an_end_that_the_vocabulary_lacks_is_a_stop_string(tmp_path):
    with framework.load(scripted_checkpoint(tmp_path, [": ok\nUSER:"])) as model:
        done = model.chat(QUESTION, template="vicuna", max_tokens=40)
    assert (done.text, done.finish_reason) == ("ok", "stop")


@pytest.mark.parametrize("form", ["<fim_{}>", "<fim-{}>", "<|fim_{}|>"])
def test_infill(tmp_path, form):
    prefix, suffix, middle, pad = marks = [
        form.format(each) for each in ("prefix", "suffix", "middle", "pad")
    ]
    folder = scripted_checkpoint(tmp_path, [[middle, "o", "k", pad, "x", "x"]], marks)
    with framework.load(folder) as model, model.session() as session:
        done = session.infill("a", f"b{middle}", max_tokens=9)
        assert (done.text, done.finish_reason, len(done.tokens)) == ("ok", "stop", 2)
        start = model.tokenize(f"{prefix}a{suffix}b", special=True)
        expected = start + model.tokenize(middle) + model.tokenize(middle, special=True)
        assert session.tokens[: done.prompt_tokens] == expected
        with pytest.raises(framework.OptionError, match="suffix must be text"):
            model.infill("a", None)


def test_infill_reads_other_files_as_a_repository(tmp_path):
    marks = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
    folder = scripted_checkpoint(tmp_path, [[marks[2], "o", marks[4]]], marks)
    with framework.load(folder) as model, model.session() as session:
        done = session.infill("a", "b", files=[("f.py", "x")])
        prompt = "{3}myproject\n{4}f.py\nx{4}filename\n{0}a{1}b{2}".format(*marks)
        assert (done.text, session.tokens[: done.prompt_tokens]) == (
            "o",
            model.tokenize(prompt, special=True),
        )
        with pytest.raises(framework.OptionError, match="files must be"):
            model.infill("a", "b", files=["f.py"])


@pytest.mark.parametrize(
    ("shares", "kept"),
    [
        ({"a": 0.85, END: 0.15}, {END}),
        ({"a": 0.5, "b": 0.4, "c": 0.09, END: 0.01}, {"a", "b", END}),
        ({"a": 0.7, "b": 0.3}, {"a"}),
        (dict.fromkeys("abcdef", 1 / 6), {END}),
        ({"a": 0.14, "an": 0.18, **dict.fromkeys("bcde", 0.17)}, {"an"}),
    ],
)
def test_the_infill_sampler_keeps_what_is_likely(smollm2, shares, kept):
    ids, logits = smollm2.tokenizer.token_id, np.full(smollm2.info.n_vocab, -np.inf, np.float32)
    logits[[*map(ids, shares)]] = np.log([*shares.values()])
    left = MiddleSampler(smollm2.tokenizer, {ids(END)}, ids(END))(logits, [])
    assert {*np.flatnonzero(left > -np.inf)} == {*map(ids, kept)}


def test_infill_needs_its_tokens(smollm2):
    with pytest.raises(framework.UnsupportedError, match="cannot fill in"):
        smollm2.infill("a", "b")


def test_a_continued_message_goes_on_as_its_tokens_would(smollm2):
    start = "The capital of"
    expected = smollm2.generate(render(smollm2, QUESTION).ids + smollm2.tokenize(start), **GREEDY).text
    assert smollm2.chat([*QUESTION, assistant(start)], **GREEDY).text == expected
    assert expected.startswith(" France")


def test_a_batch_gives_what_each_chat_does(tmp_path):
    conversations = [[user("Hi"), assistant("abcdefghij"[: 1 + at % 10])] for at in range(150)]
    shares = []
    with framework.load(scripted_checkpoint(tmp_path, ["abcdefghijk"]), threads=1) as model:
        replies = model.chat_batch(conversations, progress=shares.append, temperature=0)
        assert [each.text for each in replies] == ["abcdefghijk"[1 + at % 10 :] for at in range(150)]
        assert shares == [count / 150 for count in range(151)]
        assert model.chat_batch([]) == []
        with pytest.raises(framework.CancelledError):
            model.chat_batch(conversations, progress=lambda share: share < 0.1)
        for bad in [user(3)], [user("a" * 2000)]:
            with pytest.raises(framework.Error, match=r"conversations\[1\]"):
                model.chat_batch([QUESTION, bad])
        assert (model.activity.running, model.activity.waiting) == (0, 0)
