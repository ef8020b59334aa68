"""The latest responses, for the requests that refer to them. They are kept in memory only."""

import collections
import json
import reprlib
import secrets
from collections.abc import Sequence

import attrs

from framework.server.apis.openai.responses.items import Whole
from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import Json, to_json

_MOST_RESPONSES = 1024
_MOST_BYTES = 32 << 20
_LARGEST = _MOST_BYTES // 4  # so that one response cannot take the place of all others
_UNKNOWN = "is not kept: only the latest responses' items are, under the ids that this server gave them"


def new_id() -> str:
    """Nobody can guess it, and so only the client that was given it can read its conversation."""
    return f"resp_{secrets.token_hex(16)}"


def item_id(prefix: str, response_id: str, index: int) -> str:
    return f"{prefix}_{response_id.removeprefix('resp_')}_{index}"


def listed(items: Sequence[Whole], response_id: str) -> str:
    """A request's input as it is kept. An item that came without an id gets one."""
    return to_json(
        [each.listed() | {"id": each.id or item_id("in", response_id, at)} for at, each in enumerate(items)]
    )


def _response_of(item: str) -> str:
    return "resp_" + item.partition("_")[2].partition("_")[0]


@attrs.frozen
class Stored:
    """As JSON text, whose size is known."""

    response: str
    messages: str  # the conversation that it answered, without the instructions
    input: str  # the items of its own request
    previous_id: str | None

    @property
    def output(self) -> list[Json]:
        items: list[Json] = json.loads(self.response)["output"]
        return items

    def __len__(self) -> int:
        return len(self.response) + len(self.messages) + len(self.input)


class Store:
    def __init__(self) -> None:
        self._stored: collections.OrderedDict[str, Stored] = collections.OrderedDict()
        self._n_bytes = 0

    def add(self, response: Json, messages: str, items: str) -> None:
        stored = Stored(to_json(response), messages, items, response.get("previous_response_id"))
        if len(stored) > _LARGEST:
            return
        self._stored[response["id"]] = stored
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

    def chain(self, response_id: str) -> list[Stored]:
        """The response, after those that it went on from, as far back as they are kept."""
        found = [self.get(response_id)]
        while (earlier := self._stored.get(found[-1].previous_id or "")) is not None:
            found.append(earlier)
        return found[::-1]

    def items(self, wanted: Sequence[str]) -> dict[str, Json]:
        """None may be named twice, or a short request could stand for a conversation of any size.

        An id that a client chose names nothing, since another client could guess it.
        """
        found: dict[str, Json] = {}
        for response_id in dict.fromkeys(map(_response_of, wanted)):
            if (stored := self._stored.get(response_id)) is not None:
                held = json.loads(stored.input) + stored.output
                found |= {each["id"]: each for each in held if _response_of(each["id"]) == response_id}
        for each, count in collections.Counter(wanted).items():
            if count > 1 or each not in found:
                finding = "is referred to more than once" if each in found else _UNKNOWN
                raise RequestError(400, f"the item {reprlib.repr(each)} {finding}", param="input")
        return found

    def remove(self, response_id: str) -> None:
        self._n_bytes -= len(self.get(response_id))
        del self._stored[response_id]
