"""The shape of OpenAI's errors."""

from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json

_TYPES = {401: "authentication_error", 403: "permission_error", 500: "server_error", 503: "server_error"}


def error_body(error: RequestError) -> Json:
    kind = _TYPES.get(error.status, "invalid_request_error")
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}
