"""`embed`, and the older `embeddings`."""

import time
from typing import Annotated, Any, ClassVar

import pydantic
from pydantic import BeforeValidator
from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.common.admission import admitted
from framework.server.apis.common.retrieval import MOST_INPUTS, embed
from framework.server.apis.ollama.fields import RunningFields
from framework.server.apis.ollama.reply import durations
from framework.server.served import Served
from framework.server.service import Work
from framework.server.wire.errors import too_long
from framework.server.wire.fields import Integer, Many, named
from framework.server.wire.routing import Router
from framework.server.wire.sending import large_response

router = Router()


def _listed(given: Any) -> Any:
    return [*filter(None, [given])] if isinstance(given, str) else given


class EmbedFields(RunningFields):
    task: ClassVar[str] = "embed"
    input: Annotated[Many[str], pydantic.Field(max_length=MOST_INPUTS), BeforeValidator(_listed)] = named(
        "input", "prompt", default=[]
    )
    dimensions: Integer | None = None


def _require_within(served: Served, texts: list[str], context: int) -> None:
    served.require_short(max(map(len, texts)))
    if (longest := max(len(served.model.prompt_ids(text)) for text in texts)) > context:
        raise too_long(f"an input has {longest} tokens, but the context holds {context}")


async def _vectors(work: Work, fields: EmbedFields) -> tuple[Any, int]:
    if not fields.input:  # a way to load the model
        return [], 0
    context = fields.options.context(work.served)
    if not fields.truncate and context < work.served.model.context_length:
        await work.prepare(_require_within, work.served, fields.input, context)
    return await embed(work, fields.input, fields.dimensions or None, truncate=fields.truncate and context)


@router.post("/api/embed")
async def embed_many(request: Request) -> Response:
    fields, work = await admitted(request, EmbedFields)
    loaded = time.monotonic()
    vectors, n_tokens = await _vectors(work, fields)
    totals = {**durations(fields.arrived, loaded), "prompt_eval_count": n_tokens}
    return await large_response(
        {"model": work.served.name, "embeddings": (row.tolist() for row in vectors), **totals}
    )


@router.post("/api/embeddings")
async def embed_one(request: Request) -> Response:
    fields, work = await admitted(request, EmbedFields)
    vectors, _ = await _vectors(work, fields)
    return await large_response({"embedding": vectors[0].tolist() if len(vectors) else []})
