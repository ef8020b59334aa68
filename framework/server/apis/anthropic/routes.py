"""Creating a message, and counting a request's tokens."""

from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.anthropic.fields import MessageFields, PromptFields
from framework.server.apis.anthropic.reply import MessageReply
from framework.server.apis.common.admission import admitted, without_queueing
from framework.server.generation.request import GenerationRequest
from framework.server.served import Served
from framework.server.wire.errors import too_long
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response

router = Router()


def _counted(fields: MessageFields, served: Served) -> tuple[GenerationRequest, int]:
    """A stream's first event has the size of the prompt."""
    conversation, context = fields.conversation(), served.model.context_length
    conversation.require_short(served)
    if (n_tokens := len(conversation.prompt(served).ids)) > context:
        raise too_long(f"{n_tokens} tokens > {context} maximum, which the context holds")
    return fields.request(served, conversation), n_tokens


@router.post("/v1/messages")
async def create(request: Request) -> Response:
    fields, work = await admitted(request, MessageFields)
    asked, n_tokens = await work.prepare(_counted, fields, work.served)
    return await MessageReply(work, fields, n_tokens).to(asked)


@router.post("/v1/messages/count_tokens")
async def count_tokens(request: Request) -> Response:
    fields = await PromptFields.of(request)
    prompt = await without_queueing(
        request, fields.model, lambda served: fields.conversation().prompt(served)
    )
    return json_response({"input_tokens": len(prompt.ids)})
