"""What embedding and reranking share, in any API."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from framework import ContextOverflowError
from framework.server.served import Prompt
from framework.server.service import Work
from framework.server.wire.errors import TOO_LONG, RequestError
from framework.server.wire.fields import integer

MOST_INPUTS = 2048
Count = Annotated[int, integer(1)]


async def counted(
    work: Work, call: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any
) -> tuple[Any, int]:
    counts: list[int] = []
    try:
        [results] = await work.wait(call(*arguments, on_tokens=counts.append, **options))
    except ContextOverflowError as error:
        if error.limit == "cache":
            raise
        raise RequestError(400, f'{error.finding}; shorten it, or send "truncate": true', TOO_LONG) from None
    return results, sum(counts)


async def embed(
    work: Work, inputs: Sequence[Prompt], dimensions: int | None, **options: Any
) -> tuple[Any, int]:
    """The vectors, and the number of tokens that were read. For every API; the options are the library's."""
    options = {"normalize": True, "dimensions": dimensions, **options}
    return await counted(work, work.served.model.aembed, inputs, **options)
