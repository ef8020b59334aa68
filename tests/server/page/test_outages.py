"""A server that stops, and comes back as another."""

import contextlib
import http.server
import threading

import pytest
from playwright.sync_api import expect
from support.browser import chat
from support.scripted import scripted_checkpoint
from support.server import serving


@pytest.fixture
def staller(tmp_path):
    """After a question mark it writes "!", and then no text for ever, so a slow browser has no backlog."""
    (folder := tmp_path / "staller").mkdir()
    chain = ["?", "!", "<hush>", "<hush>"]
    return scripted_checkpoint(folder, [chain], ["<hush>"], "{{ messages[-1].content }}", 131072)


@contextlib.contextmanager
def another_program(port):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(self.server.status, explain="Another program")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.status = 502  # as a proxy answers, whose server is down
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize("keeps_files", [True])
def test_stopping_and_restarting_the_server_loses_nothing(visit, staller, tmp_path):
    with serving(staller, "-c", 131072, "--shutdown-seconds", 0) as server:
        tab = visit(server.url)
        tab.evaluate("navigator.serviceWorker.ready.then(() => {})")
        tab.exchange("One", "**First**")
        tab.wait_until_parsed()
        tab.button("New chat").click()
        tab.set(extra={"logprobs": None, "top_logprobs": None, "temperature": 0})
        tab.send("Go on?")
        expect(tab.locator(".writing .markdown")).to_have_text("!")
        tab.button("Stop").click()
        server.wait_until_idle()
        tab.button("Retry").click()
        expect(tab.locator(".writing .markdown")).to_have_text("!")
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

    port = int(server.url.rpartition(":")[2])
    (other := tmp_path / "other").symlink_to(staller)
    with serving(other, "--port", port):
        expect(tab.locator("h1")).to_have_text("other")
        tab.force("Second")
        assert tab.press("Retry")["messages"] == chat("One", "**First**", "Two")
        expect(tab.texts).to_have_text(["One", "First", "Two", "Second"])
        expect(tab.locator(".assistant .speaker")).to_have_text(["staller", "other"])

    with another_program(port) as program:
        tab.reload()
        expect(tab.texts).to_have_text(["One", "First", "Two", "Second"])
        program.status = 404
        tab.reload()
        expect(tab.locator("body")).to_contain_text("Another program")
        assert tab.evaluate("navigator.serviceWorker.getRegistrations().then((all) => all.length)") == 0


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
