"""The latest responses, for the requests that refer to them. They are kept in memory only."""

import collections
import json
import reprlib
import secrets

import attrs

from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json, to_json

_MOST_RESPONSES = 1024
_MOST_BYTES = 32 << 20


def new_id() -> str:
    """Nobody can guess it, and so only the client that was given it can read its conversation."""
    return f"resp_{secrets.token_hex(16)}"


def item_id(prefix: str, response_id: str, index: int) -> str:
    return f"{prefix}_{response_id.removeprefix('resp_')}_{index}"


@attrs.frozen
class Stored:
    """As JSON text, whose size is known."""

    response: str
    messages: str  # the conversation that it answered, without the instructions

    def __len__(self) -> int:
        return len(self.response) + len(self.messages)


class Store:
    def __init__(self) -> None:
        self._stored: collections.OrderedDict[str, Stored] = collections.OrderedDict()
        self._n_bytes = 0

    def add(self, response: Json, messages: str) -> None:
        self._stored[response["id"]] = stored = Stored(to_json(response), messages)
        self._n_bytes += len(stored)
        while len(self._stored) > _MOST_RESPONSES or self._n_bytes > _MOST_BYTES:
            self.remove(next(iter(self._stored)))

    def get(self, response_id: str, param: str | None = None) -> Stored:
        """Any thread may call it."""
        if (stored := self._stored.get(response_id)) is None:
            finding = f"no response {reprlib.repr(response_id)} is kept: only the latest are, until a restart"
            code = "previous_response_not_found" if param == "previous_response_id" else None
            raise RequestError(400 if param else 404, finding, code, param)
        return stored

    def item(self, wanted: str) -> Json:
        response_id = "resp_" + wanted.partition("_")[2].partition("_")[0]
        items: list[Json] = json.loads(self.get(response_id, "input").response)["output"]
        for item in items:
            if item["id"] == wanted:
                return item
        raise RequestError(400, f"no response had the item {reprlib.repr(wanted)}", param="input")

    def remove(self, response_id: str) -> None:
        self._n_bytes -= len(self.get(response_id))
        del self._stored[response_id]
