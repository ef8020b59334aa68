"""What the application has to know of an API."""

from collections.abc import Callable, Sequence

import attrs
from starlette.datastructures import Headers
from starlette.responses import Response

from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response

_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


@attrs.frozen(kw_only=True)
class Api:
    routers: Sequence[Router]
    open_routers: Sequence[Router] = ()  # for what clients ask before they have sent a key
    error_body: Callable[[RequestError], Json]
    # A request is this API's if its path starts with one of these, or if it has the header.
    prefixes: tuple[str, ...]
    header: str | None = None
    key_header: str = "Authorization: Bearer KEY"  # as its clients send it

    def claims(self, path: str, headers: Headers) -> bool:
        return path.startswith(self.prefixes) or bool(self.header and self.header in headers)

    def refusal(self, error: RequestError) -> Response:
        return json_response(self.error_body(error), error.status, _HEADERS.get(error.status))
