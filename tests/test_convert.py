import errno
import os
import resource
import shutil
import signal
import subprocess
import sys

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.adapters import every_model
from support.cli import run_cli
from support.corpus import CORPUS, cases, needs_corpus, relative_error
from support.models import GPT2, PYTHIA, SMOLLM2, TINY_LLAMA, random_checkpoint, random_ids, reference_logits

import framework
from framework.formats.quantisation import RECIPES, narrowed
from framework.formats.tensor import Tensor

IDS = random_ids(19)
TEXT = "The keeper wrote 27 letters,  1 of them in 日本語 — didn't he?\n\n    def f(x): return x**2 🙂"
# llama.cpp knows the name gptj, but has no model for it.
NOT_IN_LLAMA_CPP = ("gptj", "rwkv4", "rwkv5")


def logits(path, ids=IDS, **options):
    with framework.load(path, threads=1, **options) as model:
        return model.logits(ids)


def in_llama_cpp(path, ids, text=""):
    """llama.cpp's last logits for `ids`, and its ids for `text`. None if it lacks the architecture."""
    llama_cpp = pytest.importorskip("llama_cpp", reason="llama-cpp-python is not installed")
    stated = framework.sniff(path).metadata
    if stated["general.architecture"] in NOT_IN_LLAMA_CPP:
        return None
    if stated.get("rwkv7.wkv.head_size", 0) % 64 and b"AVX512 = 1" in llama_cpp.llama_print_system_info():
        pytest.skip("with AVX-512, llama.cpp overruns RWKV 7's heads of under 64 channels, in any file")
    model = llama_cpp.Llama(str(path), n_ctx=128, n_threads=1, n_threads_batch=1, verbose=False)
    try:
        model.eval(ids)
        last = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return np.ctypeslib.as_array(last, (model.n_vocab(),)).copy(), text and model.tokenize(text.encode())
    finally:
        model.close()


def fields(path):
    return {
        key: (field.types[-1].name, field.contents()) for key, field in gguf.GGUFReader(path).fields.items()
    }


@pytest.mark.parametrize("case", cases())
def test_corpus_round_trip(tmp_path, case):
    folder, expected = case["folder"], np.load(case["folder"] / case["logits"])
    lora = folder / case["lora"] if case.get("lora") else None
    out = framework.convert(folder / case["file"], tmp_path / "out.gguf", lora=lora)
    with framework.load(out, threads=1) as model:
        assert (model.info.architecture, model.info.format) == (case["architecture"], "gguf-v3")
        assert relative_error(model.logits(case["tokens"]), expected) <= case["tolerance"]
        if case["prompt"] is not None:
            assert model.tokenize(case["prompt"]) == case["tokens"]
        if following := case["continuation_tokens"]:
            done = model.generate(case["tokens"], max_tokens=len(following), temperature=0)
            assert done.tokens == following
            assert case["continuation"] in (None, done.text)
        stop_ids = model.tokenizer.stop_ids
    assert stop_ids == framework.load_tokenizer(folder / case["file"]).stop_ids
    if theirs := in_llama_cpp(out, case["tokens"], case["prompt"] or ""):
        assert relative_error(theirs[0], expected) <= case["tolerance"]
        assert case["prompt"] is None or theirs[1] == case["tokens"]


@every_model
def test_llama_cpp_agrees_with_transformers(tmp_path, config):
    expected = reference_logits(random_checkpoint(tmp_path, config), IDS)[-1]
    out = framework.convert(tmp_path, tmp_path / "out.gguf")
    assert (logits(out) == logits(tmp_path)).all()
    if theirs := in_llama_cpp(out, IDS, TEXT):
        assert relative_error(theirs[0], expected) < 0.01
        assert theirs[1] == framework.load_tokenizer(tmp_path).encode(TEXT)


@pytest.mark.parametrize("name", [SMOLLM2, GPT2, PYTHIA])
def test_real_checkpoints(tmp_path, name):
    out = framework.convert(name, tmp_path / "out.gguf", "f16")
    before, after = framework.load_tokenizer(name), framework.load_tokenizer(out)
    ids = before.encode(TEXT)
    assert after.encode(TEXT) == ids
    assert after.vocabulary.chat_template == before.vocabulary.chat_template
    expected = logits(name, ids)
    assert relative_error(logits(out, ids), expected) < 0.01
    theirs = in_llama_cpp(out, ids, TEXT)
    assert relative_error(theirs[0], expected) < 0.01
    assert theirs[1] == ids
    out.unlink()


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Wide enough for K-quants, except in ffn_down, whose rows of 160 are not."""
    folder = tmp_path_factory.mktemp("wide")
    random_checkpoint(folder, {**TINY_LLAMA, "hidden_size": 256})
    return folder


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe(tmp_path, wide, recipe):
    out = framework.convert(wide, tmp_path / "out.gguf", recipe.upper())
    label = gguf.LlamaFileType(fields(out)["general.file_type"][1]).name
    assert recipe.upper() in label
    assert (logits(out) == logits(wide, quantize=recipe)).all()
    exact = gguf.GGUFReader(framework.convert(wide, tmp_path / "exact.gguf")).tensors
    # Rounding normally distributed values to n bits costs about 1.4 / 2**n of their size.
    bits = {"f32": 24, "f16": 11, "bf16": 8}.get(recipe) or int(recipe.partition("q")[2][0])
    for before, after in zip(exact, gguf.GGUFReader(out).tensors, strict=True):
        assert relative_error(gguf.dequantize(after.data, after.tensor_type), before.data) < 1.6 / 2**bits
    # On ggml's own kernels and without a cache, the two round activations alike.
    assert relative_error(in_llama_cpp(out, IDS[:1])[0], logits(out, IDS[:1], kernels="ggml")) < 0.03


def test_keys_have_the_types_that_llama_cpp_insists_on(tmp_path, tiny_folder):
    overrides = {"rope.freq_base": 500000, "context_length": 512.0, "general.name": "Ünï"}
    out = framework.convert(tiny_folder, tmp_path / "out.gguf", overrides=overrides)
    found = fields(out)
    assert found["llama.rope.freq_base"] == ("FLOAT32", 500000)
    assert found["llama.context_length"] == ("UINT32", 512)
    assert found["general.name"] == ("STRING", "Ünï")
    assert relative_error(in_llama_cpp(out, IDS)[0], logits(tiny_folder, overrides=overrides)) < 0.01


def test_converting_again_changes_nothing(tmp_path, tiny_folder):
    first = framework.convert(tiny_folder, tmp_path / "first.gguf", "q4_0")
    for recipe in None, "q4_0":
        second = framework.convert(first, tmp_path / "second.gguf", recipe, overwrite=True)
        assert fields(second) == fields(first)
        assert (logits(second) == logits(first)).all()


def test_a_model_without_a_vocabulary(tmp_path, tiny_folder):
    shutil.copytree(tiny_folder, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    out = framework.convert(tmp_path / "bare", tmp_path / "out.gguf")
    assert (logits(out) == logits(tiny_folder)).all()
    assert relative_error(in_llama_cpp(out, IDS)[0], logits(out)) < 0.01
    worded = framework.convert(out, tmp_path / "worded.gguf", tokenizer=tiny_folder)
    assert framework.load_tokenizer(worded).encode(TEXT) == framework.load_tokenizer(tiny_folder).encode(TEXT)


@pytest.mark.parametrize(
    ("value", "message"), [(1e5, "too large for"), (np.nan, "NaN"), (-np.inf, "infinite")]
)
@pytest.mark.parametrize("recipe", ["f16", "q4_1", "q4_k_m"])
def test_values_that_f16_cannot_hold(tmp_path, tiny_folder, recipe, value, message):
    source = shutil.copytree(tiny_folder, tmp_path / "source")
    weights = {name: each.copy() for name, each in load_file(source / "model.safetensors").items()}
    weights["model.layers.1.mlp.up_proj.weight"][3, 5] = value
    save_file(weights, source / "model.safetensors")
    with pytest.raises(framework.Error, match=f"blk.1.ffn_up.weight: .*{message}"):
        framework.convert(source, tmp_path / "out.gguf", recipe)
    with pytest.raises(framework.Error, match=f"blk.1.ffn_up.weight: .*{message}"):
        framework.load(source, quantize=recipe)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("kind", sorted({recipe.usual for recipe in RECIPES.values()}, key=str), ids=str)
def test_any_values_that_pass_stay_finite(kind):
    random = np.random.default_rng(0)
    rows = random.uniform(-1, 1, (400, 256)) * (random.random((400, 256)) < random.random((400, 1)))
    rows *= 10.0 ** random.uniform(-46, 4.8, (400, 1))
    rows[:3] = np.array([[65504], [-65504], [0]])
    assert np.isfinite(narrowed(Tensor.of_floats(rows), kind).floats()).all()


def test_q8_0_has_the_bytes_that_the_gguf_package_gives():
    random = np.random.default_rng(0)
    plain = random.normal(size=(200, 96)) * 10.0 ** random.uniform(-30, 4, (200, 1))
    halves = np.float32(random.integers(-127, 127, (100, 96)) + 0.5)
    close = np.vstack([halves, np.nextafter(halves, 0), np.nextafter(halves, 2 * halves)])
    close[:, 7::32] = 127  # so that the scale is 1
    scaled = close * random.uniform(0.5, 2, (300, 1))  # a fused product and sum would round these otherwise
    rows = np.vstack([plain, close, scaled, np.zeros((1, 96))], dtype=np.float32)
    ours = narrowed(Tensor.of_floats(rows), RECIPES["q8_0"].usual).read(0, len(rows))
    assert (ours == gguf.quantize(rows, gguf.GGMLQuantizationType.Q8_0)).all()


def test_progress_runs_from_0_to_1(tmp_path, tiny_folder):
    shares = []
    framework.convert(tiny_folder, tmp_path / "out.gguf", progress=shares.append)
    assert (shares[0], shares[-1], sorted(shares)) == (0, 1, shares)


@pytest.mark.parametrize("failure", [None, KeyboardInterrupt])
def test_stopping_leaves_the_old_file_alone(tmp_path, tiny_folder, failure):
    def progress(share):
        if share > 0.5 and failure:
            raise failure
        return share <= 0.5

    out = tmp_path / "out.gguf"
    out.write_text("old")
    with pytest.raises(failure or framework.CancelledError):
        framework.convert(tiny_folder, out, overwrite=True, progress=progress)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(tmp_path, tiny_folder, monkeypatch, has_links):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    out = tmp_path / "out.gguf"
    with pytest.raises(framework.OptionError, match="exists"):
        framework.convert(tiny_folder, out, progress=lambda share: share < 1 or out.write_text("theirs"))
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "theirs")
    assert framework.sniff(framework.convert(tiny_folder, tmp_path / "free.gguf")).n_layer == 2


def test_never_over_its_own_source(tmp_path, tiny_folder):
    folder = shutil.copytree(tiny_folder, tmp_path / "folder")
    file = framework.convert(folder, folder / "model.gguf")
    framework.convert(folder, file, overwrite=True)
    (tmp_path / "link").symlink_to(file)
    for source, out in (file, file), (tmp_path / "link", file), (folder, folder / "model.safetensors"):
        before = out.read_bytes()
        with pytest.raises(framework.OptionError, match="part of what is being converted"):
            framework.convert(source, out, overwrite=True)
        assert out.read_bytes() == before


@needs_corpus
@pytest.mark.parametrize("parts", ["gguf/*-of-00003.gguf", "llama/*-2parts.bin*"])
def test_never_over_a_later_part(tmp_path, parts):
    first, *later = sorted(shutil.copy(part, tmp_path) for part in CORPUS.glob(parts))
    with pytest.raises(framework.OptionError, match="part of what is being converted"):
        framework.convert(first, later[-1], overwrite=True)


def test_wrong_arguments(tmp_path, tiny_folder):
    for options, message in [
        ({"out": tmp_path, "overwrite": True}, "is a folder"),
        ({"out": tmp_path / "absent/out.gguf"}, "there is no folder"),
        ({"out": tmp_path / ("n" * 300)}, "cannot write"),
        ({"out": None}, "out must be a path"),
        ({"type": "q9"}, "type must be one of"),
        ({"threads": 1}, "there is no option threads"),
    ]:
        with pytest.raises(framework.Error, match=message):
            framework.convert(tiny_folder, **{"out": tmp_path / "out.gguf", **options})
    assert not list(tmp_path.iterdir())


def test_command(tmp_path, tiny_folder):
    out = tmp_path / "out.gguf"
    assert run_cli("convert", tiny_folder, out, "--type", "q8_0").returncode == 0
    refused = run_cli("convert", tiny_folder, out)
    assert (refused.returncode, "--force" in refused.stderr) == (1, True)
    assert "q8_0" in framework.sniff(out).tensor_types
    assert run_cli("convert", tiny_folder, out, "--force").returncode == 0
    assert list(framework.sniff(out).tensor_types) == ["f32"]


def test_a_write_that_fails_leaves_nothing(tmp_path, tiny_folder):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = run_cli("convert", tiny_folder, tmp_path / "out.gguf", preexec_fn=limit)
    assert (done.returncode, "cannot write" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing(tmp_path, tiny_folder, ending):
    script = (
        "import os, signal, framework.cli; "
        f"os.fsync = lambda _: signal.raise_signal({ending}); framework.cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "convert", tiny_folder, "out.gguf"], cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (128 + ending, [])
