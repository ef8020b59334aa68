"""Why a request gets no answer. Each API gives that its own shape."""

import logging
import traceback

from framework import ContextOverflowError, Error, OptionError, OutOfMemoryError, UnsupportedError

logger = logging.getLogger("framework.server")

TOO_LONG = "context_length_exceeded"


class RequestError(Error):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    @staticmethod
    def of(error: Exception) -> "RequestError":
        if isinstance(error, RequestError):
            return error
        if isinstance(error, ContextOverflowError):
            # The library's advice, after the semicolon, is about options that a client does not have.
            return too_long(str(error).partition(";")[0])
        if isinstance(error, OptionError | UnsupportedError):
            return RequestError(400, str(error))
        if isinstance(error, OutOfMemoryError | MemoryError):
            return RequestError(503, str(error) or "the server is out of memory", "out_of_memory")
        if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
            return RequestError(503, "the server has no memory left for another thread", "out_of_memory")
        # Without the message, which may quote a prompt.
        frames = "".join(traceback.format_tb(error.__traceback__))
        logger.error("a request failed with %s:\n%s", type(error).__name__, frames)
        return RequestError(500, str(error) if isinstance(error, Error) else "the server failed; see its log")


def too_long(finding: str) -> RequestError:
    flag = (
        "--context-length" if "context holds" in finding and "cache_bytes" not in finding else "--cache-bytes"
    )
    return RequestError(400, f"{finding}; shorten it, or start the server with a larger {flag}", TOO_LONG)
