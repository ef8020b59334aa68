"""Counting tokens, and turning them into text."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from framework import OptionError
from framework.server.apis.common.admission import without_queueing
from framework.server.apis.kobold.reply import error_body
from framework.server.wire.errors import RequestError
from framework.server.wire.fields import Fields
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response, large_response

router = Router()


class TokenFields(Fields):
    prompt: str = ""
    ids: list[Any] = []
    special: bool = True


@router.post("/api/extra/tokencount")
@router.post("/api/extra/tokenize")
async def tokenize(request: Request) -> Response:
    try:
        fields = await TokenFields.of(request)
        text, add_bos = fields.prompt, None if fields.special else False
        ids = await without_queueing(request, "", lambda served: served.model.tokenize(text, add_bos, True))
    except (RequestError, OptionError) as error:
        return _refusal(error, value=-1)
    return await large_response({"value": len(ids), "ids": iter(ids), "prompt": text})


@router.post("/api/extra/detokenize")
async def detokenize(request: Request) -> Response:
    try:
        fields = await TokenFields.of(request)
        text = await without_queueing(
            request, "", lambda served: served.model.detokenize(fields.ids, fields.special)
        )
    except (RequestError, OptionError) as error:
        return _refusal(error, result="", success=False)
    return json_response({"result": text, "success": True})


def _refusal(error: Exception, **answer: Any) -> Response:
    """Clients of these two routes read the answer's fields without a look at the status."""
    if (refused := RequestError.of(error)).status != 400:
        raise refused
    return json_response(answer | error_body(refused), 400)
