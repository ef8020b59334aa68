"""`embed` against sentence-transformers."""

import asyncio
import json
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support.encoders import CONFIGS, MINILM, MPNET, TEXTS, write_framing_tokenizer
from support.models import random_checkpoint, small_config

import framework
from framework.formats.metadata import Metadata
from framework.text.gguf import read_keys

PROMPTS = {"query": "Query: ", "passage": "Passage: ", "cluster": "Topic: "}


def cosines(found, expected):
    return (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    configs = {"encoder": CONFIGS["bert"], "decoder": small_config("qwen3", head_dim=32)}
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in configs}
    for kind, folder in folders.items():
        random_checkpoint(folder, configs[kind], auto_class="AutoModel")
        write_framing_tokenizer(folder, opens=kind == "encoder")
    return folders


def saved(base, folder, *later, **settings):
    torch.manual_seed(0)
    reference = SentenceTransformer(
        modules=[modules.Transformer(str(base), max_seq_length=200), *later], **settings
    )
    reference.save(str(folder), create_model_card=False)
    return reference


@pytest.fixture(scope="module")
def folder(bases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    saved(bases["encoder"], folder, modules.Pooling(128, "cls"), modules.Normalize(), prompts=PROMPTS)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    with framework.load(folder, threads=1) as model:
        yield model


@pytest.mark.parametrize(("name", "n_sentences"), [(MINILM, 45), (MPNET, 1)])
def test_real_models_match_alone_and_in_a_batch(name, n_sentences):
    texts = [*TEXTS[1:4], "A text that is longer than its authors' limit. " * n_sentences]
    expected = SentenceTransformer(name).encode(texts, batch_size=1)
    with framework.load(name, threads=1) as model:
        found = model.embed(texts, truncate=True)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert np.array_equal(model.embed(texts[1]), found[1])


PIPELINES = {
    "mean": lambda: [modules.Pooling(128, "mean")],
    "last": lambda: [modules.Pooling(128, "lasttoken"), modules.Normalize()],
    "joined": lambda: [modules.Pooling(128, ("max", "weightedmean", "cls", "mean_sqrt_len_tokens"))],
    "without the prompt": lambda: [modules.Pooling(128, "mean", include_prompt=False)],
    "dense": lambda: [
        modules.Pooling(128, "mean"),
        modules.Dense(128, 96),
        modules.LayerNorm(96),
        modules.Dense(96, 48, bias=False, activation_function=torch.nn.GELU()),
        modules.Normalize(),
    ],
}


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_files_say_how_to_embed_and_a_conversion_keeps_it(bases, tmp_path, kind, pipeline):
    settings = {"prompts": PROMPTS, "default_prompt_name": "cluster"}
    reference = saved(bases[kind], tmp_path / "model", *PIPELINES[pipeline](), **settings)
    texts = [*TEXTS, "cut " * 100]
    for path in tmp_path / "model", framework.convert(tmp_path / "model", tmp_path / "model.gguf"):
        with framework.load(path, threads=1, cache_type="f32", batch_size=64) as model:
            assert (model.info.task, model.context_length) == ("embed", 200)
            for name, encode in (None, reference.encode), ("document", reference.encode_document):
                expected = encode(texts, **({"prompt_name": "passage"} if name else {}))
                found = model.embed(texts, prompt_name=name, truncate=True)
                np.testing.assert_allclose(found, expected, atol=2e-5 * abs(expected).max())


def test_a_decoder_saved_without_its_output_layer_does_not_generate(bases, tmp_path):
    saved(bases["decoder"], tmp_path, modules.Pooling(128, "lasttoken"))
    with (
        framework.load(tmp_path) as model,
        pytest.raises(framework.UnsupportedError, match="no output layer"),
    ):
        model.generate("a")


def test_options_replace_the_files(model, folder):
    whole = model.embed(TEXTS, normalize=False)
    short = model.embed(TEXTS, dimensions=16)
    np.testing.assert_allclose(
        short, whole[:, :16] / np.linalg.norm(whole[:, :16], axis=1)[:, None], atol=1e-6
    )
    assert np.array_equal(model.embed("a", prompt_name="query"), model.embed("a", prompt="Query: "))
    assert np.array_equal(model.embed("abcdef", truncate=5), model.embed("abc"))
    ids = model.tokenizer.framed(model.tokenize("abcdef", add_bos=False)).ids
    assert np.array_equal(model.embed([ids], truncate=5), model.embed(["abc"]))
    with framework.load(folder, overrides={"pooling_type": 1}, context_length=300) as other:
        assert np.array_equal(other.embed(TEXTS), model.embed(TEXTS, pooling="mean"))
        assert other.embed("a" * 298).shape == (128,)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["a", "a" * 199], {}, r"^texts\[1\]: the text has 201 tokens.*holds 200.*truncate.*up to 1024"),
        (["a" * 10**7], {}, r"has over \d{4} tokens"),
        (["a"], {"prompt": "a" * 10**7}, r"has over \d{4} tokens"),
        (["a"], {"dimensions": 129}, "at most 128"),
        (["a"], {"prompt_name": "title"}, "one of query, document, .*cluster"),
        (["a"], {"prompt_name": "query", "prompt": "b"}, "not both"),
        ([[1]], {"prompt_name": "query"}, "not before token ids"),
        (["a"], {"truncate": 2}, "no room"),
        (["a"], {"truncate": 0}, "truncate must be"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(model, texts, options, message):
    with pytest.raises(framework.Error, match=message):
        model.embed(texts, **options)


def test_an_encoder_refuses_every_way_to_generate(model, tiny):
    calls = [
        model.session,
        lambda: model.chat([{"role": "user", "content": "a"}]),
        lambda: model.generate_batch(["a"]),
        lambda: model.log_likelihood("a", "b"),
        lambda: asyncio.run(model.agenerate("a")),
        lambda: tiny.generate("a", draft=model),
    ]
    for call in calls:
        with pytest.raises(framework.UnsupportedError, match=r"is an encoder.*embed"):
            call()


@pytest.mark.parametrize("quantize", [None, "q8_0"])
def test_a_text_has_the_same_bits_in_any_company(folder, quantize):
    rng = np.random.default_rng(0)
    texts = [
        rng.integers(1, 300, length).tolist()
        for length in [*rng.integers(1, 200, 30), *rng.integers(1, 4, 70)]
    ]
    with framework.load(folder, threads=1, quantize=quantize) as model:
        alone = np.concatenate([model.embed([text], pooling="mean") for text in texts])
    with (
        framework.load(folder, threads=2, batch_size=150, quantize=quantize) as other,
        ThreadPoolExecutor(4) as threads,
    ):
        assert np.array_equal(other.embed(iter(texts[::-1]), pooling="mean")[::-1], alone)
        assert np.array_equal(asyncio.run(other.aembed(texts, pooling="mean")), alone)
        each = threads.map(lambda text: other.embed([text], pooling="mean"), texts)
        assert np.array_equal(np.concatenate(list(each)), alone)


def test_progress_cancels_and_memory_does_not_grow_with_the_texts(model):
    with pytest.raises(framework.CancelledError):
        model.embed(["a"] * 1000, progress=lambda share: share < 0.1)
    shares, counts = [], []
    tracemalloc.start()
    try:
        vectors = model.embed(
            ("ab" for _ in range(3000)), dimensions=1, progress=shares.append, on_tokens=counts.append
        )
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert vectors.shape == (3000, 1) and counts == [12000] and left < 3000 * 60
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)


def test_older_files_are_read(folder, model, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model")
    (copy / "1_Pooling/config.json").write_text(
        '{"pooling_mode_max_tokens": true, "pooling_mode_mean_tokens": false}'
    )
    (copy / "sentence_bert_config.json").write_text('{"max_seq_length": 50, "do_lower_case": true}')
    with framework.load(copy) as older:
        assert older.context_length == 50
        assert np.array_equal(older.embed("ABC"), model.embed("abc", pooling="max"))


def test_arguments_for_transformers_are_honoured_or_refused(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model")
    (copy / "sentence_bert_config.json").unlink()
    config = copy / "sentence_roberta_config.json"
    config.write_text('{"tokenizer_args": {"model_max_length": 40}, "model_args": {"dtype": "float16"}}')
    assert framework.sniff(copy).embedding.max_tokens == 40
    config.write_text('{"tokenizer_args": {"add_eos_token": false}}')
    with pytest.raises(framework.UnsupportedError, match="add_eos_token"):
        framework.load(copy)
    config.unlink()
    (copy / "modules.json").write_text(json.dumps(json.loads((copy / "modules.json").read_text())[:1]))
    with pytest.raises(framework.UnsupportedError, match="no Pooling module"):
        framework.load(copy)


def test_a_gguf_that_embeds_keeps_nfc(bases, tmp_path):
    saved(bases["decoder"], folder := tmp_path / "model", modules.Pooling(128, "lasttoken"))
    definition = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(definition | {"normalizer": {"type": "NFC"}}))
    with framework.load(framework.convert(folder, tmp_path / "model.gguf"), threads=1) as model:
        assert np.array_equal(*model.embed(["cafe\u0301", "caf\xe9"]))
        as_llama_cpp = {**model.info.metadata, "tokenizer.ggml.pre": "qwen2"}
    del as_llama_cpp["tokenizer.ggml.normalizer.nfc"]
    assert read_keys(Metadata(as_llama_cpp), "gpt-2").normalizer.nfc
    del as_llama_cpp["qwen3.pooling_type"]
    assert read_keys(Metadata(as_llama_cpp), "gpt-2").normalizer is None


def test_the_authors_length_may_pass_a_ropes_trained_one(tmp_path, caplog):
    config = CONFIGS["nomic_bert"] | {"max_position_embeddings": 64}
    random_checkpoint(base := tmp_path / "base", config, auto_class="AutoModel")
    write_framing_tokenizer(base)
    texts = ["a", "word " * 30, "word " * 50]
    expected = saved(base, folder := tmp_path / "model", modules.Pooling(128, "mean")).encode(texts)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 200}')
    for path in folder, framework.convert(folder, tmp_path / "model.gguf"):
        with framework.load(path, threads=1) as model:
            np.testing.assert_allclose(model.embed(texts, truncate=True), expected, atol=1e-4)
    assert "was trained for" not in caplog.text

    stated = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(stated | {"rotary_scaling_factor": 2}))
    assert framework.sniff(folder).embedding.max_tokens == 64
    with pytest.raises(framework.UnsupportedError, match="context_length of 64 or less"):
        framework.load(folder, context_length=200)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ({"type": "sentence_transformers.models.LSTM", "path": "3_LSTM"}, "module LSTM"),
        ({"type": "mine.Normalize", "path": "2_Normalize"}, "module mine.Normalize"),
        ({"type": "sentence_transformers.models.Dense", "path": "../other"}, "folders beside it"),
        ({"type": "sentence_transformers.models.Dense", "path": "1_Pooling"}, "no model.safetensors"),
        (None, "list of objects"),
    ],
)
def test_a_module_that_cannot_be_honoured_is_refused(folder, tiny_folder, tmp_path, module, message):
    listed = json.dumps([*json.loads((folder / "modules.json").read_text())[:2], module])
    encoder, decoder = shutil.copytree(folder, tmp_path / "a"), shutil.copytree(tiny_folder, tmp_path / "b")
    shutil.copytree(folder / "1_Pooling", decoder / "1_Pooling")
    for each in encoder, decoder:
        (each / "modules.json").write_text(listed)
    with pytest.raises(framework.UnsupportedError, match=message):
        framework.load(encoder)
    with framework.load(decoder) as model:
        assert len(model.generate("a", max_tokens=1, ignore_eos=True).tokens) == 1
        with pytest.raises(framework.UnsupportedError, match=message):
            model.embed("a")


def test_a_model_in_8_bits_stays_close():
    texts = [
        *TEXTS,
        "Note:",
        "How do I load a model from a file?",
        "The server streams tokens to each client.",
    ]
    with framework.load(MINILM) as exact, framework.load(MINILM, quantize="q8_0") as rounded:
        assert cosines(rounded.embed(texts), exact.embed(texts)).min() > 0.999
