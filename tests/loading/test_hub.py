"""Names on the hub, which a server on loopback stands in for."""

import json
import random
import shutil

import numpy as np
import pytest
from support.ggufs import write_gguf
from support.models import edit_config

import framework
from framework.loading import gguf_names
from framework.loading.hub_names import HubName, as_hub_name
from framework.loading.stores.removing import remove

LARGE = {"token_embd.weight": np.ones((20_000, 64), np.float32)}


@pytest.fixture
def gguf(tmp_path):
    """The bytes of a model, known by its context length."""
    return lambda number, **more: write_gguf(tmp_path / "m", {"context_length": number}, **more).read_bytes()


def number_of(name, **options):
    with framework.load(name, threads=1, **options) as model:
        return model.context_length


def names():
    return [each.name for each in framework.list_models()]


@pytest.mark.parametrize(
    ("files", "tag", "chosen"),
    [
        ("m-Q4_K_M m-Q4_K m-IQ4_K", "q4_k", "m-Q4_K"),
        ("m-BF16 m-F16", "F16", "m-F16"),
        ("M-Q4_K_M-imat M-Q8_0-imat", None, "M-Q4_K_M-imat"),
        ("m-UD-Q4_K_M m-Q4_K_M m-Q4_K_M-00001-of-00002", None, "m-Q4_K_M"),
        ("m-Q4_K_M-00002-of-00002 m-Q4_K_M-00001-of-00002", None, "m-Q4_K_M-00001-of-00002"),
        ("Q6_K/m-00001-of-00002 Q8_0/m-00001-of-00002", "Q6_K", "Q6_K/m-00001-of-00002"),
        ("m-UD-Q4_K_XL m-Q4_K_S", "UD-Q4_K_XL", "m-UD-Q4_K_XL"),
        ("m-F16 m-Q8_0 m-Q4_0", None, "m-Q8_0"),
        ("m-F16 m-IQ1_S m-Q5_0 m-Q5_K_S m-Q5_K_M m-Q6_K", None, "m-Q5_K_M"),
        ("m-F32 m-Q2_K m-Q3_K_L", None, "m-Q3_K_L"),
        ("model imatrix_unsloth mmproj-Q8_0", None, "model"),
        ("eagle3-m-Q8_0 mtp-m-Q4_K_M m-dflash-Q8_0 m-draft-Q4_K_M m-MXFP4", None, "m-MXFP4"),
        ("mtp-m-Q8_0 m-Q4_0", "Q8_0", None),
        ("mtp-m-Q8_0 m-Q4_0", "mtp-m-Q8_0.gguf", "mtp-m-Q8_0"),
        ("m-DRAFT-0.5B-Q4_0", None, "m-DRAFT-0.5B-Q4_0"),
        ("m-Q4_K_M-imatrix m-imatrix", None, "m-Q4_K_M-imatrix"),
        ("mtp-m-Q8_0 imatrix", None, None),
        ("m-IQ4_XS-imatrix m-imatrix-Q4_K_M m-F16", None, "m-imatrix-Q4_K_M"),
        ("m-BF16.imatrix imatrix-m-Q4_K_M m-Q6_K", None, "m-Q6_K"),
        (
            "MTP/m-Q8_0 m-DFlash-Q8_0 m-assistant-Q8_0 Q8_0/model-Q8_0-00001-of-00002",
            None,
            "Q8_0/model-Q8_0-00001-of-00002",
        ),
        ("._m-Q4_K_M m-MTP-Q8_0", None, "m-MTP-Q8_0"),
    ],
)
def test_the_choice_of_a_file(files, tag, chosen):
    found = gguf_names.matching([f"{each}.gguf" for each in files.split()], tag)
    assert found[:1] == ([f"{chosen}.gguf"] if chosen else [])


def test_a_listed_tag_means_its_own_file():
    rng = random.Random(0)
    words = ["m", "M", "7B", "UD", "Q4_K", "Q4_K_M", "IQ4_XS", "f16", "BF16", "imat", "draft", "Q8_0"]
    for _ in range(300):
        files = {rng.choice("-._/").join(rng.choices(words, k=3)) + ".gguf" for _ in range(6)}
        for file in gguf_names.models(files):
            assert all(gguf_names.matching(files, tag) == [file] for tag in gguf_names.tags_of(file, files))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("o/r@v1.0:Q8_0", ("Q8_0", "v1.0")),
        ("o/r:Q8_0@refs/pr/3", ("Q8_0", "refs/pr/3")),
        ("hf.co/o/r:latest", ()),
        ("https://huggingface.co/o/r/?not-for-all-audiences=true#use", ()),
        ("https://huggingface.co/o/r?show_file_info=a.gguf", ("a.gguf",)),
        ("https://huggingface.co/o/r/resolve/main/x/a%20b.gguf?download=true", ("x/a b.gguf", "main")),
        ("https://huggingface.co/o/r/blob/refs%2Fpr%2F1/model.safetensors", (None, "refs/pr/1")),
        ("huggingface.co/o/r/tree/dev/Q8_0", (None, "dev", "Q8_0")),
        ("o/r@../x", None),
        ("hf.co/o/r/tree/..%2F..", None),
        ("https://huggingface.co.example/o/r", None),
    ],
)
def test_the_ways_to_write_a_name(text, meant):
    assert as_hub_name(text) == (None if meant is None else HubName("o/r", *meant))


def test_a_model_is_downloaded_once_and_then_needs_no_network(hub, gguf, tmp_path, caplog):
    write_gguf(tmp_path / "m-Q8_0.gguf", {"context_length": 13}, split_max_tensors=5)
    parts = {f"big/{each.name}": each for each in tmp_path.glob("*.gguf")}
    hub.publish("o/r", {"m-Q4_K_M.gguf": gguf(10), "m-Q4_K.gguf": gguf(11), **parts})
    asked = "o/r", "o/r:q4_k", "https://hf.co/o/r/tree/main/big"
    assert [*map(number_of, asked)] == [10, 11, 13] and "downloading" in caplog.text
    assert names() == ["o/r:Q8_0", "o/r:Q4_K", "o/r:Q4_K_M"]
    for name, cause in ("o/r:Q2_K", "it has big/m-Q8_0"), ("o/x", "does not exist"), ("o/r@x", "no branch"):
        with pytest.raises(framework.NotFoundError, match=cause):
            framework.load(name)
    hub.sent.clear()
    assert [*map(number_of, asked)] == [10, 11, 13] and not hub.sent
    hub.is_down = True
    assert [*map(number_of, asked)] == [10, 11, 13]


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_header_is_read_without_the_weights(hub, tmp_path, ignores_ranges):
    long = {"tokenizer.note": "x" * 700_000}  # more than is fetched at first
    path = write_gguf(tmp_path / "m.gguf", long, LARGE)
    hub.publish("o/r", {"m.gguf": path})
    hub.ignores_ranges = ignores_ranges
    remote, local = framework.sniff("o/r"), framework.sniff(path)
    assert (remote.weight_bytes, remote.metadata) == (local.weight_bytes, local.metadata)
    assert ignores_ranges or hub.sent["m.gguf"] < 1.5e6  # twice the header
    assert not names()


def test_a_checkpoint_comes_with_its_small_files(hub, tiny_folder, tmp_path):
    shutil.copytree(tiny_folder, folder := tmp_path / "repo")
    wanted = "sentence_bert_config.json", "1_Pooling/config.json", "2_Dense/model.safetensors"
    for name in *wanted, "onnx/config.json", "2_Dense/pytorch_model.bin":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    modules = [{"type": "Any", "path": each} for each in ("", "1_Pooling", "2_Dense")]
    (folder / "modules.json").write_text(json.dumps(modules))
    hub.publish("o/r", folder)
    assert framework.sniff("o/r").n_parameters == framework.sniff(tiny_folder).n_parameters
    assert framework.load_tokenizer("o/r").encode("a") and not names()
    assert hub.sent["model.safetensors"] < (folder / "model.safetensors").stat().st_size
    path = framework.pull("o/r")
    assert all((path / name).exists() for name in wanted) and names() == ["o/r"]
    assert not [name for name in hub.sent if "onnx" in name or "pytorch" in name]


def test_a_model_is_refused_before_it_is_downloaded(hub, gguf, tiny_folder, tmp_path):
    shutil.copytree(tiny_folder, folder := tmp_path / "repo")
    edit_config(folder, model_type="unheard_of")
    hub.publish("o/checkpoint", folder)
    hub.publish("o/unknown", {"a.gguf": gguf(9, tensors=LARGE, architecture="unheard_of")})
    hub.publish("o/cut", {"b.gguf": gguf(9, tensors=LARGE)[:-100]})
    for name, cause in ("o/checkpoint", "no plugin"), ("o/unknown", "no plugin"), ("o/cut", "cut short"):
        with pytest.raises(framework.Error, match=cause):
            framework.load(name)
    assert max(hub.sent.values()) < 300_000 and not names()


def test_one_commit_is_pinned(hub, gguf, tmp_path):
    def parts(number):
        write_gguf(tmp_path / "m.gguf", {"context_length": number}, split_max_tensors=5)
        return {each.name: each for each in tmp_path.glob("*.gguf")}

    first = hub.publish("o/r", parts(10))
    hub.after_listing = lambda: hub.publish("o/r", parts(11))
    assert number_of("o/r") == 10
    hub.after_listing = lambda: None
    hub.publish("o/r", {"m.gguf": gguf(12)}, "dev")
    assert (number_of("o/r@dev"), number_of("o/r", revision="dev"), number_of(f"o/r@{first}")) == (12, 12, 10)
    assert framework.sniff("o/r").context_length == 11  # which must not cost the copy that works offline
    hub.is_down = True
    assert [number_of(name) for name in ("o/r", *names())] == [10, 10, 12]
    with pytest.raises(framework.OptionError, match="revision is for a hub name"):
        framework.load(tmp_path, revision="dev")


def test_removing_spares_all_else(hub, home, gguf, tiny_folder):
    same = gguf(10)
    files = {each.name: each for each in tiny_folder.iterdir()}
    files |= {"a-Q8_0.gguf": same, "b-Q8_0.gguf": same, "a-Q4_0.gguf": gguf(11)}
    hub.branches["o/fork", "main"] = commit = hub.publish("o/r", files)
    hub.branches["o/fork", commit] = commit
    for name in "o/r", "o/r:a-Q8_0.gguf", "o/r:b-Q8_0.gguf", "o/fork:Q4_0":
        framework.pull(name)
    snapshot = framework.pull("o/r:Q4_0").parent
    hub.is_down = True
    (outside := home / "mine.gguf").write_bytes(same)
    (snapshot / "a-F16.gguf").symlink_to(outside)
    before = names()
    for name in (
        "o/r:Q8_0",
        "o/r:Q2_K",
        "o/r@dev",
        "o/absent",
        "o/..",
        "o/r:../../../../mine.gguf",
        str(outside),
    ):
        with pytest.raises(framework.Error):
            remove(name)
    assert names() == before

    blob = (snapshot / "a-Q4_0.gguf").resolve()
    for name in "o/r:a-Q8_0.gguf", "o/r:Q4_0", "o/r:F16", "o/r":
        remove(name)
    assert names() == ["o/fork:Q4_0", "o/r:Q8_0"] and [*map(number_of, names())] == [11, 10]
    assert outside.exists() and not blob.exists()
    remove("o/r")
    assert [each.name for each in (home / "hub").glob("models--*")] == ["models--o--fork"]
    (home / "hub/models--o--linked").symlink_to(home)
    with pytest.raises(framework.Error, match="link out of"):
        remove("o/linked")


def test_a_model_is_listed_by_the_name_that_fetched_it(hub, gguf):
    hub.publish("o/r", {"m-UD-Q4_K_M.gguf": gguf(10), "m-Q4_K_M.gguf": gguf(11)})
    hub.publish("o/two", {"a-Q8_0.gguf": gguf(12), "b-Q8_0.gguf": gguf(13)})
    for name in "o/r:UD-Q4_K_M", "o/two:b-Q8_0.gguf":
        framework.pull(name)
    assert {name: number_of(name) for name in names()} == {"o/r:UD-Q4_K_M": 10, "o/two:Q8_0": 13}
    assert "o/two" in framework.list_models()[1].aliases
    assert number_of("o/r:Q4_K_M") == 11 and names()[:2] == ["o/r:Q4_K_M", "o/r:UD-Q4_K_M"]


def test_names_outlast_a_new_commit(hub, gguf):
    files = {"m-Q8_0.gguf": gguf(10), "m-Q4_0.gguf": gguf(11), "m-Q6_K.gguf": gguf(12)}
    first = hub.publish("o/r", files)
    framework.pull("o/r:Q8_0"), framework.pull("o/r:Q6_K")
    hub.publish("o/r", files | {"m-Q6_K.gguf": gguf(13)})
    hub.sent.clear()
    framework.pull("o/r:Q4_0")
    hub.is_down = True
    assert [*hub.sent] == ["m-Q4_0.gguf"]
    assert {name: number_of(name) for name in names()} == {
        "o/r:Q4_0": 11,
        "o/r:Q8_0": 10,
        f"o/r@{first[:12]}:Q6_K": 12,
    }


def test_a_checkpoint_that_outlasted_a_commit_is_one_model(hub, gguf, tiny_folder):
    files = {each.name: each for each in tiny_folder.iterdir()} | {"m-Q8_0.gguf": gguf(10)}
    for _ in range(2):
        hub.publish("o/r", files)
        blob = (framework.pull("o/r") / "model.safetensors").resolve()
    framework.pull("o/r:Q8_0")
    assert names() == ["o/r", "o/r:Q8_0"]
    remove("o/r")
    assert names() == ["o/r:Q8_0"] and not blob.exists()


def test_every_listed_name_can_be_removed(hub, home, gguf):
    hub.publish("o/r", {"a b (1).gguf": gguf(10), "m-Q8_0.gguf": gguf(11)})
    hub.publish("o/old", {"m-Q8_0.gguf": gguf(12)})
    for name in "hf.co/o/r/blob/main/a%20b%20(1).gguf", "o/r", "o/old":
        framework.pull(name)
    (home / "hub/models--o--old").rename(home / "hub/models--old")
    with pytest.raises(framework.OptionError, match="several files"):
        remove("hf.co/o/r:latest")
    listed = names()
    assert [*map(number_of, listed)] == [10, 11, 12]
    while listed:
        remove(listed.pop(0))
        assert names() == listed


def test_offline_only_the_cache_is_used(hub, gguf, tiny_folder, tmp_path):
    hub.publish("o/r", {"m-Q4_0.gguf": gguf(10), "m-Q8_0.gguf": gguf(11)})
    sharded = shutil.copytree(tiny_folder, tmp_path / "sharded")
    (sharded / "model.safetensors").rename(sharded / "part.safetensors")
    (sharded / "model.safetensors.index.json").write_text('{"weight_map": {"a": "part.safetensors"}}')
    hub.publish("o/sharded", sharded)
    framework.pull("o/r:Q4_0")
    ids = framework.load_tokenizer("o/sharded").encode("Hi")
    hub.n_requests = 0
    with framework.offline():
        assert number_of("o/r:Q4_0") == 10
        assert framework.load_tokenizer("o/sharded").encode("Hi") == ids
        for name in "o/r:Q8_0", "o/sharded", "o/other":
            with pytest.raises(framework.NotDownloadedError, match=f"framework pull {name}`"):
                number_of(name)
        with pytest.raises(framework.NotDownloadedError, match="o/adapter"):
            number_of("o/r:Q4_0", lora="o/adapter")
    assert not hub.n_requests and number_of("o/r:Q8_0") == 11
