"""The routes of the page for browsers."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from framework.server import markdown
from framework.server.wire.errors import RequestError
from framework.server.wire.lanes import in_lane
from framework.server.wire.rendering import to_json
from framework.server.wire.routing import Endpoint, Router

# Not left to `mimetypes`, whose answers depend on the machine.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FOLDER = Path(__file__).with_name("static")
_AT_ROOT = {"index.html": "", "offline.js": "offline.js"}  # a worker serves only what is beside or below it
# By the second, offline.js tells this server from another program on the same port.
_HEADERS = {"cache-control": "no-cache", "x-framework-page": "1"}
_LONGEST_MARKDOWN = 1 << 18  # bytes

router = Router()


def _constant(content: bytes, media_type: str) -> Endpoint:
    async def endpoint(_: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return endpoint


def _addresses() -> Iterator[tuple[str, Path]]:
    for file in sorted(_FOLDER.rglob("*")):
        if file.suffix in _MEDIA_TYPES:
            name = file.relative_to(_FOLDER).as_posix()
            yield _AT_ROOT.get(name, f"static/{name}"), file


def files() -> Router:
    """A route for each file, so that no part of a request ever becomes a path."""
    found = dict(_addresses())
    contents = {address: file.read_bytes() for address, file in found.items()}
    # A browser installs a worker again when its text changes, so that must change with any file.
    edition = {"files": [*found], "digest": hashlib.sha256(b"".join(contents.values())).hexdigest()}
    contents["offline.js"] = f"const EDITION = {to_json(edition)};\n".encode() + contents["offline.js"]
    routes = Router()
    for address, file in found.items():
        endpoint = _constant(contents[address], _MEDIA_TYPES[file.suffix])
        routes.get(f"/{address}")(endpoint)
    return routes


def _parsed(body: bytes) -> str:
    return to_json({"blocks": markdown.parse(body.decode(errors="replace"))})


@router.post("/page/markdown")
async def parse_markdown(request: Request) -> Response:
    if len(body := await request.body()) > _LONGEST_MARKDOWN:
        raise RequestError(413, f"Markdown is parsed only up to {_LONGEST_MARKDOWN:,} bytes")
    return Response(await in_lane("markdown", len(body), _parsed, body), media_type="application/json")
