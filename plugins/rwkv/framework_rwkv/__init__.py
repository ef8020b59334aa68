"""RWKV 4, 5.1, 5.2, 6 and 7, the recurrent language models."""

import functools
from collections.abc import Callable, Iterable, Iterator

import attrs

from framework.plugin import Architecture, Checkpoint, Container, Legacy, Reading, hookimpl, standard_readings
from framework_rwkv import huggingface, rwkv_cpp
from framework_rwkv.blueprint import VERSIONS, describe
from framework_rwkv.layout import modernised

RWKV = Architecture(
    name="rwkv",
    extension=f"{__name__}._rwkv",
    describe=describe,
    gguf_names=tuple(VERSIONS),  # the first is also what a Hugging Face checkpoint becomes
    huggingface=(huggingface.TRANSLATION,),
    default_pre="olmo",
)


@hookimpl
def architectures() -> Iterable[Architecture]:
    return [RWKV]


def _followed_by(reading: Reading, finish: Callable[[Checkpoint], Checkpoint]) -> Reading:
    return attrs.evolve(reading, read=lambda: finish(reading.read()))


@hookimpl
def read_model(container: Container) -> Iterator[Reading]:
    finish = modernised if container.name == "gguf" else huggingface.converted
    for reading in standard_readings(RWKV, container):
        yield _followed_by(reading, finish)
    if isinstance(container, Legacy) and container.name == "ggmf" and container.version in rwkv_cpp.ERAS:
        read = functools.partial(rwkv_cpp.read, container)
        yield Reading(RWKV, container.label, read, era=rwkv_cpp.ERAS[container.version].value)
