"""Several models in one server: loaded on request, and unloaded when idle."""

import asyncio
import contextlib
import shutil
import threading

import httpx
import pytest
from support.cli import run_cli
from support.rwkv_reference import random_weights, write_rwkv_cpp
from support.server import eventually, serving
from support.stores import add_to_ollama

import framework
from framework.cli import offering, serve
from framework.loading import weight_sizes
from framework.runtime.rounded_copy import roundable
from framework.server import Offer, Settings, create_app, place

HI = [{"role": "user", "content": "Hi"}]


def app_of(path, names, **settings):
    app = create_app({name: Offer(path, options={"threads": 1}) for name in names}, Settings(**settings))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")

    async def ask(name):
        reply = await client.post("/v1/completions", json={"model": name, "prompt": "a", "max_tokens": 1})
        return reply.status_code

    return app.state.service, ask


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def run(coroutine):
    """The limit only keeps a failure from hanging."""
    asyncio.run(asyncio.wait_for(coroutine, 60))


def test_the_model_used_longest_ago_makes_room(tiny_gguf):
    size = framework.sniff(tiny_gguf).weight_bytes

    async def main():
        service, ask = app_of(tiny_gguf, "abc", weight_bytes=2 * size)
        assert [card.is_loaded for card in await service.cards()] == [False] * 3
        assert [await ask(name) for name in "aba"] == [200] * 3
        evicted = service.loaded["b"].model
        assert await ask("c") == 200 and [*service.loaded] == ["a", "c"]
        with pytest.raises(framework.EngineError, match="closed"):
            evicted.check()
        assert await app_of(tiny_gguf, "a", weight_bytes=size - 1)[1]("a") == 400

    run(main())


def test_a_model_in_use_is_waited_for(tiny_gguf):
    async def main():
        service, ask = app_of(tiny_gguf, "ab", max_models=1, idle_seconds=0)
        done = asyncio.Event()

        async def use():
            served = await service.find("a")
            await done.wait()
            served.model.check()

        using = asyncio.create_task(use())
        await until(lambda: service.loaded)
        waiting = asyncio.create_task(ask("b"))
        assert [await ask("a") for _ in range(3)] == [200] * 3
        await service.unload("a")
        assert [*service.loaded] == ["a"] and not waiting.done()
        done.set()
        assert await asyncio.gather(using, waiting) == [None, 200]
        await until(lambda: not service.loaded)

    run(main())


def test_a_load_is_shared_and_holds_up_nobody(tiny_gguf, monkeypatch):
    loads, may_end = [], threading.Event()

    def slow_load(*arguments, **options):
        loads.append(None)
        assert may_end.wait(60)
        return framework.load(*arguments, **options)

    async def main():
        service, ask = app_of(tiny_gguf, "ab")
        assert await ask("a") == 200
        monkeypatch.setattr(place, "load", slow_load)
        leaving, *staying = (asyncio.create_task(ask("b")) for _ in range(3))
        await until(lambda: loads)
        leaving.cancel()
        assert await ask("a") == 200 and len(await service.cards()) == 2
        may_end.set()
        assert await asyncio.gather(*staying) == [200, 200] and len(loads) == 1

    run(main())


def test_requests_in_any_order_keep_to_the_budget(tiny_gguf):
    async def main():
        service, ask = app_of(tiny_gguf, "abcd", max_models=2, idle_seconds=0.01)

        async def client(names):
            for name in names:
                assert await ask(name) == 200 and len(service.loaded) <= 2

        await asyncio.gather(*map(client, ["abcdab", "ddcbaa", "cacbdd", "bdbdac"]))
        await until(lambda: not service.loaded)

    run(main())


def test_serving_what_is_on_the_machine(hub, home, tiny_gguf, tmp_path):
    hub.publish("o/r", {"m.gguf": tiny_gguf})
    hub.publish("o/preset", {"m.gguf": tiny_gguf})
    add_to_ollama(home, "small/latest", tiny_gguf, params={"num_predict": 3, "num_ctx": 100})
    add_to_ollama(home, "unusable/latest", tiny_gguf, tensor="x")
    (presets := tmp_path / "models.ini").write_text(
        "version = 1\n[*]\njinja = true\ntop-k = 7\n"
        "[terse]\nhf = o/preset\nalias = gpt-4o, other\ntemp = 0\nn = 2\nc = 64\nmmap = false\n"
        "template = {{ messages[0].content }}\nstop = xx\n  yy\n"
    )
    flags = "--models-preset", presets, "--alias", "mini=small", "--min-p", 0.25, "--models-max", 1
    with serving(*flags) as server:
        hub.n_requests = 0

        def cards():
            return {each["id"]: each for each in server.get("/v1/models").json()["data"]}

        def chat(name, **fields):
            return server.post("/v1/chat/completions", json={"model": name, "messages": HI, **fields})

        listed = cards()
        assert [*listed] == ["terse", "o/preset:m.gguf", "small:latest"]
        assert [(each["loaded"], each["context_length"]) for each in listed.values()][::2] == [
            (False, 64),
            (False, 100),
        ]
        assert listed["terse"]["info"]["generation_defaults"] == {
            "temperature": 0,
            "max_tokens": 2,
            "stop": ["xx", "yy"],
            "top_k": 7,
            "min_p": 0.25,
        }
        with framework.load(tiny_gguf, threads=1) as model:
            expected = model.chat(HI, template="{{ messages[0].content }}", temperature=0, max_tokens=2)
        reply = chat("gpt-4o").json()
        assert (reply["model"], reply["choices"][0]["message"]["content"]) == ("terse", expected.text)
        assert chat("terse", max_tokens=4, ignore_eos=True).json()["usage"]["completion_tokens"] == 4
        assert chat("mini", ignore_eos=True).json()["usage"]["completion_tokens"] == 3
        assert [name for name, each in cards().items() if each["loaded"]] == ["small:latest"]

        for name in str(tiny_gguf), "o/r", "hf.co/o/r", "../small":
            assert chat(name).status_code == 404
        assert "type tensor" in chat("unusable").text and chat("").status_code == 400
        add_to_ollama(home, "new/1b", tiny_gguf)
        assert chat("new:1b", max_tokens=1).status_code == 200 and hub.n_requests == 0
        server.process.terminate()
        assert eventually(lambda: [server.process.poll()] if server.process.poll() is not None else None) == [
            0
        ]


def test_a_checkpoints_template_is_known_before_it_is_loaded(tiny_folder, tmp_path):
    shutil.copytree(tiny_folder, tmp_path / "m")
    (tmp_path / "m/chat_template.jinja").write_text("{{ messages }}")
    card = asyncio.run(app_of(tmp_path / "m", "a")[0].card("a"))
    assert (card.chat_template, card.is_loaded) == ("{{ messages }}", False)


def test_an_alias_is_the_only_models_id(tiny_folder):
    with serving("-m", tiny_folder, "--alias", "mine", "--jinja", "-fa", "on", "-ngl", 99, "-n", 2) as server:
        [card] = server.get("/v1/models").json()["data"]
        assert (card["id"], card["aliases"], card["loaded"]) == ("mine", [tiny_folder.name], True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[a]\nhost = x", "[a]: No such option"),
        ("temp = 1", "before any section"),
        ("[a]\ntop-p = 7", "top_p"),
        ("[a]\njinja = false", "there is no --no-jinja here"),
        ("[a]\nmmap = maybe", "mmap must be true or false"),
    ],
)
def test_a_wrong_preset_shows_at_the_start(home, tmp_path, text, cause):
    (tmp_path / "models.ini").write_text(text)
    done = run_cli("serve", "--port", 0, "--models-preset", tmp_path / "models.ini", timeout=60)
    assert done.returncode == 1 and cause in done.stderr


def test_a_section_goes_before_what_is_set_for_all(home, tiny_gguf, tmp_path):
    (template := tmp_path / "own.jinja").write_text("{{ messages }}")
    (presets := tmp_path / "models.ini").write_text(
        f"[*]\nmlock = true\nreasoning = off\ntemplate = chatml\nstop = x\njinja = on\nfa = 1\n"
        f"[all]\nm = {tiny_gguf}\n"
        f"[own]\nm = {tiny_gguf}\nmlock = false\nreasoning = auto\ntemplate-file = {template}\nstop =\n"
    )
    given = serve.command.make_context("serve", []).params
    found = offering.offered({}, presets, given, contextlib.ExitStack())()
    assert [(each.options, each.chat_options) for each in found.values()] == [
        (
            {"mlock": True, "generation_defaults": {"stop": ("x",)}},
            {"template": "chatml", "reasoning": False},
        ),
        ({"generation_defaults": {}}, {"template": "{{ messages }}"}),
    ]


def test_a_preset_places_experts(home, tiny_gguf, tmp_path):
    (presets := tmp_path / "models.ini").write_text(
        f"[*]\ncmoe = true\n[a]\nm = {tiny_gguf}\ncpu-moe = false\nn-cpu-moe = 2\nop-offload = false\n"
    )
    given = serve.command.make_context("serve", []).params
    [offer] = offering.offered({}, presets, given, contextlib.ExitStack())().values()
    assert offer.options == {"n_cpu_moe": 2, "offload_batch": 0, "generation_defaults": {}}


def test_drafts_count_in_the_budget(tiny_gguf, monkeypatch):
    monkeypatch.setattr(weight_sizes, "_LEAST_BYTES", 0)
    info, drafts = framework.sniff(tiny_gguf), []
    with framework.load(tiny_gguf, threads=1) as model:
        rounded = roundable(model.runner.engine, model.runner._found.checkpoint.tensors)
    monkeypatch.setattr(
        place, "load", lambda *a, **k: drafts.append(k.get("draft")) or framework.load(*a, **k)
    )
    size, copy = info.weight_bytes, sum(each.nbytes for each in rounded.values())
    assert info.copy_bytes == copy > 0

    async def main():
        for budget, loaded in (2 * (size + copy), "ab"), (2 * size + copy, "b"), (size, "b"):
            service, ask = app_of(tiny_gguf, "ab", weight_bytes=budget)
            assert [await ask(name) for name in "ab"] == [200] * 2 and [*service.loaded] == [*loaded]
        assert drafts == [None] * 4 + ["lookup"] * 2
        offer = Offer(tiny_gguf, options={"draft": tiny_gguf})
        with pytest.raises(Exception, match="--weight-bytes leaves"):
            await create_app({"a": offer}, Settings(weight_bytes=2 * size - 1)).state.service.find("a")

    run(main())


def test_a_model_that_its_store_replaces_is_loaded_anew(home, tiny_gguf):
    def look():
        return {each.name: Offer(each, options={"threads": 1}) for each in framework.list_models()}

    async def main():
        service = create_app(look).state.service

        async def length():
            return (await service.find("m")).model.context_length

        for wanted in 40, 50:
            manifest = add_to_ollama(home, "m/latest", tiny_gguf, params={"num_ctx": wanted})
            await service.cards()
            assert await asyncio.create_task(length()) == wanted
            await service.cards()
            assert service.loaded
        manifest.unlink()
        assert not await service.cards() and not service.loaded

    run(main())


def test_a_request_starts_no_download(hub, tiny_folder, tiny_gguf, tmp_path):
    rwkv = write_rwkv_cpp(tmp_path / "rwkv.bin", random_weights(4, n_head=1, n_vocab=50277))
    needs = {
        "EleutherAI/pythia-70m": Offer(rwkv),
        "o/model": Offer("o/model"),
        "o/tokenizer": Offer(tiny_gguf, options={"tokenizer": "o/tokenizer"}),
        "o/draft": Offer(tiny_gguf, options={"draft": "o/draft"}),
    }
    app = create_app(needs)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")

    async def ask(name):
        hub.n_requests = 0
        reply = await client.post("/tokenize", json={"model": name, "content": "a"})
        assert not hub.n_requests
        return reply

    async def main():
        for name, offer in needs.items():
            hub.publish(name, tiny_folder)
            refused = await ask(name)
            assert refused.status_code == 400 and f"run `framework pull {name}`" in refused.text
            framework.pull(rwkv if offer.location == rwkv else name)
            assert (await ask(name)).json()["tokens"]
        app.state.service.close()

    run(main())


@pytest.mark.parametrize("recipe", ["q4_k_m", "q8_0", "f16"])
def test_the_budget_counts_quantised_weights(tiny_gguf, tmp_path, recipe):
    size = framework.sniff(framework.convert(tiny_gguf, tmp_path / "m.gguf", recipe)).weight_bytes
    offer = Offer(tiny_gguf, options={"quantize": recipe, "threads": 1})

    async def find(budget):
        return await create_app({"a": offer}, Settings(weight_bytes=budget)).state.service.find("a")

    async def main():
        with (await find(size)).model as model:
            assert model.info.loaded_bytes == size < model.info.weight_bytes
        with pytest.raises(framework.Error, match=f"have {size:,} bytes"):
            await find(size - 1)

    run(main())
