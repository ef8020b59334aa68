"""Nothing that the user wrote is lost: not to a reload, a button, another tab or the browser's storage."""

import json

import pytest
from playwright.sync_api import expect
from support.browser import STORED, chat
from support.cli import run_cli

FULL = """
const put = IDBObjectStore.prototype.put;
window.isFull = true;
IDBObjectStore.prototype.put = function (value) {
  if (window.isFull) throw new DOMException("", "QuotaExceededError");
  return put.call(this, value);
};
"""
BLOCKED = """
for (const name of ["indexedDB", "localStorage", "sessionStorage"]) {
  Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError"); } });
}
"""
DEAF = "BroadcastChannel = class { postMessage() {} };"  # as if both tabs wrote in the same moment


def test_reloading_during_a_reply_and_closing_the_tab_keep_everything(visit, server):
    tab = visit(server.url)
    tab.get_by_label("System message").fill("Be brief")
    tab.set(dictated="Half")
    tab.send("Hi")
    tab.input.fill("A draft")
    expect(tab.texts).to_have_text(["Hi", "Half"])
    tab.evaluate("emit(' of it')")
    expect(tab.texts).to_have_text(["Hi", "Half of it"])
    tab.reload()
    expect(tab.texts).to_have_text(["Hi", "Half of it"])
    expect(tab.locator(".ending")).to_contain_text("unfinished")
    tab.wait_until_saved("Half of it")
    tab.close()

    tab = visit(server.url)
    tab.rows.click()
    expect(tab.input).to_have_value("A draft")
    expect(tab.get_by_label("System message")).to_have_value("Be brief")
    tab.force(", and more")
    assert tab.press("Continue")["messages"][1:] == chat("Hi", "Half of it")
    expect(tab.texts).to_have_text(["Hi", "Half of it, and more"])


def test_no_button_destroys_anything_without_an_undo(tab):
    tab.get_by_label("System message").fill("Be brief")
    tab.get_by_label("Seed").fill("7")
    tab.button("Reset").click()
    tab.button("Reset").click()
    expect(tab.get_by_label("Seed")).to_have_value("")
    expect(tab.get_by_label("System message")).to_have_value("Be brief")
    tab.button("Undo").click()
    expect(tab.get_by_label("Seed")).to_have_value("7")

    tab.input.fill("A draft")
    tab.force("Light")
    tab.press("Explain why the sky is blue.")
    expect(tab.input).to_have_value("A draft")
    for _ in range(2):
        tab.button("Delete message").first.click()
    expect(tab.texts).to_have_count(0)
    for _ in range(2):
        tab.button("Undo").click()
    expect(tab.texts).to_have_text(["Explain why the sky is blue.", "Light"])

    tab.button("New chat").click()
    expect(tab.texts).to_have_count(0)
    tab.get_by_role("button", name="Rename").press("Enter")
    tab.keyboard.type("Sky\n")
    for words, found in ("dark", []), ("LIGHT", ["Sky"]):
        tab.get_by_label("Search").fill(words)
        expect(tab.rows).to_have_text(found)
    tab.button("Delete “Sky”").press("Enter")
    tab.reload()
    tab.get_by_text("Deleted (1)").click()
    tab.button("Restore “Sky”").press("Enter")
    expect(tab.texts).to_have_count(2)
    expect(tab.input).to_have_value("A draft")

    tab.button("Delete “Sky”").press("Enter")
    tab.locator("#binned a").click()
    tab.force("Light again")
    tab.press("Retry")
    expect(tab.rows).to_have_text(["Sky"])  # or the new reply would be erased with it

    tab.button("Delete “Sky”").press("Enter")
    tab.once("dialog", lambda dialog: dialog.accept())
    tab.button("Erase now").click()
    expect(tab.locator("#bin")).to_be_hidden()
    assert "Light" not in tab.evaluate(STORED)


def test_two_tabs_share_their_work(visit, server):
    first = visit(server.url)
    first.exchange("One", "First")
    second = visit(server.url)
    expect(second.texts).to_have_count(0)
    first.get_by_label("Seed").fill("7")
    second.get_by_label("Top-k").fill("9")
    second.rows.click()
    first.set(dictated="Half")
    first.send("Two")
    expect(second.texts).to_have_text(["One", "First", "Two", "Half"])
    second.input.fill("A draft")
    expect(first.input).to_have_value("A draft")
    first.evaluate("emit(' of it', 'stop')")
    expect(second.texts.last).to_have_text("Half of it")
    first.reload()
    for tab in first, second:
        expect(tab.rows).to_have_text(["One"])
        expect(tab.get_by_label("Seed")).to_have_value("7")
        expect(tab.get_by_label("Top-k")).to_have_value("9")

    first.input.fill("Something else")
    expect(second.rows).to_have_count(2)
    expect(second.input).to_have_value("A draft")


def test_of_two_tabs_that_write_at_once_the_later_makes_a_copy(visit, server):
    first = visit(server.url)
    first.begin("One", "First")
    first.wait_until_saved("First")
    second = visit(first.url, DEAF)
    first.exchange("Left", "Here")
    first.wait_until_saved("Here")
    second.input.fill("Right")
    expect(second.get_by_role("status")).to_contain_text("Another tab")
    second.exchange("Right", "There")
    expect(second.texts).to_have_text(["One", "First", "Right", "There"])
    second.wait_until_saved("There")
    first.reload()
    expect(first.texts).to_have_text(["One", "First", "Left", "Here"])
    expect(first.rows).to_have_text(["One (copy)", "One"])


@pytest.mark.parametrize(
    ("script", "words"), [(FULL, "is full"), (BLOCKED, "blocks")], ids=["full", "blocked"]
)
def test_storage_that_fails_is_said_and_the_chat_can_be_rescued(visit, server, script, words):
    tab = visit(server.url, script)
    tab.exchange("One", "First")
    expect(tab.locator("#storage-text")).to_contain_text(words)
    [rescued] = json.loads(tab.download("Export all").read_text())["conversations"]
    assert [each["content"] for each in rescued["messages"]] == ["One", "First"]
    if script is FULL:
        tab.on("dialog", lambda dialog: dialog.accept())
        tab.reload()
        expect(tab.texts).to_have_text(["One", "First"])
        tab.set(isFull=False)
        tab.input.fill("Room again")
        expect(tab.locator("#storage-text")).to_be_empty()
        tab.wait_until_saved("First")


def test_what_the_released_page_stored_survives(tab):
    sliders = {"temperature": "0.3", "top_k": "40", "top_p": "0.95", "min_p": "0", "repetition_penalty": "1"}
    others = {"max_tokens": "77", "seed": "5", "stop": "END", "system": "Be brief", "colour": False}
    store = "([place, name, value]) => window[place].setItem(`framework.${name}`, JSON.stringify(value))"
    tab.evaluate(store, ["localStorage", "settings", sliders | others])
    for name, value in {"chat": chat("One", "First"), "sheet": "Once upon", "mode": "complete"}.items():
        tab.evaluate(store, ["sessionStorage", name, value])
    for _ in range(2):
        tab.reload()
        expect(tab.get_by_label("Text to continue")).to_have_value("Once upon")
        expect(tab.rows).to_have_count(2)
    tab.get_by_role("tab", name="Chat").click()
    tab.exchange("Two", "Second")
    assert tab.sent["messages"] == [{"role": "system", "content": "Be brief"}, *chat("One", "First", "Two")]
    options = {
        "temperature": 0.3,
        "max_tokens": 77,
        "seed": 5,
        "stop": ["END"],
        "top_k": None,
        "logprobs": None,
    }
    assert {name: tab.sent.get(name) for name in options} == options

    tab.evaluate(store, ["localStorage", "settings", sliders | {"max_tokens": "512"}])  # its default
    tab.reload()
    expect(tab.get_by_label("Temperature")).to_have_value("0.3")
    expect(tab.get_by_label("Most tokens")).to_have_value("")


def test_files_go_to_the_command_line_and_back(tab, tiny_folder, tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "time", "arguments": {}}}
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": "", "reasoning_content": "Ask", "tool_calls": [call]},
        {"role": "tool", "content": "noon", "tool_call_id": "1"},
    ]
    tab.upload({"messages": messages})
    expect(tab.locator(".other")).to_contain_text("noon")
    tab.force("Früh")
    tab.press("Retry")
    tab.force("At noon")
    tab.press("Retry")
    tab.button("Export").click()
    exported, resaved = tab.download("Save as JSON"), tmp_path / "saved.json"
    done = run_cli("chat", tiny_folder, "--load", exported, stdin=f"/save {resaved}\n".encode())
    assert done.returncode == 0, done.stderr
    reply = {"role": "assistant", "content": "At noon", "model": tiny_folder.name}
    assert json.loads(resaved.read_text()) == {"messages": [*messages, reply]}

    backup = tab.download("Export all").read_text()
    for count, text in enumerate([resaved.read_text(), backup], 2):
        tab.upload(text)
        expect(tab.rows).to_have_count(count)
        expect(tab.texts.last).to_have_text("At noon")
    tab.button("Previous version").click()
    expect(tab.texts.last).to_have_text("Früh")

    image = [{"role": "user", "content": [{"type": "image_url"}]}]
    damaged = ("{", "as JSON"), ("null", "no list"), ([7], "no role"), (image, "other than text")
    for bad, reason in *damaged, ([], "empty"), ("[\0]\0", "UTF-8"):
        tab.upload(bad)
        expect(tab.get_by_role("status")).to_contain_text(reason)
    expect(tab.rows).to_have_count(3)


def test_an_edited_reply_is_never_passed_off_as_the_models_or_as_what_was_answered(tab):
    tab.begin("One", "First", "Two", "Second")
    tab.force(" more")
    tab.button("Edit message").nth(1).click()
    tab.press("Save and continue")
    expect(tab.texts).to_have_text(["One", "First more"])
    tab.button("Previous version").click()
    expect(tab.texts).to_have_text(["One", "First", "Two", "Second"])

    tab.button("Edit message").last.click()
    tab.get_by_label("New text").fill("Mine")
    tab.get_by_label("Most tokens").fill("2")
    tab.press("Save and continue")
    tab.button("Edit message").first.click()
    tab.get_by_label("New text").fill("Not saved yet")
    tab.upload(tab.download("Export all").read_text())
    expect(tab.rows).to_have_count(2)
    expect(tab.locator(".speaker").last).to_contain_text("edited")
    expect(tab.locator(".ending")).to_contain_text("token limit")
    expect(tab.get_by_label("New text")).to_have_value("Not saved yet")
