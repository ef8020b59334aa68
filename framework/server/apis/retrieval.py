"""Embeddings, as OpenAI's clients ask for them."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response

from framework.server.apis.common.admission import ModelFields, admitted, prompts
from framework.server.served import Prompt
from framework.server.service import Work
from framework.server.wire.fields import Integer, wrong
from framework.server.wire.sending import large_response

MOST_INPUTS = 2048

router = APIRouter()


class EmbeddingFields(ModelFields):
    input: Annotated[list[Prompt], prompts(MOST_INPUTS)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Integer | None = None
    pooling: str = "mean"


async def embed(
    work: Work, inputs: Sequence[Prompt], dimensions: int | None, **options: Any
) -> tuple[Any, int]:
    """The vectors, and the number of tokens that were read. For every API."""
    served, model = work.served, work.served.model
    if dimensions not in (None, model.info.width):
        raise wrong("dimensions", f"{model.info.width}, the width of this model")
    served.require_short(max(map(len, inputs)))
    ids = await work.prepare(lambda: [model.prompt_ids(each) for each in inputs])
    [vectors] = await work.wait(model.aembed(ids, **options))
    return vectors, sum(map(len, ids))


@router.post("/v1/embeddings")
@router.post("/api/extra/embeddings")
async def embeddings(request: Request) -> Response:
    fields, work = await admitted(request, EmbeddingFields)
    vectors, n_tokens = await embed(work, fields.input, fields.dimensions, pooling=fields.pooling)
    is_text = fields.encoding_format == "base64"
    rows = (base64.b64encode(row.data).decode() if is_text else row.tolist() for row in vectors)
    data = ({"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows))
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), n_tokens)
    return await large_response({"object": "list", "data": data, "model": work.served.name, "usage": usage})
