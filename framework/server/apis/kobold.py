"""KoboldAI's routes, with the extensions that its clients know from koboldcpp. They use the first model."""

import collections
import time
from collections.abc import Sequence
from typing import Annotated, Any

import attrs
import pydantic
from starlette.requests import Request
from starlette.responses import Response

from framework import Chunk, Completion, OptionError, smart_cut
from framework.server.apis.common.admission import without_queueing
from framework.server.apis.common.logprobs import TextLogprobs, chat_logprobs
from framework.server.apis.common.replies import Reply, finish_reason
from framework.server.apis.common.sampling import Sampling, Seed
from framework.server.generation.request import GenerationRequest
from framework.server.guard import has_key
from framework.server.served import Served
from framework.server.service import Work, service_of
from framework.server.wire.api import Api
from framework.server.wire.errors import RequestError
from framework.server.wire.fields import Fields, integer, named
from framework.server.wire.rendering import Json, to_json
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response, large_response

_DEFAULTS = {"temperature": 0.75, "top_k": 100, "top_p": 0.92, "repetition_window": 320}
_DEFAULTS |= {"xtc_threshold": 0.2, "dry_window": 320}
_MAX_LENGTH = 1024
_ALTERNATIVES = 5
_MOST_REMEMBERED = 32
_LEAST_PROMPT = 16  # tokens that a long memory leaves to the end of the prompt
_ERROR_TYPES = {401: "unauthorized", 404: "not_found", 500: "server_error", 503: "service_unavailable"}

router = Router()
open_router = Router()


def error_body(error: RequestError) -> Json:
    detail = {"msg": str(error), "type": _ERROR_TYPES.get(error.status, "bad_input")}
    return {"detail": detail | ({"error": "Unauthorized"} if error.status == 401 else {})}


API = Api(
    routers=[router], open_routers=[open_router], error_body=error_body, prefixes=("/api/v1/", "/api/extra/")
)


class Finished(collections.OrderedDict[str, Completion]):
    """The latest generations, by their `genkey`."""

    def remember(self, key: str, done: Completion) -> None:
        self[key] = done
        self.move_to_end(key)
        if len(self) > _MOST_REMEMBERED:
            self.popitem(last=False)


class Keyed(Fields):
    genkey: Annotated[str, pydantic.Field(max_length=256)] = ""


class GenerateFields(Sampling, Keyed):
    memory: str = ""
    prompt: str = ""
    max_length: Annotated[int, integer(-1)] = -1
    max_context_length: Annotated[int, integer(1)] | None = None
    seed: Seed = named("sampler_seed", "seed", default=-1)
    trim_stop: bool = True
    logprobs: bool = False

    def request(self, served: Served) -> GenerationRequest:
        stated = served.model.info.generation_defaults
        options = {
            name: _DEFAULTS[name] for name in _DEFAULTS if name not in stated
        } | self.generation_options(served)
        if options.get("temperature", 0) < 0:
            options["temperature"] = 0
        context, has_length = served.model.context_length, self.max_length >= 0
        budget = min(max(self.max_context_length or context, 8), context)
        max_tokens = min(self.max_length if has_length else _MAX_LENGTH, budget - max(budget // 5, 1))
        prompt, keep = self._fitted(served, budget, budget - (max_tokens if has_length else budget // 5))
        options |= {"max_tokens": max_tokens, "overflow": "smart", "keep": keep, "context_length": budget}
        options |= {
            "logprobs": _ALTERNATIVES if self.logprobs else None,
            "seed": self.seed if self.seed > 0 else None,
        }
        return GenerationRequest([prompt], options)

    def _fitted(self, served: Served, budget: int, room: int) -> tuple[list[int], int]:
        """Memory and prompt, cut to `room` tokens if over `budget`, and how many of the first always stay."""
        # What cannot fit is dropped anyway, so it is dropped before it costs any time.
        model, memory = served.model, self.memory[: served.longest_text]
        ids = model.prompt_ids(memory + self.prompt[-served.longest_text :], special=True)
        keep = (
            len(model.prompt_ids(memory, special=True)) if memory else int(ids[0] == model.tokenizer.bos_id)
        )
        if len(ids) <= budget:  # the context makes room for the reply if it comes to that
            room = max(room, budget - budget // 5)
        keep = min(keep, max(room - _LEAST_PROMPT, room // 2))
        return ids if len(ids) <= budget else smart_cut(ids, room, keep), keep


class GenerateReply(Reply):
    def __init__(self, work: Work, streams: bool, fields: GenerateFields, finished: Finished) -> None:
        super().__init__(work, streams)
        self._trims = fields.trim_stop
        self._finished = finished

    def whole(self, results: Sequence[Completion]) -> Json:
        done = self._remembered(*results)
        result: Json = {
            "text": done.text,
            "finish_reason": finish_reason(done.finish_reason),
            "prompt_tokens": done.prompt_tokens,
            "completion_tokens": len(done.tokens),
            "logprobs": _logprobs(self.work.served, done),
            "tool_calls": [],
        }
        return {"results": [result]}

    def frames(self, index: int, chunk: Chunk) -> str:
        return chunk.text and _event(chunk.text)

    def closing(self, results: Sequence[Completion]) -> str:
        done = self._remembered(*results)
        stop = done.text[len(results[0].text) :]
        return (stop and _event(stop)) + _event("", finish_reason(done.finish_reason))

    def failure(self, error: RequestError) -> str:
        return _event("", "error", f', "error": {to_json(error_body(error)["detail"])}')

    def _remembered(self, done: Completion) -> Completion:
        if done.stop_string and not self._trims:
            done = attrs.evolve(done, text=done.text + done.stop_string)
        if self.work.key:
            self._finished.remember(self.work.key, done)
        return done


def _event(text: str, reason: str | None = None, more: str = "") -> str:
    ending = to_json(reason) if reason else "null"
    return f'event: message\ndata: {{"token": {to_json(text)}, "finish_reason": {ending}{more}}}\n\n'


def _logprobs(served: Served, done: Completion | None) -> Json | None:
    if done is None or (scores := done.logprobs) is None:
        return None
    return chat_logprobs(served.tokenizer, scores) | TextLogprobs(served.tokenizer)(scores)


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
    return await large_response({"logprobs": _logprobs(await service_of(request).find(), done)})


@router.post("/api/extra/abort")
async def abort(request: Request) -> Response:
    key, queue = (await Keyed.of(request)).genkey, service_of(request).queue
    # Without a key, only a lone request can be meant. It may have come by OpenAI's routes.
    matches = [work for work in queue if (work.key == key if key else len(queue) == 1)]
    for work in matches:
        work.cancel()
    return json_response(dict.fromkeys(("success", "done"), "true" if matches else "false"))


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
    return json_response({"value": min(_MAX_LENGTH, context - context // 5)})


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
