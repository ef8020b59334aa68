"""What a schema asks of a string that is written without quotes or escapes."""

import functools

from framework.chat.schemas import Place
from framework.generation.constraints import ecma
from framework.generation.constraints.compiling import Source
from framework.generation.constraints.isolation import compile_all


def regex_of(place: Place) -> str | None:
    """As much of the pattern as can be enforced, or else the lengths. None leaves the string free."""
    return _regex(place.pattern, *place.lengths)


@functools.lru_cache(maxsize=1024)
def _regex(pattern: str | None, least: int, most: int | None) -> str | None:
    choices: list[str] = []
    if pattern is not None:
        respelt = ecma.respelt(pattern)
        choices += map(ecma.for_whole_text, (respelt, ecma.without_assertions(respelt)))
    if least or most is not None:
        choices.append(f"(?s:.){{{least},{'' if most is None else most}}}")
    return next(filter(_compiles, choices), None)


def _compiles(regex: str) -> bool:
    source = Source("regex", regex)
    return not compile_all([source])[source].error
