"""Routes, declared beside their functions."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

Endpoint = Callable[[Request], Awaitable[Response]]


class Router(list[Route]):
    def route(self, path: str, *methods: str) -> Callable[[Endpoint], Endpoint]:
        """A route for GET also takes HEAD."""

        def add(endpoint: Endpoint) -> Endpoint:
            self.append(Route(path, endpoint, methods=methods))
            return endpoint

        return add

    def get(self, path: str) -> Callable[[Endpoint], Endpoint]:
        return self.route(path, "GET")

    def post(self, path: str) -> Callable[[Endpoint], Endpoint]:
        return self.route(path, "POST")
