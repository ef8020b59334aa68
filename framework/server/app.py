"""Puts the routes together."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response

from framework.server import page
from framework.server.apis import anthropic, kobold, llama_server, ollama, openai
from framework.server.guard import Guard, has_key
from framework.server.service import Service, service_of
from framework.server.settings import Settings
from framework.server.shelf import Models
from framework.server.wire.errors import RequestError
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response

# A request belongs to the first that claims it, or else to the last.
_APIS = (anthropic.API, kobold.API, ollama.API, llama_server.API, openai.API)

_router, _open_router = Router(), Router()


@_open_router.get("/health")
async def _health(request: Request) -> Response:
    service = service_of(request)
    failures = {
        name: failure for name, served in service.loaded.items() if (failure := served.health.failure)
    }
    if not failures:
        return json_response({"status": "ok"})
    cause = "; ".join(f"{name}: {failure}" for name, failure in failures.items())
    if not has_key(request.headers, service.settings):  # it names models and machines
        cause = "a model has lost a worker; send the API key for more"
    return json_response({"status": "unavailable", "error": cause}, 503, {"retry-after": "1"})


@_router.get("/metrics")
async def _metrics(request: Request) -> Response:
    service = service_of(request)
    text = service.metrics.text(
        len(service.queue), {name: each.model for name, each in service.loaded.items()}
    )
    return Response(text.encode(errors="replace"), media_type="text/plain; version=0.0.4")


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = "there is no such route" if error.status_code == 404 else error.detail.lower()
    path, known = request.scope["path"], {route.path for route in request.app.routes}
    if path not in known and known & {f"/v1{path}", path.removeprefix("/v1")}:
        message += "; OpenAI's clients need the address with /v1, and Anthropic's and Ollama's without"
    response: Response = request.state.api.refusal(RequestError(error.status_code, message))
    response.headers.update(error.headers or {})
    return response


def create_app(models: Models, settings: Settings | None = None) -> Starlette:
    """An ASGI application that serves the models under these ids. The caller closes a `Model`."""
    settings = settings or Settings()
    public = [page.files(), _open_router, *(router for api in _APIS for router in api.open_routers)]
    routers = [*(router for api in _APIS for router in api.routers), page.router, _router, *public]
    routes = [route for router in routers for route in router]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    service = app.state.service = Service(models, settings)
    app.state.finished, app.state.responses = kobold.Finished(), openai.Store()

    open_paths = {route.path for router in public for route in router}
    app.add_middleware(Guard, settings, service.metrics, _APIS, open_paths)
    if origins := settings.allowed_origins:
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    return app
