"""Creating a message, and counting a request's tokens."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from framework import ContextOverflowError
from framework.server.apis.anthropic.fields import MessageFields, PromptFields
from framework.server.apis.anthropic.reply import MessageReply
from framework.server.apis.common.admission import admitted, without_queueing
from framework.server.served import Served
from framework.server.wire.errors import too_long
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response

router = Router()


def _n_tokens(fields: PromptFields, served: Served) -> int:
    return len(fields.conversation().prompt(served).ids)


@router.post("/v1/messages")
async def create(request: Request) -> Response:
    fields, work = await admitted(request, MessageFields)
    try:
        return await MessageReply(work, fields).to(await work.prepare(fields.request, work.served))
    except ContextOverflowError:  # from these two numbers, agents work out how much has to go
        n_tokens, context = (
            await work.prepare(_n_tokens, fields, work.served),
            work.served.model.context_length,
        )
        if n_tokens <= context:
            raise
        raise too_long(f"{n_tokens} tokens > {context} maximum, which the context holds") from None


@router.post("/v1/messages/count_tokens")
async def count_tokens(request: Request) -> Response:
    fields = await PromptFields.of(request)
    return json_response(
        {"input_tokens": await without_queueing(request, fields.model, partial(_n_tokens, fields))}
    )
