"""A response's input items, a page at a time."""

import json
from collections.abc import Sequence
from typing import Annotated, Literal

import pydantic

from framework.server.apis.openai.responses.items import is_usable
from framework.server.apis.openai.responses.store import Stored
from framework.server.wire.fields import Fields, unimplemented, wrong
from framework.server.wire.rendering import Json


class Paging(Fields):
    after: str = ""
    before: Annotated[None, unimplemented("use after, in the other order")] = None
    limit: Annotated[int, pydantic.Field(ge=1, le=100, strict=False)] = 20  # a query holds only text
    order: Literal["asc", "desc"] = "desc"

    def page(self, chain: Sequence[Stored]) -> Json:
        items = _input_of(chain)
        ids = list(items if self.order == "asc" else reversed(items))
        if self.after and self.after not in items:
            raise wrong("after", "the id of one of this response's input items")
        start = ids.index(self.after) + 1 if self.after else 0
        shown = ids[start : start + self.limit]
        return {
            "object": "list",
            "data": [items[each] | {"id": each} for each in shown],
            "first_id": shown[0] if shown else "",
            "last_id": shown[-1] if shown else "",
            "has_more": start + self.limit < len(ids),
        }


def _input_of(chain: Sequence[Stored]) -> dict[str, Json]:
    """By their ids. A client may give many items the same one, and could then never get past it."""
    items: dict[str, Json] = {}
    for stored in chain:
        answer = [] if stored is chain[-1] else filter(is_usable, stored.output)
        for item in *json.loads(stored.input), *answer:
            name = item["id"]
            while name in items:
                name += f"-{len(items)}"
            items[name] = item
    return items
