"""Creating, reading and deleting responses, listing their input, and counting a request's tokens."""

from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.common.admission import admitted, without_queueing
from framework.server.apis.openai.responses.fields import ResponseFields
from framework.server.apis.openai.responses.paging import Paging
from framework.server.apis.openai.responses.reply import ResponseReply
from framework.server.apis.openai.responses.store import Store
from framework.server.generation.request import GenerationRequest
from framework.server.served import Served
from framework.server.wire.fields import wrong
from framework.server.wire.lanes import in_lane
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response, large_response

router = Router()


def _store(request: Request) -> Store:
    store: Store = request.app.state.responses
    return store


@router.post("/v1/responses")
async def create(request: Request) -> Response:
    fields, work = await admitted(request, ResponseFields)

    def prepare() -> tuple[ResponseReply, GenerationRequest]:
        items = fields.items(store := _store(request))
        conversation = fields.conversation_of(work.served, store, items)
        reply = ResponseReply(work, fields, store, fields.history(conversation), items)
        return reply, fields.request(work.served, conversation)

    reply, asked = await work.prepare(prepare)
    return await reply.to(asked)


@router.post("/v1/responses/input_tokens")
async def count_tokens(request: Request) -> Response:
    fields = await ResponseFields.of(request)

    def count(served: Served) -> int:
        items = fields.items(store := _store(request))
        return len(fields.conversation_of(served, store, items).prompt(served).ids)

    n_tokens = await without_queueing(request, fields.model, count)
    return json_response({"object": "response.input_tokens", "input_tokens": n_tokens})


@router.get("/v1/responses/{id}")
async def retrieve(request: Request) -> Response:
    if request.query_params.get("stream", "false") != "false":
        raise wrong("stream", "false, as a response's events are not kept")
    return Response(_store(request).get(request.path_params["id"]).response, media_type="application/json")


@router.get("/v1/responses/{id}/input_items")
async def input_items(request: Request) -> Response:
    paging, store = Paging.checked(dict(request.query_params)), _store(request)
    chain = store.chain(request.path_params["id"])
    return await large_response(await in_lane("prepare", sum(map(len, chain)), paging.page, chain))


@router.route("/v1/responses/{id}", "DELETE")
async def delete(request: Request) -> Response:
    _store(request).remove(response_id := request.path_params["id"])
    return json_response({"id": response_id, "object": "response", "deleted": True})
