"""The page in a browser, as a user has it before them."""

import json
import re
import time

from playwright.sync_api import expect

from support.server import eventually

PATIENCE = 120  # seconds, which only keep a failure from hanging
expect.set_options(timeout=1000 * PATIENCE)

# Notes each request for a text, and adds `window.extra` to it. With `window.dictated`, that text comes in
# place of the server's, and the stream stays open until `window.emit` gives it the rest.
WIRETAP = """
window.sent = [];
window.parsed = [];
const original = fetch;
window.fetch = async (path, options) => {
  if (window.isDown) throw new TypeError();
  if (path.endsWith("markdown")) parsed.push(options.body.length);
  if (!path.endsWith("completions")) return original(path, options);
  sent.push(JSON.parse(options.body));
  const body = JSON.stringify({ ...sent.at(-1), ...window.extra });
  if (!window.dictated) return original(path, { ...options, body });
  const start = (controller) => {
    window.emit = (content, finish_reason = null) => {
      const event = { model: "dictated", choices: [{ delta: { content }, finish_reason }] };
      const frames = `data: ${JSON.stringify(event)}\\n\\n${finish_reason ? "data: [DONE]\\n\\n" : ""}`;
      controller.enqueue(new TextEncoder().encode(frames));
    };
    options.signal.onabort = () => controller.error(options.signal.reason);
    emit(window.dictated);
  };
  return new Response(new ReadableStream({ start }));
};
"""
IS_PARSED = """import("./static/state/store.js").then(({ current }) => {
  const { messages, layouts } = current();
  return messages.every(({ id, role }) => role !== "assistant" || layouts[id]?.isWhole);
})"""
STORED = "import('./static/storage/database.js').then((each) => each.readAll()).then(JSON.stringify)"


class Tab:
    """Also has all that Playwright's page has."""

    def __init__(self, page):
        self.page = page
        self.input = page.get_by_label("Message", exact=True)
        self.texts = page.locator(".message .plain, .message .markdown")
        self.rows = page.locator("#conversations a")
        self.error = page.locator("#error")

    def __getattr__(self, name):
        return getattr(self.page, name)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def set(self, **variables):
        self.page.evaluate("variables => void Object.assign(window, variables)", variables)

    def force(self, reply):
        self.set(extra=literally(reply))

    def send(self, text):
        self.input.fill(text)
        self.input.press("Enter")

    def finish(self):
        expect(self.page.locator("#send")).not_to_have_text("Stop")

    def wait_until_parsed(self):
        """Until then, a reply's elements may still be replaced."""
        until(lambda: self.page.evaluate(IS_PARSED))

    def wait_until_saved(self, text):
        until(lambda: text in self.page.evaluate(STORED))

    def exchange(self, text, reply):
        self.force(reply)
        self.send(text)
        self.finish()

    def press(self, name):
        """A button that starts a generation. Gives the request that it ends with."""
        self.button(name).last.click()
        self.finish()
        return self.sent

    @property
    def sent(self):
        return self.page.evaluate("sent.at(-1)")

    def upload(self, content, name="chat.json"):
        data = content if isinstance(content, str) else json.dumps(content)
        file = {"name": name, "mimeType": "text/plain", "buffer": data.encode()}
        self.page.locator("#files").set_input_files(file)

    def begin(self, *texts):
        """Opens a chat of these messages."""
        self.upload(chat(*texts))
        expect(self.texts).to_have_count(len(texts))

    def download(self, name):
        with self.page.expect_download() as started:
            self.button(name).last.click()
        return started.value.path()


def until(condition):
    """Asks seldom, as each question takes time from the browser that it waits for."""
    eventually(lambda: condition() or time.sleep(0.05), PATIENCE)


def literally(reply):
    """The fields that make a model write this."""
    return {"regex": re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", reply)}


def chat(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
