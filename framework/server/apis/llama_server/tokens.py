"""`/tokenize`, `/detokenize` and `/props`."""

from collections.abc import Iterator
from typing import Annotated, Any

from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.common.admission import ModelFields, without_queueing
from framework.server.apis.llama_server.fields import is_mixed, mixed_ids
from framework.server.served import Served
from framework.server.service import service_of
from framework.server.wire.fields import expecting
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response, large_response

router = Router()


class TokenizeFields(ModelFields):
    content: Annotated[Any, expecting("a text, or a list of texts and token ids", is_mixed)] = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False

    def tokens(self, served: Served) -> Iterator[object]:
        ids = mixed_ids(served, self.content, None if self.add_special else False, self.parse_special)
        if not self.with_pieces:
            return iter(ids)
        tokenizer = served.model.tokenizer
        pieces = {token: _piece(tokenizer.piece(token, special=True)) for token in set(ids)}
        return ({"id": token, "piece": pieces[token]} for token in ids)


def _piece(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


class DetokenizeFields(ModelFields):
    tokens: list[Any] = []

    def text(self, served: Served) -> str:
        return served.model.detokenize(self.tokens, special=True)


@router.post("/tokenize")
async def tokenize(request: Request) -> Response:
    fields = await TokenizeFields.of(request)
    return await large_response({"tokens": await without_queueing(request, fields.model, fields.tokens)})


@router.post("/detokenize")
async def detokenize(request: Request) -> Response:
    fields = await DetokenizeFields.of(request)
    return json_response({"content": await without_queueing(request, fields.model, fields.text)})


@router.get("/props")
async def properties(request: Request) -> Response:
    service = service_of(request)
    card = await service.card(request.query_params.get("model", ""))
    context, template = {"n_ctx": card.context_length}, card.chat_template or ""
    return json_response(
        {"chat_template": template, "model_path": card.name, "total_slots": service.settings.max_queue}
        | {**context, "default_generation_settings": context}
    )
