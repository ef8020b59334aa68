"""In a real pseudo-terminal."""

import json

import pexpect

ECHO = "{{ messages[-1].content }}"  # the model goes on from the last character typed


def exit_status(child):
    child.expect(pexpect.EOF)
    child.close()
    assert "Traceback" not in child.before
    return child.exitstatus


def say(child, keys, expected):
    child.expect_exact(">>>")
    child.send(keys)
    child.expect_exact(expected)


def test_a_chat(terminal, scripted, tmp_path):
    child = terminal("chat", scripted, "--template", ECHO, "--overflow", "shift", "--history", "typed")
    child.expect_exact("\x1b[0;32;1m")  # a green prompt
    say(child, "a\r", "bcde\r\n")
    say(child, "\x1b[A\r", "bcde\r\n")  # Up
    say(child, "one\\\r", "...")
    child.send("two\x1b\rU\r")  # Alt-Enter
    child.expect_exact("V:W\r\n")
    say(child, "!\r", "121212")
    child.sendintr()
    child.expect_exact("[stopped]")
    say(child, "/nonesuch\r", "there is no command")
    say(child, "^\r", "\\x1b[3J")
    assert "\x1b[3J" not in child.before
    say(child, "/save chat.json\r", "Saved 10 messages")
    child.expect_exact(">>>")
    child.sendintr()
    assert exit_status(child) == 130
    contents = [
        message["content"] for message in json.loads((tmp_path / "chat.json").read_text())["messages"]
    ]
    assert contents[:7] == ["a", "bcde", "a", "bcde", "one\ntwo\nU", "V:W", "!"]
    assert contents[7].startswith("121212")
    assert "+/nonesuch" in (tmp_path / "typed").read_text()


def test_a_chat_outlives_a_message_that_is_too_long(terminal, scripted):
    child = terminal("chat", scripted, "--template", ECHO, "-c", 16, NO_COLOR="1")
    say(child, "q" * 30 + "\r", "the context holds 16")
    assert "\x1b[31m" not in child.before
    say(child, "a\r", "bcde\r\n")
    child.expect_exact(">>>")
    child.sendeof()
    assert exit_status(child) == 0


def test_an_interactive_run(terminal, scripted):
    child = terminal("run", "-m", scripted, "-p", "!", "-r", "V:", "-n", -1, "-c", 32, "--color")
    child.expect_exact("\x1b[33m!\x1b[0m" + "12" * 40)
    child.sendintr()
    child.expect_exact("\x1b[1;32m")
    child.sendline("hi")
    child.expect_exact("hi\r\n\x1b[0mXYZ\r\nV:\x1b[1;32m")
    child.sendintr()
    assert exit_status(child) == 130
    assert "\x1b[0m" in child.before
    assert "seed" in child.before


def test_ctrl_c_ends_a_plain_run(terminal, scripted):
    child = terminal("run", scripted, "-p", "!", "--overflow", "shift")
    child.expect_exact("!1212")
    child.sendintr()
    assert exit_status(child) == 130
    assert "seed" in child.before


def test_neither_output_nor_metadata_sends_an_escape_sequence(terminal, scripted):
    title = "\x1b]0;title\x07\x9b"
    child = terminal("run", scripted, "-p", "^", TERM="dumb")  # or a slow load would draw its bar
    assert exit_status(child) == 0
    assert "^\\x1b[3J" in child.before
    assert "\x1b" not in child.before
    child = terminal("chat", scripted, "--override", f"general.name={title}")
    child.expect_exact("\\x1b]0;title\\x07\\x9b")
    assert "\x1b]" not in child.before
