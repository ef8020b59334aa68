"""Ollama's API."""

from framework.server.apis.ollama import embedding, generating, models
from framework.server.apis.ollama.reply import error_body
from framework.server.wire.api import Api

API = Api(
    routers=[generating.router, embedding.router, models.router],
    open_routers=[models.open_router],
    error_body=error_body,
    prefixes=("/api/",),
)
