"""OpenAI's routes."""

from collections.abc import Sequence

import attrs
from fastapi import APIRouter, Request, Response

from framework import Json as Schema
from framework.server.fields import Fields
from framework.server.generating import Conversation, Gap, GenerationRequest, Options
from framework.server.generation_fields import sampling_options
from framework.server.logprobs import MOST_ALTERNATIVES
from framework.server.offers import Card
from framework.server.reasoning_fields import reasoning_options
from framework.server.rendering import Json
from framework.server.replies import ChatReply, Echo, TextReply
from framework.server.responses import RequestError, json_response
from framework.server.served import Prompt
from framework.server.service import Work, service_of

_MOST_TEXTS = 128  # prompts times `n`
_DESCRIBED = ("name", "architecture", "plugin", "format", "n_parameters", "n_layer", "width", "n_vocab")

router = APIRouter()


def _card(card: Card) -> Json:
    model, info = card.model, card.info
    return {
        "id": card.name,
        "object": "model",
        "created": int(card.modified),
        "owned_by": "framework",
        "aliases": card.aliases,
        "loaded": card.is_loaded,
        "context_length": card.context_length,
        "info": {
            **{name: getattr(info, name) for name in _DESCRIBED},
            "weight_bytes": info.weight_bytes,
            "tensor_types": dict(info.tensor_types),
            "assumptions": [attrs.asdict(each) | {"value": str(each.value)} for each in info.assumptions],
            "generation_defaults": dict(info.generation_defaults),
            "has_chat_template": bool(card.chat_template),
            "threads": model.threads if model else None,
            "kernels": model.kernels if model else None,
        },
    }


@router.get("/v1/models")
async def list_models(request: Request) -> Response:
    return json_response({"object": "list", "data": [*map(_card, await service_of(request).cards())]})


@router.get("/v1/models/{name:path}")
async def retrieve_model(request: Request, name: str) -> Response:
    return json_response(_card(await service_of(request).card(name)))


async def _admitted(request: Request) -> tuple[Fields, Work]:
    fields, service = await Fields.of(request), service_of(request)
    return fields, service.admit(request, await service.find(fields.get("model", str)), fields.size)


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


def _request(
    fields: Fields, inputs: Sequence[Prompt | Conversation | Gap], n: int, own: Options
) -> GenerationRequest:
    options = sampling_options(fields) | own
    if (schema := _schema(fields.inner("response_format"))) is not None:
        options["json_schema"] = schema
    seed = fields.integer("seed", -1, -(2**63), 2**64 - 1)
    return GenerationRequest(inputs, options, n, None if seed == -1 else seed)


def _schema(form: Fields) -> Json | Schema | None:
    kind = form.get("type", str, "text")
    if kind == "json_schema":
        wrapper = form.inner("json_schema")
        if wrapper.given.get("schema") is None:
            raise wrapper.wrong("schema", "a JSON Schema")
        schema = wrapper.get("schema", dict)
        return Schema(schema, strict=True) if wrapper.get("strict", bool) else schema
    if kind not in ("text", "json_object"):
        raise form.wrong("type", "text, json_object or json_schema")
    return None if kind == "text" else form.get("schema", dict) or {"type": "object"}


async def _echo(work: Work, prompt: Prompt, alternatives: int | None) -> Echo:
    """The prompt again, with its own log-probabilities if wanted, by which test suites score a text."""
    model = work.served.model
    ids = await work.prepare(work.served.raw_prompt, prompt)
    text = prompt if isinstance(prompt, str) else await work.prepare(model.detokenize, ids)
    return Echo(
        text, ids[0], [] if alternatives is None else await model.ascore(ids, alternatives=alternatives)
    )


@router.post("/v1/completions")
async def completions(request: Request) -> Response:
    fields, work = await _admitted(request)
    reply = TextReply(work, fields)
    prompts = _prompts(fields, "prompt", _MOST_TEXTS // reply.n)
    if fields.integer("best_of", 1) not in (1, reply.n):
        raise fields.wrong("best_of", "the same as n")
    own = {
        "max_tokens": fields.integer("max_tokens", None if "max_tokens" in fields.given else 16, 0),
        "logprobs": fields.integer("logprobs", None, 0, MOST_ALTERNATIVES),
    }
    suffix = fields.get("suffix", str)
    gaps = [Gap(prompt, suffix) for prompt in prompts if suffix and isinstance(prompt, str)]
    if suffix and len(gaps) < len(prompts):
        raise fields.wrong("prompt", "text when there is a suffix")
    asked = await work.prepare(_request, fields, gaps or prompts, reply.n, own)
    if fields.get("echo", bool):
        reply.echoes = await work.wait(*(_echo(work, prompt, own["logprobs"]) for prompt in prompts))
    await work.start(asked)
    return await reply.response()


@router.post("/v1/chat/completions")
async def chat_completions(request: Request) -> Response:
    fields, work = await _admitted(request)
    reply = ChatReply(work, fields)
    if fields.given.get("functions"):
        raise RequestError(400, "functions is not implemented; send them as tools", param="functions")
    alternatives = fields.integer("top_logprobs", 0, 0, MOST_ALTERNATIVES)
    if alternatives and not fields.get("logprobs", bool):
        raise fields.wrong("logprobs", "true when top_logprobs is given")
    messages, tools = fields.get("messages", list), fields.get("tools", list)
    if not messages:
        raise fields.wrong("messages", 'a list such as [{"role": "user", "content": "Hi"}]')
    defaults = work.served.chat_options
    own = {
        **defaults,
        **await work.prepare(reasoning_options, fields, work.served, defaults),
        "logprobs": alternatives if fields.get("logprobs", bool) else None,
        "tools": tools or None,
        "tool_choice": fields.given.get("tool_choice"),
        "add_generation_prompt": fields.get("add_generation_prompt", bool, True),
        "continue_final_message": fields.flag("continue_final_message"),
        "template_variables": fields.get("chat_template_kwargs", dict),
    }
    if (limit := fields.integer(fields.first("max_completion_tokens", "max_tokens"), None, 0)) is not None:
        own["max_tokens"] = limit
    await work.start(await work.prepare(_request, fields, [Conversation(messages)], reply.n, own))
    return await reply.response()
