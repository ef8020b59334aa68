"""Keys and clicks, in either browser. Playwright cannot drive a system's Firefox, so Marionette does."""

import contextlib
import json

from support.browser import WIRETAP, literally, until


class Typist:
    def wait_for(self, expression, expected=True):
        with contextlib.suppress(AssertionError):
            until(lambda: self.evaluate(expression) == expected)
        assert self.evaluate(expression) == expected

    def sees(self, selector, expected, field="textContent"):
        self.wait_for(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(each => each.{field})", expected
        )

    def force(self, reply):
        self.evaluate(f"window.extra = {json.dumps(literally(reply))}")

    def sent(self):
        """The next request, once its reply has ended."""
        self.wait_for("sent.length > 0 && document.querySelector('#send').textContent !== 'Stop'")
        return self.evaluate("sent.shift()")

    def wait_until_connected(self):
        self.wait_for("document.querySelector('#model-brief').className", "up")


class ChromiumTypist(Typist):
    def __init__(self, page):
        self.evaluate, self.click = page.evaluate, page.click
        self.type, self.press = page.keyboard.type, page.keyboard.press
        self._page = page

    def reload(self):
        self._page.reload()
        self.wait_until_connected()


class FirefoxTypist(Typist):
    def __init__(self, marionette, url):
        self._marionette = marionette
        marionette.navigate(url)
        self._settle()

    def _settle(self):
        self.wait_until_connected()
        self.evaluate(f"(() => {{ {WIRETAP} }})()")

    def evaluate(self, expression):
        return self._marionette.execute_script(f"return {expression}", sandbox=None)

    def click(self, selector):
        self._marionette.find_element("css selector", selector).click()

    def _keys(self):
        return self._marionette.actions.sequence("key", "keyboard")

    def type(self, text):
        from marionette_driver.keys import Keys

        self._keys().send_keys(text.replace("\n", Keys.RETURN)).perform()

    def press(self, chord):
        from marionette_driver.keys import Keys

        keys, sequence = [getattr(Keys, name.upper(), name) for name in chord.split("+")], self._keys()
        for key in keys:
            sequence.key_down(key)
        for key in reversed(keys):
            sequence.key_up(key)
        sequence.perform()

    def reload(self):
        self._marionette.refresh()
        self._settle()
