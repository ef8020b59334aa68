"""OpenAI's API."""

from framework.server.apis import retrieval
from framework.server.apis.openai import chat, completions, models
from framework.server.apis.openai.errors import error_body
from framework.server.wire.api import Api

API = Api(
    routers=[models.router, completions.router, chat.router, retrieval.router],
    error_body=error_body,
    prefixes=("/v1/",),
)
