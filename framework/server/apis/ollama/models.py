"""What clients ask about the models. None of it loads one, and nothing here downloads or deletes."""

import hashlib
import math
import re

from starlette.requests import Request
from starlette.responses import Response

from framework.server.offers import Card
from framework.server.service import service_of
from framework.server.wire.fields import Fields, is_number, named
from framework.server.wire.rendering import Json, timestamp
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response, large_response

_VERSION = "0.15.0"  # of Ollama, by which clients decide what they may use
_CENTURY = 100 * 365 * 86400
_REASONING = re.compile(r"<\|?think|enable_thinking|reasoning_(content|effort)|\[THINK\]")
_MIDDLE_KEYS = ("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")

router = Router()
open_router = Router()


class Named(Fields):
    model: str = named("model", "name", default="")


def _parameter_size(count: int) -> str:
    size, letter = next(
        ((size, letter) for size, letter in ((1e9, "B"), (1e6, "M")) if count >= size), (1e3, "K")
    )
    return f"{count / size:.1f}{letter}"


def _details(card: Card) -> Json:
    info = card.info
    # Norms are in F32 whatever the rest is, and may well be the most numerous.
    types = {name: count for name, count in info.tensor_types.items() if name.upper() != "F32"} or {"F32": 1}
    return {
        "parent_model": "",
        "format": info.container,
        "family": info.architecture,
        "families": [info.architecture],
        "parameter_size": _parameter_size(info.n_parameters),
        "quantization_level": max(types, key=types.__getitem__).upper(),
    }


def _capabilities(card: Card) -> list[str]:
    if card.info.task != "generate":
        return ["embedding"] if card.info.task == "embed" else []
    found = {
        "completion": True,
        "tools": True,  # a template that knows none has them described to it
        "thinking": _REASONING.search(card.chat_template or ""),
        "insert": any(key in card.info.metadata for key in _MIDDLE_KEYS),
    }
    return [name for name, has in found.items() if has]


def _entry(card: Card) -> Json:
    """The digest only tells one model from another, as hashing the weights would take minutes."""
    digest = hashlib.sha256(ascii((card.name, card.size, card.modified)).encode()).hexdigest()
    return {
        "name": card.name,
        "model": card.name,
        "size": card.size,
        "digest": digest,
        "details": _details(card),
    }


@router.get("/api/tags")
async def tags(request: Request) -> Response:
    models = [
        _entry(card) | {"modified_at": timestamp(card.modified), "capabilities": _capabilities(card)}
        for card in await service_of(request).cards()
    ]
    return json_response({"models": models})


@router.get("/api/ps")
async def running(request: Request) -> Response:
    service, models = service_of(request), []
    for name, served in service.loaded.items():
        card, devices = await service.card(name), served.model.devices.values()
        on_devices = sum(device != "CPU" for device in devices) / max(len(devices), 1)
        state = {
            "expires_at": timestamp(card.expires or service.started + _CENTURY),
            "size_vram": round(card.size * on_devices),
            "context_length": card.context_length,
        }
        models.append(_entry(card) | state)
    return json_response({"models": models})


@router.post("/api/show")
async def show(request: Request) -> Response:
    card = await service_of(request).card((await Named.of(request)).model)
    info = card.info
    stated = {name: value for name, value in info.generation_defaults.items() if is_number(value)}
    keys = {
        key: value
        for key, value in info.metadata.items()
        if not key.startswith("tokenizer.chat_template")
        and (isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)))
    }
    keys |= {"general.architecture": info.architecture, "general.parameter_count": info.n_parameters}
    keys |= {
        f"{info.architecture}.context_length": card.context_length,
        f"{info.architecture}.embedding_length": info.width,
    }
    return await large_response(
        {
            "modified_at": timestamp(card.modified),
            "template": card.chat_template or "{{ .Prompt }}",
            "parameters": "\n".join(
                f"{name} {value}" for name, value in {"num_ctx": card.context_length, **stated}.items()
            ),
            "details": _details(card),
            "model_info": keys,
            "capabilities": _capabilities(card),
        }
    )


@router.post("/api/pull")
async def pull(request: Request) -> Response:
    """Programs call it to make sure of a model before they use it. It succeeds for one that is here."""
    await service_of(request).card((await Named.of(request)).model)
    return json_response({"status": "success"})


@open_router.get("/api/version")
async def version(_: Request) -> Response:
    return json_response({"version": _VERSION})
