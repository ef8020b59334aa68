"""The page, in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support.server import serving
from support.thinkers import REASONING, thinker

MARKUP = '<img src="x" onerror="throw 1"><b>bold</b>'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        own = playwright.chromium.executable_path
        found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
        path = own if Path(own).exists() else next(filter(None, found), None)
        if path is None:
            pytest.skip("no Chromium: install your system's, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(30_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda each: each.url.startswith("http://127.0.0.1:") or faults.append(each.url))
        yield page
        assert not faults


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def test_chat(page, real):
    page.goto(real.url)
    expect(page.locator("#facts")).to_contain_text("llama")
    page.get_by_label("Temperature").fill("0")
    send(page, "What is the capital of France?")
    expect(page.locator("#speed")).to_contain_text("first after")
    expect(page.locator("#speed")).to_contain_text("tokens/s")
    expect(page.locator(".assistant")).to_contain_text("Paris")
    colours = "tokens => new Set(tokens.map(each => getComputedStyle(each).backgroundColor)).size"
    assert page.locator(".token").evaluate_all(colours) > 2
    page.locator(".token", has_text="Paris").first.hover()
    expect(page.locator("#odds .chosen")).to_contain_text("Paris")
    page.get_by_role("switch").uncheck()
    assert page.locator(".token").evaluate_all(colours) == 1

    page.reload()
    expect(page.locator(".assistant")).to_contain_text("Paris")
    expect(page.get_by_label("Temperature")).to_have_value("0")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".message")).to_have_count(0)


def test_completion_sends_exactly_what_was_typed(page, real):
    page.goto(real.url)
    page.get_by_role("tab", name="Complete").click()
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Most tokens").fill("2")

    def prompt(button):
        with page.expect_request("**/v1/completions") as sent:
            page.get_by_role("button", name=button).click()
        expect(page.locator("#speed")).to_contain_text("limit reached")
        return sent.value.post_data_json["prompt"]

    page.locator("#sheet").press_sequentially("Days:\n\n  Monday, Tuesday,")
    assert prompt("Continue") == prompt("Retry") == "Days:\n\n  Monday, Tuesday,"
    page.locator("#sheet").press("Control+End")
    page.keyboard.type(" so\n")
    assert prompt("Continue") == prompt("Retry") == "Days:\n\n  Monday, Tuesday, Wednesday, so\n"


def test_stop_on_a_phone(page, roomy):
    page.set_viewport_size({"width": 360, "height": 640})
    page.route("**/completions", lambda route: route.continue_(post_data=endless(route.request)))
    page.goto(roomy.url)
    send(page, "wide" * 60)
    expect(page.locator(".token").first).to_be_attached()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    roomy.wait_until_idle()
    assert page.locator("#scroller").evaluate("each => each.scrollWidth") <= 360
    expect(page.get_by_label("Temperature")).to_be_hidden()
    page.get_by_role("button", name="Settings", exact=True).click()
    expect(page.get_by_label("Temperature")).to_be_in_viewport()


def endless(request):
    return request.post_data_json | {"ignore_eos": True, "max_tokens": None}


def test_a_key_is_asked_for_text_stays_text_and_errors_lose_nothing(page, tiny_folder, tmp_path):
    (named := tmp_path / "<b>model").symlink_to(tiny_folder)
    with serving(named, "--api-key", "sesame") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("sesame")
        page.get_by_role("button", name="Connect").click()
        expect(page.locator("h1")).to_have_text("<b>model")

        forced = {"regex": MARKUP}  # makes the model write it
        page.route(
            "**/completions", lambda route: route.continue_(post_data=route.request.post_data_json | forced)
        )
        send(page, MARKUP)
        expect(page.locator("#speed")).to_contain_text("first after")
        expect(page.locator(".message")).to_have_text([MARKUP, MARKUP])
        expect(page.locator("b, #messages img")).to_have_count(0)

        send(page, "long" * 500)
        expect(page.get_by_role("alert")).to_contain_text("context holds 1024")
        expect(page.get_by_label("Message", exact=True)).to_have_value("long" * 500)


def test_sliders_follow_the_model_until_they_are_moved(page, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20}')
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    with serving(folder) as server:
        page.goto(server.url)
        expect(page.get_by_label("Temperature")).to_have_value("0.6")
        page.get_by_label("Top-k").fill("40")
        page.reload()
        expect(page.get_by_label("Temperature")).to_have_value("0.6")
        with page.expect_request("**/chat/completions") as sent:
            send(page, "a")
        body = sent.value.post_data_json
        assert (body["top_k"], body["stop"], "temperature" in body) == (40, None, False)
        page.get_by_role("button", name="Reset").click()
        expect(page.get_by_label("Top-k")).to_have_value("20")


def test_reasoning_is_folded_away_kept_and_sent_back(page, tmp_path):
    with serving(thinker(tmp_path, "talker")) as server:
        page.goto(server.url)
        send(page, "Hi")
        expect(page.locator("#speed")).to_contain_text("first after")
        expect(page.locator(".assistant")).to_have_text("Reasoning Yes indeed!", use_inner_text=True)
        page.reload()
        page.locator(".reasoning summary").click()
        expect(page.locator(".reasoning")).to_contain_text(REASONING, use_inner_text=True)
        expect(page.locator("b")).to_have_count(0)

        page.get_by_label("Most tokens").fill("2")
        with page.expect_request("**/chat/completions") as sent:
            send(page, "More")
        reply = {"role": "assistant", "content": "Yes indeed!", "reasoning_content": REASONING}
        assert sent.value.post_data_json["messages"][1] == reply
        expect(page.locator("#speed")).to_contain_text("limit reached")
        expect(page.locator(".reasoning").nth(1)).to_contain_text("Let")
