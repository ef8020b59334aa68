"""Embeddings, as OpenAI's clients ask for them."""

import base64

from fastapi import APIRouter, Request, Response

from framework.server.fields import Fields
from framework.server.responses import large_response
from framework.server.served import Prompt
from framework.server.service import service_of

_MOST_INPUTS = 2048

router = APIRouter()


def _inputs(fields: Fields) -> list[Prompt]:
    given = fields.given.get("input")
    is_one = isinstance(given, str) or (isinstance(given, list) and given and isinstance(given[0], int))
    listed = [given] if is_one else given
    if not (
        isinstance(listed, list)
        and 0 < len(listed) <= _MOST_INPUTS
        and all(isinstance(p, str | list) for p in listed)
    ):
        raise fields.wrong("input", f"a text, a list of token ids, or a list of 1 to {_MOST_INPUTS} of those")
    return listed


@router.post("/v1/embeddings")
@router.post("/api/extra/embeddings")
async def embeddings(request: Request) -> Response:
    fields, service = await Fields.of(request), service_of(request)
    work = service.admit(request, await service.find(fields.get("model", str)), fields.size)
    served, model = work.served, work.served.model
    inputs = _inputs(fields)
    form = fields.get("encoding_format", str, "float")
    if form not in ("float", "base64"):
        raise fields.wrong("encoding_format", "float or base64")
    if fields.integer("dimensions", model.info.width) != model.info.width:
        raise fields.wrong("dimensions", f"{model.info.width}, the width of this model")
    served.require_short(max(map(len, inputs)))
    prompts = await work.prepare(lambda: [model.prompt_ids(each) for each in inputs])
    [vectors] = await work.wait(model.aembed(prompts, pooling=fields.get("pooling", str, "mean")))
    rows = (row.tolist() if form == "float" else base64.b64encode(row.data).decode() for row in vectors)
    data = ({"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows))
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, prompts)))
    return await large_response({"object": "list", "data": data, "model": served.name, "usage": usage})
