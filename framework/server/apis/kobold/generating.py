"""Generating, and asking after a text or stopping it."""

from starlette.requests import Request
from starlette.responses import Response

from framework import Completion
from framework.server.apis.kobold.fields import GenerateFields, Keyed
from framework.server.apis.kobold.reply import Finished, GenerateReply, logprobs_of
from framework.server.service import Work, service_of
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response, large_response

router = Router()


def _sender(request: Request) -> tuple[str | None, str | None]:
    """As much as tells one client from another."""
    return request.client.host if request.client else None, request.headers.get("x-forwarded-for")


async def _generate(request: Request, streams: bool) -> Response:
    fields, service = await GenerateFields.of(request), service_of(request)
    work = service.admit(request, await service.find(), len(await request.body()), fields.genkey)
    if not fields.genkey:
        # Two clients without keys cannot be told apart, even after one of them has had its answer.
        keyless = [each for each in service.queue if each.key == ""]
        for each in keyless:
            each.poller = _sender(request) if len(keyless) == 1 else None
    reply = GenerateReply(work, streams, fields, request.app.state.finished)
    return await reply.to(await work.prepare(fields.request, work.served))


@router.post("/api/v1/generate")
async def generate(request: Request) -> Response:
    return await _generate(request, streams=False)


@router.post("/api/extra/generate/stream")
async def stream(request: Request) -> Response:
    response = await _generate(request, streams=True)
    response.headers["connection"] = "close"  # some clients read until it does
    return response


async def _asked_for(request: Request) -> tuple[Work | None, Completion | None]:
    """The generation with the request's key, under way or finished.

    Without a key, it must be under way, alone and from the same address, or it may be another's text.
    """
    key = (await Keyed.of(request)).genkey or request.query_params.get("genkey", "")
    finished: Finished = request.app.state.finished
    queue = service_of(request).queue
    if not key:
        return queue[0] if len(queue) == 1 and queue[0].poller == _sender(request) else None, None
    matches = [work for work in queue if work.key == key]
    return (matches[-1], None) if matches else (None, finished.get(key))


@router.route("/api/extra/generate/check", "GET", "POST")
async def check(request: Request) -> Response:
    work, done = await _asked_for(request)
    text = work.streams[0].text if work and work.streams else done.text if done else ""
    return json_response({"results": [{"text": text}]})


@router.route("/api/extra/last_logprobs", "GET", "POST")
async def last_logprobs(request: Request) -> Response:
    _, done = await _asked_for(request)
    return await large_response({"logprobs": logprobs_of(await service_of(request).find(), done)})


@router.post("/api/extra/abort")
async def abort(request: Request) -> Response:
    key, queue = (await Keyed.of(request)).genkey, service_of(request).queue
    # Without a key, only a lone request can be meant. It may have come by OpenAI's routes.
    matches = [work for work in queue if (work.key == key if key else len(queue) == 1)]
    for work in matches:
        work.cancel()
    return json_response(dict.fromkeys(("success", "done"), "true" if matches else "false"))
