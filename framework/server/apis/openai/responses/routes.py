"""Creating, reading and deleting responses, and counting a request's tokens."""

from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.common.admission import admitted, without_queueing
from framework.server.apis.openai.responses.fields import ResponseFields
from framework.server.apis.openai.responses.reply import ResponseReply
from framework.server.apis.openai.responses.store import Store
from framework.server.served import Served
from framework.server.wire.rendering import Json, to_json
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response

router = Router()


def _store(request: Request) -> Store:
    store: Store = request.app.state.responses
    return store


@router.post("/v1/responses")
async def create(request: Request) -> Response:
    fields, work = await admitted(request, ResponseFields)
    messages = await work.prepare(fields.messages, store := _store(request))

    def keep(response: Json) -> None:
        if fields.store:
            store.add(response, to_json(messages))

    asked = await work.prepare(fields.request, work.served, messages)
    return await (await work.prepare(ResponseReply, work, fields, keep)).to(asked)


@router.post("/v1/responses/input_tokens")
async def count_tokens(request: Request) -> Response:
    fields = await ResponseFields.of(request)

    def count(served: Served) -> int:
        return len(fields.conversation_of(served, fields.messages(_store(request))).prompt(served).ids)

    n_tokens = await without_queueing(request, fields.model, count)
    return json_response({"object": "response.input_tokens", "input_tokens": n_tokens})


@router.get("/v1/responses/{id}")
async def retrieve(request: Request) -> Response:
    return Response(_store(request).get(request.path_params["id"]).response, media_type="application/json")


@router.route("/v1/responses/{id}", "DELETE")
async def delete(request: Request) -> Response:
    _store(request).remove(response_id := request.path_params["id"])
    return json_response({"id": response_id, "object": "response", "deleted": True})
