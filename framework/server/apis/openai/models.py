"""The list of models."""

import attrs
from starlette.requests import Request
from starlette.responses import Response

from framework.server.offers import Card
from framework.server.service import service_of
from framework.server.wire.rendering import Json, timestamp
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response

_DESCRIBED = ("name", "architecture", "plugin", "format", "n_parameters", "n_layer", "width", "n_vocab")

router = Router()


def _card(card: Card) -> Json:
    model, info = card.model, card.info
    return {
        "id": card.name,
        "object": "model",
        "created": int(card.modified),
        "owned_by": "framework",
        # Anthropic's clients read the same routes.
        "type": "model",
        "display_name": card.name,
        "created_at": timestamp(card.modified),
        "max_input_tokens": card.context_length,
        "aliases": card.aliases,
        "loaded": card.is_loaded,
        "context_length": card.context_length,
        "info": {
            **{name: getattr(info, name) for name in _DESCRIBED},
            "task": info.task,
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
    cards = [*map(_card, await service_of(request).cards())]
    return json_response({"object": "list", "data": cards, "has_more": False})


@router.get("/v1/models/{name:path}")
async def retrieve_model(request: Request) -> Response:
    return json_response(_card(await service_of(request).card(request.path_params["name"])))
