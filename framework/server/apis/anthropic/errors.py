"""The shape of Anthropic's errors."""

from framework.server.wire.errors import TOO_LONG, RequestError
from framework.server.wire.rendering import Json

_TOO_LONG_WORDS = "prompt is too long"  # by which agents know to shorten their history

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}


def error_body(error: RequestError) -> Json:
    message = f"{_TOO_LONG_WORDS}: {error}" if error.code == TOO_LONG else str(error)
    return {
        "type": "error",
        "error": {"type": _TYPES.get(error.status, "invalid_request_error"), "message": message},
    }
