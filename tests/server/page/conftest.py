import contextlib
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support.browser import PATIENCE, WIRETAP, Tab

BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # the lightest first
LEAN = ["--disable-gpu", "--disable-software-rasterizer"]  # or it emulates a GPU


@pytest.fixture(scope="package")
def chromium():
    """Not for the session: while Playwright runs, no other event loop can in this thread."""
    with sync_playwright() as playwright:
        own = playwright.chromium.executable_path
        found = (shutil.which(name) for name in BROWSERS)
        path = own if Path(own).exists() else next(filter(None, found), None)
        if path is None:
            pytest.skip("no Chromium: install your system's, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path, args=LEAN)


@pytest.fixture
def keeps_files():
    """Whether the service worker runs. It fetches every file a second time."""
    return False


@pytest.fixture
def visit(chromium, keeps_files):
    """Opens tabs of one browser profile. None may have an error, or ask another site for anything."""
    workers = "allow" if keeps_files else "block"
    context, faults = chromium.new_context(service_workers=workers, reduced_motion="reduce"), []
    context.set_default_timeout(1000 * PATIENCE)
    context.add_init_script(WIRETAP)

    def opened(url, script=None):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda each: "://127.0.0.1:" in each.url or faults.append(each.url))
        if script:
            page.add_init_script(script)
        page.goto(url)
        expect(page.locator("main")).to_be_visible()
        expect(page.locator("#model-brief")).not_to_have_text("Connecting…")
        return Tab(page)

    with contextlib.closing(context):
        yield opened
    assert not faults


@pytest.fixture
def tab(visit, server):
    return visit(server.url)
