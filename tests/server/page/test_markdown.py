"""Markdown, from the parser's data to the page's elements."""

import html
import random
import re

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect
from support.browser import until

from framework.server.markdown import parse

PARTS = [
    *(
        "\n",
        "\n\n",
        "\r\n",
        " ",
        "  ",
        "# ",
        "- ",
        "1. ",
        "> ",
        "*",
        "**",
        "`",
        "```",
        "~~",
        "---",
        "\\*",
        "&amp;",
    ),
    *("word", "1", "😀", "שלום", "<b>", "[a](http://a)", "|a|b|\n|-|-:|\n", "|"),
]
WORD = "a" * 200
SAMPLE = """# Title

A **bold** [link](https://example.com/a), ![picture](https://example.com/a.png), [no](javascript:alert(1)),
[nor](/v1/models) and <script>throw 1</script>.

3. three
4. four

```html
<b>
  code</b>
```"""


def test_the_data_is_what_the_parser_would_render_and_knows_its_places():
    generator, reference = random.Random(0), MarkdownIt("js-default").disable("reference")
    for _ in range(500):
        text = "".join(generator.choices(PARTS, k=generator.randrange(30)))
        units, rendered = text.encode("utf-16-le"), reference.render(text)
        items = [(block["start"], item) for block in parse(text) for item in block["items"]]
        shown = "".join(item.get("text", "") for _, item in items)
        assert "".join(shown.split()) == "".join(html.unescape(re.sub("<.*?>", "", rendered)).split()), text
        assert sum("tag" in item for _, item in items) == sum("end" in item for _, item in items)
        end = 0
        for start, item in items:
            if "at" in item:
                at, spelt = 2 * (start + item["at"]), item["text"].encode("utf-16-le")
                assert end <= at and units.startswith(spelt, at), text
                end = at + len(spelt)


def test_text_is_placed_after_the_marks_that_spell_it_too():
    [block] = parse("1. 1 [a](http://a)a")
    assert [item["at"] for item in block["items"] if "at" in item] == [3, 6, 18]


@pytest.mark.parametrize(
    "text",
    [
        "> " * 100 + "deep",
        ("|a" * 30 + "\n" + "|-" * 30 + "\n" + "a\n" * 30 + "\n") * 3,
        "![" * 100,
        "> " * 40 + "a\n" * 200,
    ],
    ids=["deep", "wide", "brackets", "lazy"],
)
def test_an_intricate_text_is_left_as_it_is(text, monkeypatch):
    monkeypatch.setattr("framework.server.markdown._MOST_WORK", 4000)
    assert parse("Some *plain* words.\n\n" * 100)
    assert parse(text) is None


def test_the_route_has_a_limit_and_takes_any_bytes(server):
    assert server.post("/page/markdown", content=b"a" * 300_000).status_code == 413
    assert server.post("/page/markdown", content=b"\xff\0").json()["blocks"]


def test_a_reply_is_formatted_fetches_nothing_and_can_be_copied(tab):
    tab.context.grant_permissions(["clipboard-read"])
    tab.exchange("Hi", SAMPLE)
    tab.wait_until_parsed()
    reply = tab.locator(".markdown")
    expect(reply.locator("pre")).to_have_text("<b>\n  code</b>")
    expect(reply.get_by_role("heading")).to_have_text("Title")
    expect(reply.locator("ol")).to_have_attribute("start", "3")
    expect(reply.get_by_role("link")).to_have_text(["link", "picture"])
    expect(reply).to_contain_text("<script>throw 1</script>")
    expect(reply.locator("img, script, b")).to_have_count(0)
    assert "".join(reply.locator("strong .token").all_text_contents()) == "bold"
    for name, text in ("Copy code", "<b>\n  code</b>"), ("Copy message", SAMPLE):
        tab.button(name).last.click()
        until(lambda text=text: tab.evaluate("navigator.clipboard.readText()") == text)

    deep, intricate = "*" * 20_000 + "deep" + "*" * 20_000, "> " * 100 + "deep"
    tab.begin("a", deep, "b", intricate)
    tab.wait_until_parsed()
    expect(tab.locator(".markdown")).to_have_text(["deep", intricate])


@pytest.mark.parametrize(
    ("opening", "piece"), [("Text\n\n", f"{WORD}\n\n"), ("```\n", f"{WORD}\n")], ids=["prose", "code"]
)
def test_a_long_reply_is_parsed_in_linear_work(visit, server, opening, piece):
    """Each piece gets its chance to be parsed, as on a machine that is much faster than the model."""
    hurry = "const wait = setTimeout; setTimeout = (call, time) => wait(call, time < 200 ? 0 : time);"
    tab, count = visit(server.url, hurry), 80
    tab.set_viewport_size({"width": 360, "height": 300})  # little to paint
    tab.set(dictated=opening)
    tab.send("Hi")
    expect(tab.locator(".writing .markdown > :not(.unparsed)")).to_be_attached()
    feed = """async ([piece, count]) => {
      while (count--) await new Promise((resolve) => requestAnimationFrame(resolve, emit(piece)));
    }"""
    tab.evaluate(feed, [piece, count])
    words = (opening + piece * count).strip("`").split()
    expect(tab.locator(".markdown")).to_have_text(" ".join(words), use_inner_text=True)
    tab.evaluate("emit('', 'stop')")
    tab.finish()
    # Lengths that grow by a sixteenth add up to 17 times the last. All the lengths would be 40 times.
    assert sum(tab.evaluate("parsed")) < 20 * len(piece) * count
