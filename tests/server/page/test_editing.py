"""Typing and editing, where browsers differ most."""

import json
import shutil
from pathlib import Path

import pytest
from support.browser import chat
from support.typists import ChromiumTypist, FirefoxTypist

SHOWN = ".message .plain, .message .markdown"
LEFT_EDGES = """((root, words) => words.map((word) => {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  let place = root.textContent.indexOf(word);
  while (place >= walker.nextNode().length) place -= walker.currentNode.length;
  const range = new Range();
  range.setStart(walker.currentNode, place);
  range.setEnd(walker.currentNode, place + 1);
  return range.getBoundingClientRect().left;
}))"""
PREFERENCES = {
    # Without a screen Firefox would assume a touch screen, where Enter does not send.
    "ui.primaryPointerCapabilities": 6,
    "ui.allPointerCapabilities": 6,
    # Fewer processes and frames.
    "fission.autostart": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.serviceWorkers.enabled": False,
    "browser.newtab.preload": False,
    "ui.prefersReducedMotion": 1,
    "layout.frame_rate": 20,
}


@pytest.fixture(scope="module")
def firefox(tmp_path_factory, server):
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("no Firefox: install your system's")
    from marionette_driver.marionette import Marionette

    folder = str(tmp_path_factory.mktemp("firefox"))
    options = {"headless": True, "port": 0, "workspace": folder, "gecko_log": folder}
    marionette = Marionette(bin=str(Path(path).resolve()), app="fxdesktop", prefs=PREFERENCES, **options)
    try:
        marionette.start_session()
        yield FirefoxTypist(marionette, server.url)
    finally:
        marionette.cleanup()


@pytest.fixture(params=["chromium", "firefox"])
def user(request):
    if request.param == "chromium":
        return ChromiumTypist(request.getfixturevalue("tab").page)
    typist = request.getfixturevalue("firefox")
    typist.click("#chat-tab")
    typist.click("#new")
    return typist


def exchange(user, text, reply):
    user.force(reply)
    for index, line in enumerate(text.split("\n")):
        if index:
            user.press("Shift+Enter")
        user.type(line)
    user.press("Enter")
    assert user.sent()["messages"][-1]["content"] == text


def new_text(user, text):
    user.click("#text-tab")
    user.click("#new")
    user.type(text)


def test_complete_sends_exactly_what_was_typed_and_colours_only_what_the_model_wrote(user):
    new_text(user, "A:\n\n  b")
    for button, reply in ("#send", "cd"), ("#retry", "xy"):
        user.force(reply)
        user.click(button)
        assert user.sent()["prompt"] == "A:\n\n  b"
        user.sees("#sheet", [f"A:\n\n  b{reply}"], "value")
    user.click("#undo")
    user.click("#send")
    assert user.sent()["prompt"] == "A:\n\n  bcd"

    user.type("y so\n\n")
    user.sees("#underlay .token", ["x", "y"])
    user.press("Control+Home")
    user.type("Q")
    user.sees("#underlay .token", [])
    user.reload()
    user.force("word " * 40 + "\n" * 30)
    user.press("Control+Enter")
    assert user.sent()["prompt"] == "QA:\n\n  bcdxyy so\n\n"
    user.sees("#sheet", [True], "scrollHeight <= each.clientHeight + 1")  # it breaks lines as its copy does


def test_any_message_can_be_edited_and_the_old_one_stays(user):
    exchange(user, "One\n\n  1", "First")
    exchange(user, "Two", "Second")
    user.click("#edit-1")
    user.press("Control+End")
    user.type("\n\nof all")
    user.reload()
    user.sees("#editor", ["First\n\nof all"], "value")
    user.click("#editor")
    user.press("Escape")
    user.click("#undo")
    user.click("#editor")
    user.press("Control+Enter")
    user.wait_for("document.activeElement.id", "edit-1")
    user.sees(".markdown p", ["First", "of all", "Second"])

    user.force("Other")
    user.click("#edit-2")
    user.press("Control+a")
    user.type("Deux")
    user.press("Control+Enter")
    assert user.sent()["messages"] == chat("One\n\n  1", "First\n\nof all", "Deux")
    user.click("#previous-2")
    user.sees(".markdown p", ["First", "of all", "Second"])
    user.click("#previous-1")
    user.sees(SHOWN, ["One\n\n  1", "First", "Two", "Second"])


def test_hebrew_with_a_latin_word_runs_from_right_to_left(user):
    def runs_leftwards(selector, index, text):
        root = f"document.querySelectorAll({json.dumps(selector)})[{index}]"
        edges = user.evaluate(f"{LEFT_EDGES}({root}, {json.dumps(text.split())})")
        return edges == sorted(edges, reverse=True)

    sentences = ["שלום Python עולם", "Python שפה Java גם כן"]
    for text in sentences:
        exchange(user, f"English\n{text}", f"English\n\n- {text}")
    user.sees(".markdown li", sentences)
    assert all(runs_leftwards(SHOWN, index, sentences[index // 2]) for index in range(4))
    for text in sentences:
        new_text(user, text)
        user.sees("#sheet", ["rtl"], "dir")
        assert runs_leftwards("#underlay", 0, text)
