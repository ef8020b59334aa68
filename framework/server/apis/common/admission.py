"""From a request to its fields and its model."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, TypeVar

from starlette.requests import Request

from framework.server.served import Prompt, Served
from framework.server.service import Service, Work, service_of
from framework.server.wire.fields import Fields, expecting
from framework.server.wire.lanes import in_lane

T = TypeVar("T")
M = TypeVar("M", bound="ModelFields")

MOST_TEXTS = 128  # that one request may ask for
MOST_CHOICES = 16  # of them for one prompt


class ModelFields(Fields):
    task: ClassVar[str] = "generate"  # what a model should be made for, if the request names none
    model: str = ""

    @property
    def idle_seconds(self) -> float | None:
        """How long the model is to stay loaded afterwards, where the API has a way to say."""
        return None


async def admit(request: Request, fields: ModelFields) -> Work:
    """The model, loaded, and a place in the queue until the request ends."""
    service = service_of(request)
    served = await service.find(fields.model or await _first_for(service, fields.task), fields.idle_seconds)
    return service.admit(request, served, len(await request.body()))


async def admitted(request: Request, kind: type[M]) -> tuple[M, Work]:
    fields = await kind.of(request)
    return fields, await admit(request, fields)


async def _first_for(service: Service, task: str) -> str:
    """The default model, unless it was made for another task and some other for this one."""
    if (await service.card()).info.task == task:
        return ""
    return next((card.name for card in await service.cards() if card.info.task == task), "")


async def without_queueing(request: Request, name: str, call: Callable[[Served], T]) -> T:
    """For work on text alone, which the model's passes have no part in."""
    served = await service_of(request).find(name)
    with served.health.noticing():
        return await in_lane("prepare", len(await request.body()), call, served)


def prompts(most: int) -> Any:
    """One prompt or several, as a list. The library checks the ids."""

    def listed(given: Any) -> Any:
        is_one = isinstance(given, str) or (isinstance(given, list) and given and isinstance(given[0], int))
        return [given] if is_one else given

    def fits(given: Any) -> bool:
        each = listed(given)
        return (
            isinstance(each, list) and 0 < len(each) <= most and all(isinstance(p, str | list) for p in each)
        )

    return expecting(f"a text, a list of token ids, or a list of 1 to {most} of those", fits, listed)


Prompts = Annotated[list[Prompt], prompts(MOST_TEXTS)]
