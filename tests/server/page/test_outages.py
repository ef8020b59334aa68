"""A server that stops, and comes back as another."""

import pytest
from playwright.sync_api import expect
from support.browser import chat
from support.server import serving


@pytest.mark.parametrize("keeps_files", [True])
def test_stopping_and_restarting_the_server_loses_nothing(visit, tiny_folder, tmp_path):
    with serving(tiny_folder, "-c", 131072, "--shutdown-seconds", 0) as server:
        tab = visit(server.url)
        tab.evaluate("navigator.serviceWorker.ready.then(() => {})")
        tab.exchange("One", "**First**")
        tab.wait_until_parsed()
        tab.button("New chat").click()
        tab.set(extra={"ignore_eos": True})
        tab.send("Go on")
        expect(tab.locator(".writing")).to_be_attached()
        server.process.terminate()
        expect(tab.locator(".ending span")).to_have_text("The server stopped.")
        server.process.wait()

    tab.rows.last.click()
    for _ in range(3):
        tab.press("Retry")
        expect(tab.error).to_contain_text("cannot be reached")
        expect(tab.texts).to_have_text(["One", "First"])
    tab.exchange("Two", "Second")
    tab.reload()
    expect(tab.locator("#model-brief")).to_contain_text("cannot be reached")
    expect(tab.texts).to_have_text(["One", "First", "Two"])
    expect(tab.locator("strong")).to_have_text("First")

    (other := tmp_path / "other").symlink_to(tiny_folder)
    with serving(other, "--port", server.url.rpartition(":")[2]):
        expect(tab.locator("h1")).to_have_text("other")
        tab.force("Second")
        assert tab.press("Retry")["messages"] == chat("One", "**First**", "Two")
        expect(tab.texts).to_have_text(["One", "First", "Two", "Second"])
        expect(tab.locator(".assistant .speaker")).to_have_text([tiny_folder.name, "other"])


def test_retry_repeats_what_failed(tab):
    tab.begin("One", "First", "Two", "Second")
    tab.set(isDown=True)
    tab.button("Write again").first.click()
    expect(tab.error).to_contain_text("cannot be reached")
    expect(tab.texts).to_have_text(["One", "First", "Two", "Second"])
    tab.set(isDown=False)
    tab.force("Again")
    assert tab.press("Retry")["messages"] == chat("One")
    tab.button("Previous version").click()
    expect(tab.texts).to_have_text(["One", "First", "Two", "Second"])

    tab.get_by_role("tab", name="Complete").click()
    (sheet := tab.get_by_label("Text to continue")).fill("Once ")
    tab.press("Continue")
    tab.set(isDown=True)
    tab.press("Retry")
    expect(tab.error).to_contain_text("cannot be reached")
    expect(sheet).to_have_value("Once Again")
