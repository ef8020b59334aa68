"""Who writes when, in the interactive modes and in a chat. The user is a pipe here."""

import json

import pytest
from support.thinkers import REASONING, thinker

from framework.cli import chat
from framework.generation.generator import Generator


@pytest.fixture
def prompts(monkeypatch):
    """The text of each prompt that the model is given."""
    seen, stream = [], Generator.stream

    def watched(self, prompt, **options):
        seen.append(self.tokenizer.decode(prompt, special=True))
        return stream(self, prompt, **options)

    monkeypatch.setattr(Generator, "stream", watched)
    return seen


@pytest.mark.parametrize(
    ("flags", "typed", "transcript"),
    [
        (["-p", "U", "-r", "V:", "-r", "Y"], "hi\n", "UV:hi\nXY"),
        (["-i", "-n", 2], "\nhi\n", "\nhi\nXY"),
        (["-p", "V:", "-r", "V:"], "", "V:"),
        (["-p", "a", "-r", "V:", "-r", "other"], "hi\n", "abcde\nV:hi\nXYZ\nV:"),
        (["-p", "!", "-i", "-n", 3], "\n\n", "!121\n212\n121"),
        (["-p", "d", "-i", "-n", 4], "", "de\nXY"),
        (["-p", "a", "--interactive-first", "-n", 1], "one\\\ntwo\n", "aone\ntwo\nX"),
        (["-p", "Y", "-r", "Y", "--in-prefix", " ", "--in-suffix", "U", "-n", 2], "hi\n", "Y hi\nUV: "),
    ],
)
def test_the_turn_passes(cli, scripted, flags, typed, transcript):
    assert cli("run", scripted, *flags, stdin=typed.encode())[:2] == (0, transcript + "\n")


def test_the_end_of_the_text_is_replaced_for_the_model_too(cli, scripted, prompts):
    cli("run", scripted, "-p", "d", "-r", "V:", stdin=b"hi\n")
    assert prompts == ["d", "de\nV:hi\n"]


def test_instruct_mode(cli, scripted, prompts):
    assert (
        cli("run", scripted, "-ins", "-p", "P", stdin=b"one\ntwo\n")[1] == "P\n> one\nXYZ\n> two\nXYZ\n> \n"
    )
    first = "P\n\n### Instruction:\n\none\n\n### Response:\n\n"
    assert prompts == [first, first + "XYZ\n\n### Instruction:\n\ntwo\n\n### Response:\n\n"]


def test_an_interactive_run_outlasts_its_context(cli, scripted):
    status, printed, _ = cli(
        "run", scripted, "-p", "!", "-i", "-c", 16, "-n", 50, stdin=b"\n" + b"q" * 40 + b"\n"
    )
    assert status == 0
    assert printed.startswith("!" + "12" * 25 + "\n" + "12" * 25 + "q" * 40 + "\nXYZ\nXYZ")


def test_a_chat_drops_its_oldest_turns_but_saves_them(cli, scripted, prompts, tmp_path):
    typed = "".join(f"message {number}\n" for number in range(9)) + f"/save {tmp_path / 'saved.json'}\n"
    status, printed, notes = cli("chat", scripted, "-c", 400, "--system", "Rules", stdin=typed.encode())
    assert (status, printed) == (0, "XYZ\n" * 9)
    assert "dropped the oldest" in notes
    assert prompts[-1].startswith("<|im_start|>system\nRules<|im_end|>\n<|im_start|>user\nmessage")
    assert "message 0" not in prompts[-1]
    assert "message 8" in prompts[-1]
    assert len(json.loads((tmp_path / "saved.json").read_text())["messages"]) == 19


def test_chat_commands(cli, scripted, prompts, tmp_path):
    saved, template = tmp_path / "saved.json", tmp_path / "template.jinja"
    template.write_text("{% for m in messages %}{{ m.content }}|{% endfor %}c", encoding="utf-8-sig")
    typed = f"/system S\n1\n2\n/undo\n//3\n/retry\n/save {saved}\n/clear\n4\n/load {saved}\n5\n/exit\n6\n"
    assert cli("chat", scripted, "--template-file", template, stdin=typed.encode())[0] == 0
    assert prompts == ["S|1|c", "S|1|de|2|c", *["S|1|de|/3|c"] * 2, "S|4|c", "S|1|de|/3|de|5|c"]
    assert cli("chat", scripted, "--load", saved, stdin=b"/history\n")[1].startswith("system: S\n\nuser: 1\n")


def test_a_retry_that_is_stopped_keeps_the_turn(cli, scripted, monkeypatch):
    shows = [chat._show]

    def stopped_the_second_time(stream):
        if not shows:
            raise KeyboardInterrupt
        shows.pop()(stream)

    monkeypatch.setattr(chat, "_show", stopped_the_second_time)
    status, printed, _ = cli("chat", scripted, "-n", 2, stdin=b"1\n/retry\n/history\n")
    assert status == 0 and "user: 1\n\nassistant: " in printed


def test_saving_replaces_no_other_kind_of_file(cli, scripted, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    status, _, complaint = cli("chat", scripted, stdin=f"/save {tmp_path / 'notes.txt'}\n".encode())
    assert status == 1
    assert "is not a conversation" in complaint
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_reasoning_stays_out_of_the_answer_and_in_the_history(cli, prompts, tmp_path):
    folder, saved = thinker(tmp_path, "talker"), tmp_path / "saved.json"
    status, printed, notes = cli("chat", folder, stdin=f"one\n/save {saved}\n".encode())
    assert (status, printed) == (0, "Yes indeed!\n")
    assert notes.startswith(f"[reasoning] {REASONING}\n")
    assert "\x1b[2m me\x1b[0m" in cli("chat", folder, "--load", saved, "--color", stdin=b"two\n")[2]
    assert f"<think>{REASONING}</think>Yes indeed!" in prompts[-1]
    for flags in ["--no-reasoning"], ["--reasoning-effort", "none"], ["--reasoning-budget", 0]:
        assert cli("chat", folder, *flags, stdin=b"one\n") == (0, "Yes indeed!\n", "")
    _, printed, notes = cli("chat", folder, "--reasoning-budget", 2, stdin=b"one\n")
    assert (printed, "Let" in notes, "see" in notes) == ("Yes indeed!\n", True, False)
