"""Chatting, and the settings and models behind it."""

import re
import shutil

from playwright.sync_api import expect
from support.browser import chat
from support.server import serving
from support.thinkers import REASONING, thinker

MARKUP = '<img src="x" onerror="throw 1"><b>bold</b>'


def test_a_real_reply_has_its_model_its_speed_and_its_probabilities(visit, real):
    tab = visit(real.url)
    expect(tab.locator("#facts")).to_contain_text("llama")
    tab.get_by_label("Temperature").fill("0")
    tab.send("What is the capital of France?")
    expect(tab.locator("#speed")).to_have_text(re.compile("tokens/s.*first after"))
    expect(tab.locator(".assistant .speaker")).to_contain_text("SmolLM2")
    expect(tab.locator("#announcement")).to_contain_text("Paris")
    tab.wait_until_parsed()
    colours = (
        "new Set([...document.querySelectorAll('.token')].map(it => getComputedStyle(it).background)).size"
    )
    assert tab.evaluate(colours) > 2
    tab.locator(".token", has_text="Paris").first.hover()
    expect(tab.locator("#odds .chosen")).to_contain_text("Paris")
    tab.get_by_role("switch").uncheck()
    assert tab.evaluate(colours) == 1


def test_keys_names_defaults_and_the_choice_of_a_model(visit, tiny_folder, tmp_path):
    (named := tmp_path / "<b>model").symlink_to(tiny_folder)
    cool = shutil.copytree(tiny_folder, tmp_path / "cool")
    (cool / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20}')
    (cool / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    with serving(named, cool, thinker(tmp_path, "talker"), "--api-key", "sesame") as server:
        tab = visit(server.url)
        for key, note in ("wrong", "until you close"), ("sesame", "not the key"):
            expect(tab.get_by_role("dialog")).to_contain_text(note)
            tab.get_by_label("API key", exact=True).fill(key)
            tab.button("Connect").click()
        expect(tab.locator("h1")).to_have_text("<b>model")
        tab.exchange(MARKUP, MARKUP)
        tab.wait_until_parsed()
        expect(tab.texts).to_have_text([MARKUP, MARKUP])

        tab.get_by_label("Model", exact=True).select_option("cool")
        expect(tab.get_by_label("Temperature")).to_have_value("0.6")
        tab.get_by_label("Top-k").fill("40")
        tab.reload()
        expect(tab.locator("h1")).to_have_text("cool")
        tab.exchange("Two", "Second")
        assert (tab.sent["top_k"], tab.sent["stop"], "temperature" in tab.sent) == (40, None, False)
        tab.button("Reset").click()
        expect(tab.get_by_label("Top-k")).to_have_value("20")

        tab.set(extra={})
        tab.get_by_label("Model", exact=True).select_option("talker")
        tab.send("Three")
        tab.finish()
        tab.reload()
        expect(tab.locator(".assistant .speaker")).to_have_text(["<b>model", "cool", "talker"])
        expect(tab.get_by_text(REASONING)).to_be_hidden()
        tab.locator(".reasoning summary").click()
        expect(tab.get_by_text(REASONING)).to_be_visible()
        expect(tab.locator("b, #messages img")).to_have_count(0)

        tab.get_by_label("Most tokens").fill("2")
        tab.send("Four")
        expect(tab.locator(".ending")).to_contain_text("token limit")
        reply = {"role": "assistant", "content": "Yes indeed!", "reasoning_content": REASONING}
        assert tab.sent["messages"][-2] == reply


def test_bad_numbers_and_empty_replies_are_explained(tab):
    for label, text in ("Most tokens", "10-"), ("Seed", "12-34"), ("Most tokens", "0"), ("Seed", "9" * 20):
        field = tab.get_by_label(label)
        field.fill(text)
        tab.send("Hi")
        expect(field).to_be_focused()
        expect(field).to_have_accessible_description(re.compile(f"“{text}” is no "))
        expect(tab.input).to_have_value("Hi")
        field.fill("-1")
    assert tab.sent is None

    tab.exchange("Hi", " ")
    assert (tab.sent["max_tokens"], tab.sent["seed"]) == (None, None)
    expect(tab.error).to_contain_text("without writing anything")
    expect(tab.texts).to_have_text(["Hi"])


def test_a_full_context_leaves_a_way_to_go_on(tab):
    texts = [letter * 150 for letter in "abcdefgh"]
    tab.get_by_label("System message").fill("Be brief")
    tab.upload([{"role": "system", "content": "Be brief"}, *chat(*texts)])
    expect(tab.texts).to_have_count(8)
    tab.exchange("More", "Yes")
    assert tab.sent["messages"] == [{"role": "system", "content": "Be brief"}, *chat(*texts[4:], "More")]
    expect(tab.locator(".horizon + .message .plain")).to_have_text(texts[4])
    expect(tab.texts).to_have_text([*texts, "More", "Yes"])

    tab.exchange("z" * 2000, "Never")
    expect(tab.error).to_contain_text("Shorten the message")
    tab.button("Edit message").last.click()
    tab.get_by_label("New text").fill("z" * 800)
    tab.set(extra={"regex": "y{2000}"})
    tab.press("Save and send")
    for _ in range(2):  # where one turn fills it
        expect(tab.locator(".ending")).to_contain_text("The context is full")
        length = len(tab.texts.last.text_content())
        tab.press("Continue")
        expect(tab.texts.last).to_have_text(re.compile(f"^y{{{length + 1},}}$"))

    tab.get_by_role("tab", name="Complete").click()
    tab.get_by_label("Text to continue").fill(text := "word " * 300)
    tab.force("end")
    assert text.endswith(tab.press("Continue")["prompt"])
    expect(tab.get_by_label("Text to continue")).to_have_value(f"{text}end")
    expect(tab.locator("#hint")).to_contain_text("only the later part")


def test_a_double_click_sends_once_and_the_keyboard_keeps_its_place(tab):
    tab.set(dictated="Going")
    tab.input.fill("Hi")
    tab.button("Send").dblclick()
    expect(tab.texts).to_have_text(["Hi", "Going"])
    expect(tab.input).to_be_focused()
    for key in "Tab", "Enter":
        expect(tab.locator("#send")).to_have_text("Stop")
        tab.keyboard.press(key)
    expect(tab.button("Send")).to_be_focused()
    assert tab.evaluate("sent.length") == 1

    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    expect(tab.locator(".writing")).to_be_visible()
    expect(tab.button("Retry")).to_be_focused()
    tab.keyboard.press("Escape")
    tab.finish()
    tab.button("Previous version").press("Enter")
    expect(tab.locator(".assistant .versions")).to_have_text("1 / 2")
    expect(tab.button("Previous version")).to_be_focused()
    tab.button("Delete message").last.press("Enter")
    expect(tab.button("Delete message").last).to_be_focused()  # that of the other version
    for name in "Undo", "Continue", "Write again", "New chat":
        tab.button(name).last.press("Enter")
        expect(tab.input).to_be_focused()
        tab.keyboard.press("Escape")
        tab.finish()
    tab.get_by_role("tab", name="Chat").press("ArrowRight")
    expect(tab.get_by_role("tab", name="Complete", selected=True)).to_be_focused()


def test_on_a_phone(tab):
    tab.set_viewport_size({"width": 360, "height": 640})
    tab.set(dictated="wide" * 60)
    tab.send("wide" * 60)
    expect(tab.locator(".writing")).to_be_attached()
    tab.button("Stop").click()
    expect(tab.locator(".ending")).to_contain_text("You stopped")
    assert tab.locator("#scroller").evaluate("each => each.scrollWidth") <= 360
    expect(tab.get_by_label("Temperature")).to_be_hidden()
    tab.button("Settings").click()
    expect(tab.get_by_label("Temperature")).to_be_in_viewport()
    expect(tab.button("Close settings")).to_be_focused()
    tab.keyboard.press("Escape")
    expect(tab.button("Settings")).to_be_focused()


def test_a_server_may_have_no_model_that_writes_or_be_another_program(tab, server):
    [card] = server.get("/v1/models").json()["data"]
    embedder = card | {"id": "embedder", "info": card["info"] | {"task": "embed"}}
    tab.route(
        "**/completions", lambda route: route.fulfill(status=400, json={"error": {"code": "model_not_found"}})
    )

    def offer(cards, brief):
        tab.route("**/models", lambda route: route.fulfill(json={"data": cards}))
        tab.evaluate("dispatchEvent(new Event('focus'))")
        expect(tab.locator("#model-brief")).to_contain_text(brief)

    for cards in [], [embedder]:
        offer([{"id": "foreign", "object": "model"}], "cannot be reached")
        offer(cards, "no model")
        tab.send("Hi")
        expect(tab.error).to_contain_text("framework pull")
    offer([embedder, card], "llama")
    expect(tab.locator("h1")).to_have_text(card["id"])
