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
            return too_long(error.finding, "--cache-bytes" if error.limit == "cache" else "--context-length")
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


def too_long(finding: str, flag: str = "--context-length") -> RequestError:
    return RequestError(400, f"{finding}; shorten it, or start the server with a larger {flag}", TOO_LONG)


def queue_full(n_requests: int) -> RequestError:
    return RequestError(
        503, f"the queue is full, with {n_requests} requests; try again shortly", "queue_full"
    )
