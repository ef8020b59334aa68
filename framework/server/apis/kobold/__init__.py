"""KoboldAI's routes, with the extensions that its clients know from koboldcpp. They use the first model."""

from framework.server.apis.kobold import about, generating, tokens
from framework.server.apis.kobold.reply import Finished, error_body
from framework.server.wire.api import Api

__all__ = ["API", "Finished"]

API = Api(
    routers=[generating.router, tokens.router],
    open_routers=[about.open_router],
    error_body=error_body,
    prefixes=("/api/v1/", "/api/extra/"),
)
