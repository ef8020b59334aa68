"""Embeddings, as OpenAI's clients ask for them, and reranking, as Cohere's and Jina's do."""

import base64
import math
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator
from starlette.requests import Request
from starlette.responses import Response

from framework import ContextOverflowError
from framework.server.apis.common.admission import ModelFields, admitted, prompts
from framework.server.served import Prompt, Served
from framework.server.service import Work
from framework.server.wire.errors import TOO_LONG, RequestError
from framework.server.wire.fields import Many, expecting, integer, named, unimplemented, wrong
from framework.server.wire.routing import Router
from framework.server.wire.sending import large_response

MOST_INPUTS = 2048

_Count = Annotated[int, integer(1)]
_Document = Annotated[
    str,
    expecting(
        'a text, or an object with a "text"',
        lambda given: isinstance(given.get("text") if isinstance(given, dict) else given, str),
        lambda given: given["text"] if isinstance(given, dict) else given,
    ),
]
_FOREIGN_IDS = (
    "input has lists of token ids, which may be another tokenizer's and would then give wrong vectors; send "
    "text, for which LangChain's OpenAIEmbeddings needs check_embedding_ctx_length=False, or say "
    '"own_tokens": true if the ids are this model\'s'
)

_JINAS_ROLES = {"retrieval.query": "query", "retrieval.passage": "document"}
_N_PRINTABLE = (
    94  # OpenAI's first ids are ASCII's printable characters, so any text may start or end with one
)

router = Router()


def _role(name: str) -> str:
    return _JINAS_ROLES.get(name, name)


class EmbeddingFields(ModelFields):
    task: ClassVar[str] = "embed"
    input: Annotated[list[Prompt], prompts(MOST_INPUTS)]
    encoding_format: Literal["float", "base64"] = "float"
    # The other names are Jina's and Voyage's.
    dimensions: _Count | None = named("dimensions", "output_dimension")
    own_tokens: bool = False
    pooling: str | None = None
    normalize: bool = named("normalize", "normalized", default=True)  # OpenAI's clients count on it
    prompt_name: Annotated[str, AfterValidator(_role)] | None = named("prompt_name", "input_type", "task")
    truncate: bool = named("truncate", "truncation", default=False)
    number_type: Literal["float"] = named("embedding_type", "output_dtype", default="float")
    late_chunking: Annotated[None, unimplemented("each text is embedded on its own")] = None

    @classmethod
    def checked(cls, given: Any) -> "EmbeddingFields":
        fields = super().checked(given)
        # One bare list of ids is no chunking client's.
        fields.own_tokens |= isinstance(given["input"], list) and isinstance(given["input"][0], int)
        return fields


class RerankFields(ModelFields):
    task: ClassVar[str] = "rerank"
    query: str
    documents: Many[_Document]
    top_n: _Count | None = named("top_n", "top_k")
    return_documents: bool = False
    raw_scores: bool = False
    instruction: str | None = None
    truncate: bool = named("truncate", "truncation", default=False)
    max_tokens_per_doc: _Count | None = named("max_tokens_per_doc", "max_doc_length")
    max_chunks_per_doc: Annotated[None, unimplemented("cut long documents into passages yourself")] = None
    rank_fields: Annotated[None, unimplemented("send each document as text")] = None


async def _counted(
    work: Work, call: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any
) -> tuple[Any, int]:
    counts: list[int] = []
    try:
        [results] = await work.wait(call(*arguments, on_tokens=counts.append, **options))
    except ContextOverflowError as error:
        if error.limit == "cache":
            raise
        raise RequestError(400, f'{error.finding}; shorten it, or send "truncate": true', TOO_LONG) from None
    return results, sum(counts)


async def embed(
    work: Work, inputs: Sequence[Prompt], dimensions: int | None, **options: Any
) -> tuple[Any, int]:
    """The vectors, and the number of tokens that were read. For every API; the options are the library's."""
    options = {"normalize": True, "dimensions": dimensions, **options}
    return await _counted(work, work.served.model.aembed, inputs, **options)


def _is_framed(served: Served, ids: Prompt) -> bool:
    """Whether it opens and closes as only this model's tokenizer would have it."""
    if served.tokenizer is None:
        return True  # ids are all that it takes
    frame, n_closing = served.tokenizer.framed([]).ids, len(served.tokenizer.vocabulary.framing.closing)
    is_telling = n_closing > 0 and max(frame) >= _N_PRINTABLE
    return is_telling and [*ids[: len(frame) - n_closing], *ids[-n_closing:]] == frame


@router.post("/v1/embeddings")
@router.post("/api/extra/embeddings")
async def embeddings(request: Request) -> Response:
    fields, work = await admitted(request, EmbeddingFields)
    if not (
        fields.own_tokens
        or all(isinstance(each, str) or _is_framed(work.served, each) for each in fields.input)
    ):
        raise RequestError(400, _FOREIGN_IDS, param="input")
    options = fields.model_dump(include={"pooling", "normalize", "prompt_name", "truncate"})
    vectors, n_tokens = await embed(work, fields.input, fields.dimensions, **options)
    is_text = fields.encoding_format == "base64"
    rows = (base64.b64encode(row.data).decode() if is_text else row.tolist() for row in vectors)
    data = ({"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows))
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), n_tokens)
    return await large_response({"object": "list", "data": data, "model": work.served.name, "usage": usage})


def _probability(log_odds: float) -> float:
    return math.exp(min(log_odds, 0)) / (1 + math.exp(-abs(log_odds)))


@router.post("/v1/rerank")
@router.post("/v2/rerank")
@router.post("/rerank")
async def rerank(request: Request) -> Response:
    fields, work = await admitted(request, RerankFields)
    if len(fields.documents) > MOST_INPUTS:
        raise wrong("documents", f"a list of at most {MOST_INPUTS}")
    options = {"instruction": fields.instruction, "truncate": fields.max_tokens_per_doc or fields.truncate}
    found, n_tokens = await _counted(
        work, work.served.model.arerank, fields.query, fields.documents, **options
    )
    scores: list[float] = found.tolist()
    results = (
        {
            "index": index,
            "relevance_score": scores[index] if fields.raw_scores else _probability(scores[index]),
            **({"document": {"text": fields.documents[index]}} if fields.return_documents else {}),
        }
        for index in sorted(range(len(scores)), key=lambda index: -scores[index])[: fields.top_n]
    )
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), n_tokens)
    return await large_response(
        {
            "id": str(uuid.uuid4()),
            "object": "list",
            "model": work.served.name,
            "results": results,
            "usage": usage,
        }
    )
