"""OpenAI's API."""

from framework.server.apis.openai import chat, completions, embeddings, models, reranking
from framework.server.apis.openai.errors import error_body
from framework.server.apis.openai.responses import routes as responses
from framework.server.apis.openai.responses.store import Store
from framework.server.wire.api import Api

__all__ = ["API", "Store"]

API = Api(
    routers=[
        models.router,
        completions.router,
        chat.router,
        responses.router,
        embeddings.router,
        reranking.router,
    ],
    error_body=error_body,
    prefixes=("/v1/",),
)
