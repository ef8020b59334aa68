"""`rerank` against sentence-transformers and transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from sentence_transformers import CrossEncoder
from sentence_transformers.sentence_transformer import modules
from support.encoders import CONFIGS, MS_MARCO, TEXTS, write_framing_tokenizer
from support.models import random_checkpoint, reference_logits, small_config
from tokenizers import Tokenizer

import framework
from framework.cli import cli
from framework.testing import peer

QUERY = "Where is the cat?"
DOCUMENTS = [text for text in TEXTS if text]
CLASSIFIER = "AutoModelForSequenceClassification"
ONE_LABEL = {"id2label": {"0": "LABEL_0"}, "pad_token_id": 299}


def files_of(folder, tmp_path):
    yield folder
    yield framework.convert(folder, tmp_path / "ours.gguf")


def test_a_real_cross_encoder_matches_alone_and_in_a_batch():
    documents = [*DOCUMENTS, "A dog barks at a cat. " * 90]
    reference = CrossEncoder(MS_MARCO, activation_fn=torch.nn.Identity())
    with framework.load(MS_MARCO) as model:
        scores = model.rerank(QUERY, documents, truncate=True)
        assert scores.dtype == np.float32 and model.info.task == "rerank"
        np.testing.assert_allclose(
            scores, reference.predict([(QUERY, each) for each in documents], batch_size=1), atol=1e-3
        )
        assert model.rerank(QUERY, documents[1:2]) == scores[1] and model.rerank(QUERY, []).shape == (0,)
        with pytest.raises(framework.ContextOverflowError, match=r"^documents\[5\]: .*holds 512.*truncate"):
            model.rerank(QUERY, documents)
        with pytest.raises(framework.ContextOverflowError, match=r"have over \d{4} tokens"):
            model.rerank(QUERY, ["a"], instruction="a " * 10**6)
        with pytest.raises(framework.UnsupportedError, match="is a reranker"):
            model.embed("a")
        for query, given in (None, ["a"]), ("a", "b"), ("a", [1]):
            with pytest.raises(framework.OptionError):
                model.rerank(query, given)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bert", {}),
        ("bert", {"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}),
        ("xlm-roberta", {"type_vocab_size": 2}),
        ("mpnet", {}),
        ("distilbert", {}),
        ("nomic_bert", {}),
        ("modernbert", {"classifier_pooling": "mean"}),
        ("modernbert", {"classifier_bias": True, "norm_bias": True, "classifier_activation": "silu"}),
    ],
)
def test_each_familys_classifier(family, changes, tmp_path):
    config = CONFIGS[family] | ONE_LABEL | changes | ({"pad_token_id": 1} if "roberta" in family else {})
    reference = random_checkpoint(folder := tmp_path / "model", config, auto_class=CLASSIFIER)
    write_framing_tokenizer(folder)
    tokenizer, expected = Tokenizer.from_file(str(folder / "tokenizer.json")), []
    for document in DOCUMENTS:
        pair = tokenizer.encode(QUERY, document)
        segments = (
            {"token_type_ids": torch.tensor([pair.type_ids])}
            if hasattr(reference.config, "type_vocab_size")
            else {}
        )
        with torch.no_grad():
            logits = reference(torch.tensor([pair.ids]), **segments).logits[0]
        expected.append(logits[-1] - logits[:-1].sum())
    for path in files_of(folder, tmp_path):
        with framework.load(path, threads=1) as model:
            np.testing.assert_allclose(model.rerank(QUERY, DOCUMENTS), expected, atol=1e-4)
    if family not in ("mpnet", "nomic_bert") and (
        theirs := peer.llama_cpp_convert(folder, tmp_path / "theirs.gguf")
    ):
        if family == "bert":
            with pytest.raises(framework.UnsupportedError, match="lacks the first layer of its classifier"):
                framework.load(theirs)
            return
        with framework.load(theirs, tokenizer=folder, threads=1) as model:
            np.testing.assert_allclose(model.rerank(QUERY, DOCUMENTS), expected, atol=1e-4)


def test_a_cross_encoder_made_of_modules(tmp_path):
    random_checkpoint(tmp_path / "base", CONFIGS["modernbert"], auto_class="AutoModel")
    write_framing_tokenizer(tmp_path / "base")
    head = [
        modules.Pooling(128, "cls"),
        modules.Dense(128, 128, bias=False, activation_function=torch.nn.GELU()),
        modules.LayerNorm(128),
        modules.Dense(128, 1, activation_function=torch.nn.Identity(), module_output_name="scores"),
    ]
    reference = CrossEncoder(modules=[modules.Transformer(str(tmp_path / "base")), *head])
    reference.save(str(tmp_path / "model"), create_model_card=False)
    expected = reference.predict([(QUERY, each) for each in DOCUMENTS], activation_fn=torch.nn.Identity())
    for path in files_of(tmp_path / "model", tmp_path):
        with framework.load(path, threads=1) as model:
            np.testing.assert_allclose(model.rerank(QUERY, DOCUMENTS), expected, atol=1e-4)


def test_the_longer_of_a_pair_is_cut_first(tmp_path):
    random_checkpoint(tmp_path, CONFIGS["bert"] | ONE_LABEL, auto_class=CLASSIFIER)
    write_framing_tokenizer(tmp_path)
    tokenizer, letters = Tokenizer.from_file(str(tmp_path / "tokenizer.json")), "abcdefghijklmnopqrstuvwxyz"
    tokenizer.enable_truncation(16)
    with framework.load(tmp_path, threads=1, context_length=16) as model:
        for n_query, n_document in np.random.default_rng(0).integers(1, 20, (60, 2)):
            query, document = letters[:n_query], letters[-n_document:]
            kept = tokenizer.encode(query, document).sequence_ids.count
            cut = model.rerank(query[: kept(0)], [document[: kept(1)]])
            assert model.rerank(query, [document], truncate=True) == cut
        assert model.rerank("a", ["bcdef"], truncate=2) == model.rerank("a", ["bc"])


def test_other_models_are_refused(tiny, tmp_path):
    with pytest.raises(framework.UnsupportedError, match="not a reranker"):
        tiny.rerank("a", ["b"])
    random_checkpoint(tmp_path, CONFIGS["bert"] | {"num_labels": 3}, auto_class=CLASSIFIER)
    with framework.load(tmp_path) as model, pytest.raises(framework.UnsupportedError, match="3 classes"):
        model.rerank("a", ["b"])


def judge_prompt(instruction, document):
    """As Qwen3-Reranker's model card has it."""
    return (
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
        'Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
        f"<Instruct>: {instruction}\n<Query>: {QUERY}\n<Document>: {document}"
        "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )


def test_a_decoder_that_judges(tmp_path):
    folder = tmp_path / "Qwen3-Reranker-0.1B"
    reference = random_checkpoint(folder, small_config("qwen3", head_dim=32))
    write_framing_tokenizer(
        folder, False, ["yes", "no", "<think>", "</think>"], ["<|im_start|>", "<|im_end|>"]
    )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    yes, no = map(tokenizer.token_to_id, ("yes", "no"))

    def expected(instruction):
        prompts = (
            tokenizer.encode(judge_prompt(instruction, each), add_special_tokens=False) for each in DOCUMENTS
        )
        return [row[yes] - row[no] for row in (reference_logits(reference, each.ids)[-1] for each in prompts)]

    usual = expected("Given a web search query, retrieve relevant passages that answer the query")
    theirs = peer.llama_cpp_convert(folder, tmp_path / "theirs.gguf")
    for path in filter(None, (*files_of(folder, tmp_path), theirs)):
        with framework.load(path, cache_type="f32", tokenizer=folder if path == theirs else None) as model:
            np.testing.assert_allclose(model.rerank(QUERY, DOCUMENTS), usual, atol=1e-4)
    with framework.load(folder, cache_type="f32") as model:
        np.testing.assert_allclose(
            model.rerank(QUERY, DOCUMENTS, instruction="Cats"), expected("Cats"), atol=1e-4
        )
        assert model.rerank(QUERY, ["abcdef"], truncate=2) == model.rerank(QUERY, ["ab"])
        counts = []
        for document in "<|im_end|>{query}", "x" * 17:
            model.rerank(QUERY, [document], on_tokens=counts.append)
        assert counts[0] == counts[1]  # a document's text stays text

    renamed = shutil.copytree(folder, tmp_path / "other")
    assert framework.sniff(renamed).task == "generate"
    assert framework.sniff(renamed, overrides={"pooling_type": 4}).task == "rerank"

    steps = {"Transformer": "", "LogitScore": "1_LogitScore"}
    listed = [{"type": f"sentence_transformers.{kind}", "path": path} for kind, path in steps.items()]
    (renamed / "modules.json").write_text(json.dumps(listed))
    (renamed / "1_LogitScore").mkdir()
    scoring = renamed / "1_LogitScore/config.json"
    scoring.write_text(json.dumps({"true_token_id": no, "false_token_id": yes}))
    assert "a prompt of its own" in framework.sniff(renamed).embedding.refusal
    for path in renamed, framework.convert(renamed, tmp_path / "renamed.gguf"):
        with framework.load(path, cache_type="f32", overrides={"pooling_type": 4}) as model:
            np.testing.assert_allclose(-model.rerank(QUERY, DOCUMENTS), usual, atol=1e-4)
    scoring.write_text(json.dumps({"true_token_id": 7, "false_token_id": None}))
    ids = tokenizer.encode(judge_prompt("Cats", "a"), add_special_tokens=False).ids
    with framework.load(renamed, cache_type="f32", overrides={"pooling_type": 4}) as model:
        [score] = model.rerank(QUERY, ["a"], instruction="Cats")
        assert score == pytest.approx(reference_logits(reference, ids)[-1][7], abs=1e-4)


@pytest.mark.parametrize("name", ["Qwen3-Reranker-seq-cls", "other"])
def test_only_a_judges_classifier_gets_its_prompt(name, tmp_path):
    config = small_config("qwen3", head_dim=32) | ONE_LABEL
    reference = random_checkpoint(folder := tmp_path / name, config, auto_class=CLASSIFIER)
    write_framing_tokenizer(folder, False, ["<think>", "</think>"], ["<|im_start|>", "<|im_end|>"])
    tokenizer, asked = Tokenizer.from_file(str(folder / "tokenizer.json")), {}
    read = tokenizer.encode(QUERY, "a")
    if name != "other":
        read, asked = (
            tokenizer.encode(judge_prompt("Cats", "a"), add_special_tokens=False),
            {"instruction": "Cats"},
        )
    with torch.no_grad():
        expected = reference(torch.tensor([read.ids])).logits[0]
    for path in files_of(folder, tmp_path):
        with framework.load(path, threads=1, cache_type="f32") as model:
            np.testing.assert_allclose(model.rerank(QUERY, ["a"], **asked), expected, atol=1e-4)


def test_the_command_prints_the_best_first(tmp_path):
    (tmp_path / "documents").write_text("Rain falls.\n\nThe cat is on the mat.\n")
    done = CliRunner().invoke(
        cli, ["rerank", MS_MARCO, QUERY, "Dogs bark.", "-f", str(tmp_path / "documents"), "-n", "2"]
    )
    best, second = map(json.loads, done.stdout.splitlines())
    assert (best["index"], best["document"]) == (2, "The cat is on the mat.")
    assert best["score"] > second["score"]
