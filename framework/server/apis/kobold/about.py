"""What clients ask about the server, before they have sent a key."""

import time

from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.common.replies import finish_reason
from framework.server.apis.kobold.fields import MAX_LENGTH
from framework.server.guard import has_key
from framework.server.service import service_of
from framework.server.wire.rendering import Json
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response

open_router = Router()


@open_router.get("/api/v1/model")
async def model_name(request: Request) -> Response:
    service = service_of(request)
    is_known = has_key(request.headers, service.settings)
    return json_response({"result": (await service.card()).name if is_known else "protected-model"})


@open_router.get("/api/v1/info/version")
async def api_version(_: Request) -> Response:
    return json_response({"result": "1.2.5"})


@open_router.get("/api/extra/version")
async def extensions_version(request: Request) -> Response:
    """Names the dialect: some clients stream and abort only when they find this name and a recent number."""
    flags = dict.fromkeys(("vision", "txt2img", "transcribe", "tts"), False)
    flags |= {"llm": True, "embeddings": True, "protected": service_of(request).settings.api_key is not None}
    return json_response({"result": "KoboldCpp", "version": "1.115", "server": "framework", **flags})


@open_router.get("/api/v1/config/max_context_length")
@open_router.get("/api/extra/true_max_context_length")
async def max_context_length(request: Request) -> Response:
    return json_response({"value": (await service_of(request).card()).context_length})


@open_router.get("/api/v1/config/max_length")
async def max_length(request: Request) -> Response:
    context = (await service_of(request).card()).context_length
    return json_response({"value": min(MAX_LENGTH, context - context // 5)})


@open_router.get("/api/v1/config/soft_prompt")
async def soft_prompt(_: Request) -> Response:
    return json_response({"value": ""})


@open_router.get("/api/v1/config/soft_prompts_list")
async def soft_prompts(_: Request) -> Response:
    return json_response({"values": []})


@open_router.get("/api/extra/perf")
async def performance(request: Request) -> Response:
    service, now = service_of(request), time.time()
    last: Json = dict.fromkeys(("last_process", "last_eval", "last_token_count", "last_input_count"), 0)
    last |= {"last_seed": -1, "stop_reason": -1}
    if done := service.latest:
        timings = done.timings
        last = {
            "last_process": 1000 * timings.prompt_seconds / max(timings.prompt_tokens, 1),
            "last_eval": 1000 * timings.generation_seconds / max(timings.generated_tokens, 1),
            "last_token_count": len(done.tokens),
            "last_input_count": done.prompt_tokens,
            "last_seed": done.seed,
            "stop_reason": 2 if done.stop_string else int(finish_reason(done.finish_reason) != "length"),
        }
    state = {
        "total_gens": service.n_generations,
        "queue": sum(each.model.activity.waiting for each in service.loaded.values()),
        "idle": int(not service.queue),
        "uptime": now - service.started,
        "idletime": 0 if service.queue else now - service.last_busy,
    }
    return json_response(last | state)
