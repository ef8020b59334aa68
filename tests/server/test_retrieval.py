"""One server with an embedder, a reranker and a chat model, as real clients call it."""

import cohere
import numpy as np
import openai
import pytest
from langchain_openai import OpenAIEmbeddings
from support.encoders import CONFIGS, MINILM, MS_MARCO
from support.models import random_checkpoint
from support.server import serving
from tokenizers import Tokenizer, processors

import framework

QUERY = "Where is the cat?"
DOCUMENTS = ["Rain falls.", "The cat is on the mat.", "Dogs bark at cats."]


@pytest.fixture(scope="module")
def server(tiny_folder, tmp_path_factory):
    links = {
        "embedder": framework.sniff(MINILM).path,
        "reranker": framework.sniff(MS_MARCO).path,
        "chat": tiny_folder,
    }
    folder = tmp_path_factory.mktemp("served")
    for name, path in links.items():
        (folder / name).symlink_to(path)
    with serving(*(folder / name for name in links)) as server:
        yield server


@pytest.fixture(scope="module")
def embedder():
    with framework.load(MINILM, threads=1) as model:
        yield model


def test_a_request_that_names_no_model_gets_one_for_its_task(server):
    body = {"prompt": "a", "max_tokens": 1, "input": "a", "query": "a", "documents": ["b"]}
    for route, name in ("completions", "chat"), ("embeddings", "embedder"), ("rerank", "reranker"):
        assert server.post(f"/v1/{route}", json=body).json()["model"] == name
    for route, name, cause in (
        ("completions", "embedder", "encoder"),
        ("rerank", "embedder", "not a reranker"),
    ):
        refused = server.post(f"/v1/{route}", json=body | {"model": name})
        assert refused.status_code == 400 and cause in refused.json()["error"]["message"]


def test_embeddings_take_dimensions_and_truncate_on_request(server, embedder):
    create = server.openai().embeddings.create
    done = create(model="embedder", input=DOCUMENTS, dimensions=64)
    assert np.array_equal([each.embedding for each in done.data], embedder.embed(DOCUMENTS, dimensions=64))
    with pytest.raises(openai.BadRequestError, match='"truncate": true'):
        create(model="embedder", input="a " * 300)
    assert create(model="embedder", input="a " * 300, extra_body={"truncate": True}).usage.total_tokens == 256


def test_other_services_fields_are_honoured_or_refused(server, embedder):
    body = {"input": "a", "task": "retrieval.query", "output_dimension": 8, "normalized": False}
    [found] = server.post("/v1/embeddings", json=body).json()["data"]
    assert np.array_equal(found["embedding"], embedder.embed("a", dimensions=8, normalize=False))
    for more in {"task": "separation"}, {"embedding_type": "binary"}, {"late_chunking": True}:
        assert server.post("/v1/embeddings", json=body | more).status_code == 400


def test_a_frame_that_is_openais_punctuation_vouches_for_no_ids(tmp_path):
    random_checkpoint(tmp_path, CONFIGS["bert"], auto_class="AutoModel")
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    marks = [("<bos>", 2), ("<eos>", 1)]  # Gemma's, which are OpenAI's ids of # and "
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A <eos>", special_tokens=marks)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with serving(tmp_path) as server:
        assert "check_embedding_ctx" in server.post("/v1/embeddings", json={"input": [[2, 64, 1]]}).text


def test_ollamas_client_gets_the_closing_token_of_a_cut_text(server, embedder):
    done = server.ollama().embed("embedder", "a " * 300, truncate=True)
    assert np.array_equal(done.embeddings[0], embedder.embed("a " * 300, truncate=True))
    assert server.ollama().show("embedder").capabilities == ["embedding"]


def test_another_tokenizers_ids_are_refused_with_the_setting_that_mends_it(server, embedder):
    create = server.openai().embeddings.create
    for model in "embedder", "chat":
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            create(model=model, input=[[1, 64, 13]])  # as OpenAIEmbeddings sends them by default
    mended = OpenAIEmbeddings(
        model="embedder", base_url=f"{server.url}/v1", api_key="unused", check_embedding_ctx_length=False
    )
    expected = embedder.embed(DOCUMENTS)
    assert np.array_equal(mended.embed_documents(DOCUMENTS), expected)
    assert np.array_equal(
        create(model="embedder", input=[embedder.tokenize(DOCUMENTS[0])]).data[0].embedding, expected[0]
    )
    assert len(create(model="chat", input=[1, 2]).data) == 1
    assert len(create(model="chat", input=[[1], [2]], extra_body={"own_tokens": True}).data) == 2


def test_coheres_clients_and_jinas_requests_rerank(server):
    with framework.load(MS_MARCO, threads=1) as model:
        scores = model.rerank(QUERY, DOCUMENTS)
    asked = {"model": "reranker", "query": QUERY, "documents": DOCUMENTS, "top_n": 2}
    for kind in cohere.Client, cohere.ClientV2:
        results = kind(api_key="unused", base_url=server.url, httpx_client=server).rerank(**asked).results
        assert [each.index for each in results] == [1, 2]
        np.testing.assert_allclose(
            [each.relevance_score for each in results], 1 / (1 + np.exp(-scores[1:])), rtol=1e-5
        )
    asked |= {
        "documents": [{"text": each} for each in DOCUMENTS],
        "return_documents": True,
        "raw_scores": True,
    }
    done = server.post("/v1/rerank", json=asked).json()
    assert done["results"][0] == {
        "index": 1,
        "relevance_score": scores[1],
        "document": {"text": DOCUMENTS[1]},
    }
    long = asked | {"documents": ["a " * 600]}
    assert server.post("/v1/rerank", json=long).status_code == 400
    assert (
        server.post("/v1/rerank", json=long | {"max_tokens_per_doc": 10}).json()["usage"]["total_tokens"]
        == 18
    )
