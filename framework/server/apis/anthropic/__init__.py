"""Anthropic's Messages API."""

from framework.server.apis.anthropic.errors import error_body
from framework.server.apis.anthropic.routes import router
from framework.server.wire.api import Api

API = Api(
    routers=[router],
    error_body=error_body,
    prefixes=("/v1/messages",),
    header="anthropic-version",
    key_header="x-api-key: KEY",
)
