"""OpenAI's routes."""

import asyncio
import base64
from collections.abc import Iterator
from typing import Any

import attrs
from fastapi import APIRouter, Request, Response

from framework.chat import stream_infill
from framework.generation.overflow import require_fit
from framework.generation.runner import Prompt
from framework.generation.scoring import Likelihood
from framework.server.fields import Fields
from framework.server.generation_fields import Options, sampling_options
from framework.server.logprobs import MOST_ALTERNATIVES
from framework.server.replies import ChatReply, Echo, TextReply
from framework.server.responses import Json, RequestError, json_response, to_json, too_long
from framework.server.service import AnyStream, Served, Service, Work, service_of

_MOST_TEXTS = 128  # prompts times `n`
_MOST_INPUTS = 2048
_DESCRIBED = ("name", "architecture", "plugin", "format", "n_parameters", "n_layer", "width", "n_vocab")

router = APIRouter()


def _card(service: Service, served: Served) -> Json:
    model, info = served.model, served.model.info
    return {
        "id": served.name,
        "object": "model",
        "created": int(service.started),
        "owned_by": "framework",
        "context_length": model.context_length,
        "info": {
            **{name: getattr(info, name) for name in _DESCRIBED},
            "weight_bytes": info.weight_bytes,
            "tensor_types": dict(info.tensor_types),
            "assumptions": [attrs.asdict(each) | {"value": str(each.value)} for each in info.assumptions],
            "has_chat_template": bool(service.settings.template or served.chat_template),
            "threads": model.threads,
            "kernels": model.kernels,
        },
    }


@router.get("/v1/models")
async def list_models(request: Request) -> Response:
    service = service_of(request)
    return json_response(
        {"object": "list", "data": [_card(service, each) for each in service.models.values()]}
    )


@router.get("/v1/models/{name:path}")
async def retrieve_model(request: Request, name: str) -> Response:
    service = service_of(request)
    return json_response(_card(service, service.find(name)))


async def _admitted(request: Request) -> tuple[Fields, Work]:
    fields, service = await Fields.of(request), service_of(request)
    return fields, service.admit(request, service.find(fields.get("model", str)))


def _prompts(fields: Fields, name: str, most: int) -> list[Prompt]:
    given = fields.given.get(name)
    is_one = isinstance(given, str) or (isinstance(given, list) and given and isinstance(given[0], int))
    listed = [given] if is_one else given
    if not (
        isinstance(listed, list)
        and 0 < len(listed) <= most
        and all(isinstance(p, str | list) for p in listed)
    ):
        raise fields.wrong(name, f"a text, a list of token ids, or a list of 1 to {most} of those")
    return listed


def _choices(fields: Fields, served: Served, n: int, own: Options) -> Iterator[Options]:
    """The options for each of a prompt's `n` texts."""
    options = sampling_options(fields, served.model.runner) | own
    if (schema := _schema(fields.inner("response_format"))) is not None:
        options["json_schema"] = schema
    seed = fields.integer("seed", -1, -(2**63), 2**64 - 1)
    for index in range(n):
        yield options | {"seed": None if seed == -1 else (seed + index) % 2**64}


def _schema(form: Fields) -> Json | None:
    kind = form.get("type", str, "text")
    if kind == "json_schema":
        wrapper = form.inner("json_schema")
        if wrapper.given.get("schema") is None:
            raise wrapper.wrong("schema", "a JSON Schema")
        return wrapper.get("schema", dict)
    if kind not in ("text", "json_object"):
        raise form.wrong("type", "text, json_object or json_schema")
    return None if kind == "text" else form.get("schema", dict) or {"type": "object"}


async def _echoes(served: Served, prompts: list[Prompt], alternatives: int | None) -> list[Echo]:
    """The prompts again, with their own log-probabilities if wanted, by which test suites score a text."""
    model, runner = served.model, served.model.runner

    def prepare(prompt: Prompt) -> tuple[Echo, Likelihood]:
        ids = served.raw_prompt(prompt)
        require_fit(len(ids), model.context_length)
        job = Likelihood(runner, ids, 1, alternatives or 0)
        return Echo(prompt if isinstance(prompt, str) else model.detokenize(ids), ids[0], job.scores), job

    pairs = await asyncio.to_thread(lambda: [prepare(prompt) for prompt in prompts])
    if alternatives is not None:
        await runner.background.run(job for _, job in pairs if job.tokens)
    return [echo for echo, _ in pairs]


@router.post("/v1/completions")
async def completions(request: Request) -> Response:
    fields, work = await _admitted(request)
    served, model, reply = work.served, work.served.model, TextReply(work, fields)
    prompts = _prompts(fields, "prompt", _MOST_TEXTS // reply.n)
    if fields.integer("best_of", 1) not in (1, reply.n):
        raise fields.wrong("best_of", "the same as n")
    own = {
        "max_tokens": fields.integer("max_tokens", None if "max_tokens" in fields.given else 16, 0),
        "logprobs": fields.integer("logprobs", None, 0, MOST_ALTERNATIVES),
    }
    suffix = fields.get("suffix", str)
    if fields.get("echo", bool):
        reply.echoes = await work.wait(_echoes(served, prompts, own["logprobs"]))

    def streams() -> Iterator[AnyStream]:
        choices = list(_choices(fields, served, reply.n, own))
        for prompt in prompts:
            if not suffix:
                ids = served.raw_prompt(prompt)
                yield from (model.stream(ids, **options) for options in choices)
            elif isinstance(prompt, str):
                served.require_short(len(prompt) + len(suffix))
                yield from (stream_infill(model, prompt, suffix, **options) for options in choices)
            else:
                raise fields.wrong("prompt", "text when there is a suffix")

    await work.open(streams())
    return await reply.response()


def _length(content: Any) -> int:
    """Of the text in messages or their parts, however malformed they are."""
    if isinstance(content, list):
        return sum(
            1 + _length(each.get("content") or each.get("text")) for each in content if type(each) is dict
        )
    return len(content) if isinstance(content, str) else 0


@router.post("/v1/chat/completions")
async def chat_completions(request: Request) -> Response:
    fields, work = await _admitted(request)
    served, reply = work.served, ChatReply(work, fields)
    if fields.given.get("functions"):
        raise RequestError(400, "functions is not implemented; send them as tools", param="functions")
    alternatives = fields.integer("top_logprobs", 0, 0, MOST_ALTERNATIVES)
    if alternatives and not fields.get("logprobs", bool):
        raise fields.wrong("logprobs", "true when top_logprobs is given")
    messages, tools = fields.get("messages", list), fields.get("tools", list)
    if not messages:
        raise fields.wrong("messages", 'a list such as [{"role": "user", "content": "Hi"}]')
    if len(messages) > (context := served.model.context_length):
        raise too_long(f"there are {len(messages)} messages, but the context holds {context} tokens")
    own = {
        "max_tokens": fields.integer(fields.first("max_completion_tokens", "max_tokens"), None, 0),
        "logprobs": alternatives if fields.get("logprobs", bool) else None,
        "tools": tools or None,
        "tool_choice": fields.given.get("tool_choice"),
        "template": service_of(request).settings.template,
        "template_variables": fields.get("chat_template_kwargs", dict),
    }

    def streams() -> Iterator[AnyStream]:
        served.require_short(_length(messages) + len(to_json(tools)))
        for options in _choices(fields, served, reply.n, own):
            yield served.model.stream_chat(messages, **options)

    await work.open(streams())
    return await reply.response()


@router.post("/v1/embeddings")
@router.post("/api/extra/embeddings")
async def embeddings(request: Request) -> Response:
    fields, work = await _admitted(request)
    served, model = work.served, work.served.model
    inputs = _prompts(fields, "input", _MOST_INPUTS)
    form = fields.get("encoding_format", str, "float")
    if form not in ("float", "base64"):
        raise fields.wrong("encoding_format", "float or base64")
    if fields.integer("dimensions", model.info.width) != model.info.width:
        raise fields.wrong("dimensions", f"{model.info.width}, the width of this model")
    served.require_short(max(map(len, inputs)))
    prompts = await asyncio.to_thread(list, map(model.runner.prompt_ids, inputs))
    vectors = await work.wait(model.aembed(prompts, pooling=fields.get("pooling", str, "mean")))

    def render() -> Response:
        rows = (row.tolist() if form == "float" else base64.b64encode(row.data).decode() for row in vectors)
        data = [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, prompts)))
        return json_response({"object": "list", "data": data, "model": served.name, "usage": usage})

    return await asyncio.to_thread(render)
