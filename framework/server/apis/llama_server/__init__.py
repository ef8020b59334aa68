"""The routes of llama.cpp's server that are its own."""

from framework.server.apis.llama_server import completion, tokens
from framework.server.apis.llama_server.reply import error_body
from framework.server.wire.api import Api

API = Api(
    routers=[completion.router, tokens.router],
    error_body=error_body,
    prefixes=("/completion", "/infill", "/tokenize", "/detokenize", "/props"),
)
