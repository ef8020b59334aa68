"""The routes of the page for browsers."""

from collections.abc import Awaitable, Callable
from importlib import resources

from fastapi import APIRouter, Response

# Not left to `mimetypes`, whose answers depend on the machine.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def _constant(content: bytes, media_type: str) -> Callable[[], Awaitable[Response]]:
    async def endpoint() -> Response:
        return Response(content, headers={"cache-control": "no-cache"}, media_type=media_type)

    return endpoint


def files() -> APIRouter:
    """A route for each file, so that no part of a request ever becomes a path."""
    router = APIRouter()
    for file in (resources.files("framework.server") / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            router.add_api_route(path, _constant(file.read_bytes(), media_type), methods=["GET", "HEAD"])
    return router
