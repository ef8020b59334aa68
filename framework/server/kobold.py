"""KoboldAI's routes, with the extensions that its clients know from koboldcpp. They use the first model."""

import collections
import time

import attrs
from fastapi import APIRouter, Request, Response

from framework import Chunk, Completion, OptionError, smart_cut
from framework.server.fields import Fields
from framework.server.generating import GenerationRequest
from framework.server.generation_fields import sampling_options
from framework.server.guard import has_key
from framework.server.lanes import in_lane
from framework.server.logprobs import TextLogprobs, chat_logprobs
from framework.server.rendering import Json, to_json
from framework.server.responses import Emit, EventStream, RequestError, json_response, large_response
from framework.server.served import Served
from framework.server.service import Work, finish_reason, service_of

_DEFAULTS = {"temperature": 0.75, "top_k": 100, "top_p": 0.92, "repetition_window": 320}
_DEFAULTS |= {"xtc_threshold": 0.2, "dry_window": 320}
_MAX_LENGTH = 1024
_ALTERNATIVES = 5
_MOST_REMEMBERED = 32
_LONGEST_KEY = 256
_LEAST_PROMPT = 16  # tokens that a long memory leaves to the end of the prompt

router = APIRouter()
open_router = APIRouter()  # clients ask these before they have sent a key


class Finished(collections.OrderedDict[str, Completion]):
    """The latest generations, by their `genkey`."""

    def remember(self, key: str, done: Completion) -> None:
        self[key] = done
        self.move_to_end(key)
        if len(self) > _MOST_REMEMBERED:
            self.popitem(last=False)


def _key(fields: Fields) -> str:
    if len(key := fields.get("genkey", str)) > _LONGEST_KEY:
        raise fields.wrong("genkey", f"at most {_LONGEST_KEY} characters")
    return key


def _sender(request: Request) -> tuple[str | None, str | None]:
    """As much as tells one client from another."""
    return request.client.host if request.client else None, request.headers.get("x-forwarded-for")


def _fitted(served: Served, fields: Fields, budget: int, room: int) -> tuple[list[int], int]:
    """Memory and prompt, cut to `room` tokens if over `budget`, and how many of the first always stay."""
    # What cannot fit is dropped anyway, so it is dropped before it costs any time.
    model, memory = served.model, fields.get("memory", str)[: served.longest_text]
    ids = model.prompt_ids(memory + fields.get("prompt", str)[-served.longest_text :], special=True)
    keep = len(model.prompt_ids(memory, special=True)) if memory else int(ids[0] == model.tokenizer.bos_id)
    if len(ids) <= budget:  # the context makes room for the reply if it comes to that
        room = max(room, budget - budget // 5)
    keep = min(keep, max(room - _LEAST_PROMPT, room // 2))
    return ids if len(ids) <= budget else smart_cut(ids, room, keep), keep


def _request(served: Served, fields: Fields) -> GenerationRequest:
    stated = served.model.info.generation_defaults
    options = {name: _DEFAULTS[name] for name in _DEFAULTS if name not in stated} | sampling_options(fields)
    if options.get("temperature", 0) < 0:
        options["temperature"] = 0
    context = served.model.context_length
    budget = min(max(fields.integer("max_context_length", context, 1), 8), context)
    length = fields.integer("max_length", None, 0)
    max_tokens = min(_MAX_LENGTH if length is None else length, budget - max(budget // 5, 1))
    prompt, keep = _fitted(served, fields, budget, budget - (budget // 5 if length is None else max_tokens))
    options |= {"max_tokens": max_tokens, "overflow": "smart", "keep": keep, "context_length": budget}
    options["logprobs"] = _ALTERNATIVES if fields.get("logprobs", bool) else None
    seed = fields.integer(fields.first("sampler_seed", "seed"), -1, -(2**63), 2**64 - 1)
    return GenerationRequest([prompt], options, seed=seed if seed > 0 else None)


class Generating:
    def __init__(self, request: Request, fields: Fields, served: Served) -> None:
        service = service_of(request)
        self._key = _key(fields)
        self._trims = fields.get("trim_stop", bool, True)
        self._finished: Finished = request.app.state.finished
        self.work = service.admit(request, served, fields.size, self._key)
        if not self._key:
            # Two clients without keys cannot be told apart, even after one of them has had its answer.
            keyless = [work for work in service.queue if work.key == ""]
            for work in keyless:
                work.poller = _sender(request) if len(keyless) == 1 else None

    @staticmethod
    async def start(request: Request) -> "Generating":
        fields = await Fields.of(request)
        work = (generating := Generating(request, fields, await service_of(request).find())).work
        await work.start(await work.prepare(_request, work.served, fields))
        return generating

    async def finish(self, emit: Emit | None = None) -> Completion:
        async def on_chunk(_: int, chunk: Chunk) -> None:
            if emit and chunk.text:
                await emit(_event(chunk.text))

        [done] = await self.work.finish(on_chunk if emit else None)
        if done.stop_string and not self._trims:
            await on_chunk(0, Chunk(done.stop_string, []))
            done = attrs.evolve(done, text=done.text + done.stop_string)
        if self._key:
            self._finished.remember(self._key, done)
        return done


def _event(text: str, reason: str | None = None, more: str = "") -> str:
    ending = to_json(reason) if reason else "null"
    return f'event: message\ndata: {{"token": {to_json(text)}, "finish_reason": {ending}{more}}}\n\n'


def _logprobs(served: Served, done: Completion | None) -> Json | None:
    if done is None or (scores := done.logprobs) is None:
        return None
    return chat_logprobs(served.tokenizer, scores) | TextLogprobs(served.tokenizer)(scores)


@router.post("/api/v1/generate")
async def generate(request: Request) -> Response:
    generating = await Generating.start(request)
    done = await generating.finish()
    result: Json = {
        "text": done.text,
        "finish_reason": finish_reason(done.finish_reason),
        "prompt_tokens": done.prompt_tokens,
        "completion_tokens": len(done.tokens),
        "logprobs": _logprobs(generating.work.served, done),
        "tool_calls": [],
    }
    return await large_response({"results": [result]})


@router.post("/api/extra/generate/stream")
async def stream(request: Request) -> Response:
    generating = await Generating.start(request)

    async def produce(emit: Emit) -> None:
        done = await generating.finish(emit)
        await emit(_event("", finish_reason(done.finish_reason)))

    response = EventStream(produce, lambda body: _event("", "error", f', "error": {to_json(body["detail"])}'))
    response.headers["connection"] = "close"  # some clients read until it does
    return response


async def _asked_for(request: Request) -> tuple[Work | None, Completion | None]:
    """The generation with the request's key, under way or finished.

    Without a key, it must be under way, alone and from the same address, or it may be another's text.
    """
    key = _key(await Fields.of(request)) or request.query_params.get("genkey", "")
    finished: Finished = request.app.state.finished
    queue = service_of(request).queue
    if not key:
        return queue[0] if len(queue) == 1 and queue[0].poller == _sender(request) else None, None
    matches = [work for work in queue if work.key == key]
    return (matches[-1], None) if matches else (None, finished.get(key))


@router.api_route("/api/extra/generate/check", methods=["GET", "POST"])
async def check(request: Request) -> Response:
    work, done = await _asked_for(request)
    text = work.streams[0].text if work and work.streams else done.text if done else ""
    return json_response({"results": [{"text": text}]})


@router.api_route("/api/extra/last_logprobs", methods=["GET", "POST"])
async def last_logprobs(request: Request) -> Response:
    _, done = await _asked_for(request)
    return await large_response({"logprobs": _logprobs(await service_of(request).find(), done)})


@router.post("/api/extra/abort")
async def abort(request: Request) -> Response:
    key, queue = _key(await Fields.of(request)), service_of(request).queue
    # Without a key, only a lone request can be meant. It may have come by OpenAI's routes.
    matches = [work for work in queue if (work.key == key if key else len(queue) == 1)]
    for work in matches:
        work.cancel()
    return json_response(dict.fromkeys(("success", "done"), "true" if matches else "false"))


@router.post("/api/extra/tokencount")
@router.post("/api/extra/tokenize")
async def tokenize(request: Request) -> Response:
    served = await service_of(request).find()
    with served.health.noticing():
        try:
            fields = await Fields.of(request)
            text, add_bos = fields.get("prompt", str), None if fields.get("special", bool, True) else False
            ids = await in_lane("prepare", fields.size, served.model.tokenize, text, add_bos, True)
        except (RequestError, OptionError) as error:
            return json_response({"value": -1, **RequestError.of(error).body(request.scope["path"])}, 400)
    return await large_response({"value": len(ids), "ids": iter(ids), "prompt": text})


@router.post("/api/extra/detokenize")
async def detokenize(request: Request) -> Response:
    served = await service_of(request).find()
    with served.health.noticing():
        try:
            fields = await Fields.of(request)
            ids, special = fields.get("ids", list), fields.get("special", bool, True)
            text = await in_lane("prepare", fields.size, served.model.detokenize, ids, special)
        except (RequestError, OptionError) as error:
            failure = RequestError.of(error).body(request.scope["path"])
            return json_response({"result": "", "success": False, **failure}, 400)
    return json_response({"result": text, "success": True})


@router.get("/props")
async def properties(request: Request) -> Response:
    service = service_of(request)
    card = await service.card()
    context, template = {"n_ctx": card.context_length}, card.chat_template or ""
    return json_response(
        {"chat_template": template, "model_path": card.name, "total_slots": service.settings.max_queue}
        | {**context, "default_generation_settings": context}
    )


@open_router.get("/api/v1/model")
async def model_name(request: Request) -> Response:
    service = service_of(request)
    is_known = has_key(request.headers, service.settings)
    return json_response({"result": (await service.card()).name if is_known else "protected-model"})


@open_router.get("/api/v1/info/version")
async def api_version() -> Response:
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
async def soft_prompt() -> Response:
    return json_response({"value": ""})


@open_router.get("/api/v1/config/soft_prompts_list")
async def soft_prompts() -> Response:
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
