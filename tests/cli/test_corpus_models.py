"""The commands on old files, recurrent models and adapters."""

import re

import pytest
from support.corpus import CORPUS, cases, needs_corpus

import framework

pytestmark = needs_corpus

GREEDY = "--temp", 0, "-t", 1
LLAMA = CORPUS / "llama/llama-ggjt3-f16.bin"
OPENING = "The keeper of the old"

each_family = pytest.mark.parametrize(
    "name",
    [
        "llama/llama-ggml-q4_0-gpt4all.bin",
        "gptj/gptj_1-f16-transposed.bin",
        "gpt2/gpt2_2-f16.bin",
        "mpt/mpt_1-f16.bin",
        "neox/neox_1-q4_2.bin",
        "rwkv/tiny-rwkv-4v0-660K-FP16.bin",
        "rwkv/rwkv7-file101-q8_0.bin",
        "gguf/rwkv6-f16.gguf",
    ],
)


@pytest.mark.parametrize("case", cases(lambda case: case.get("lora") and case["continuation"]))
def test_adapter_flags(cli, case):
    adapter, count = case["folder"] / case["lora"], len(case["continuation_tokens"])
    arguments = "run", case["folder"] / case["file"], "-p", case["prompt"], "-n", count, *GREEDY
    for flags in ["--lora", adapter], ["--lora-scaled", adapter, 0.5] * 2:
        assert cli(*arguments, *flags)[1] == case["continuation"] + "\n"
    assert cli(*arguments, "--lora-scaled", adapter, 0)[1] == cli(*arguments)[1]


def test_reading_flags_and_a_draft_keep_the_text(cli):
    arguments = "run", LLAMA, "-p", OPENING, "-n", 12, *GREEDY
    reading = "--architecture", "llama", "--format", "ggjt-v3", "--plugin", "llama"
    helpers = (
        "--tokenizer",
        CORPUS / "gguf/llama-v3-f16.gguf",
        "--draft",
        CORPUS / "llama/llama-ggjt3-q4_0.bin",
    )
    status, printed, notes = cli(*arguments, *reading, *helpers)
    assert (status, printed) == (0, " lighthouse wrote 27 letters every winter, and the last\n")
    assert re.search(r"draft: [1-9]\d* of \d+ guesses right", notes)


@each_family
def test_a_chat_gives_what_fresh_models_reply(cli, name):
    messages, replies = [], []
    for typed in "The keeper", "of the sea":
        messages.append({"role": "user", "content": typed})
        with framework.load(CORPUS / name, threads=1) as model:
            messages.append(model.chat(messages, template="rwkv", max_tokens=8, temperature=0).message)
        replies.append(messages[-1]["content"] + "\n")
    flags = "--template", "rwkv", "-n", 8, *GREEDY
    status, printed, _ = cli("chat", CORPUS / name, *flags, stdin=b"The keeper\nof the sea\n/retry\n")
    assert (status, printed) == (0, "".join(replies) + replies[-1])


@each_family
def test_turns_join_to_the_text_of_one_run(cli, name):
    arguments = "run", CORPUS / name, "-p", OPENING, "--ignore-eos", *GREEDY
    whole = cli(*arguments, "-n", 9)[1]
    in_turns = cli(*arguments, "-i", "-n", 3, stdin=b"\n\n")[1]
    assert in_turns.replace("\n", "") == OPENING + whole.replace("\n", "")
