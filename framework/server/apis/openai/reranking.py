"""Reranking, as Cohere's and Jina's clients ask for it. Its errors are OpenAI's."""

import math
import uuid
from typing import Annotated, ClassVar

from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.common.admission import ModelFields, admitted
from framework.server.apis.common.retrieval import MOST_INPUTS, Count, counted
from framework.server.wire.fields import Many, expecting, named, unimplemented, wrong
from framework.server.wire.routing import Router
from framework.server.wire.sending import large_response

router = Router()

_Document = Annotated[
    str,
    expecting(
        'a text, or an object with a "text"',
        lambda given: isinstance(given.get("text") if isinstance(given, dict) else given, str),
        lambda given: given["text"] if isinstance(given, dict) else given,
    ),
]


class RerankFields(ModelFields):
    task: ClassVar[str] = "rerank"
    query: str
    documents: Many[_Document]
    top_n: Count | None = named("top_n", "top_k")
    return_documents: bool = False
    raw_scores: bool = False
    instruction: str | None = None
    truncate: bool = named("truncate", "truncation", default=False)
    max_tokens_per_doc: Count | None = named("max_tokens_per_doc", "max_doc_length")
    max_chunks_per_doc: Annotated[None, unimplemented("cut long documents into passages yourself")] = None
    rank_fields: Annotated[None, unimplemented("send each document as text")] = None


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
    found, n_tokens = await counted(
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
