"""RWKV 4, 5.1, 5.2, 6 and 7, the recurrent language models."""

import functools
from collections.abc import Iterator

from framework import plugin
from framework_rwkv import huggingface, rwkv_cpp
from framework_rwkv.blueprint import VERSIONS, describe
from framework_rwkv.layout import modernised

RWKV = plugin.Architecture(
    name="rwkv",
    extension=f"{__name__}._rwkv",
    describe=describe,
    gguf_names=tuple(VERSIONS),  # the first is also what a Hugging Face checkpoint becomes
    from_gguf=modernised,
    huggingface=(huggingface.TRANSLATION,),
    default_pre="olmo",
)


def old_readings(container: plugin.Container) -> Iterator[plugin.Reading]:
    if (
        isinstance(container, plugin.Legacy)
        and container.name == "ggmf"
        and container.version in rwkv_cpp.ERAS
    ):
        read = functools.partial(rwkv_cpp.read, container)
        yield plugin.Reading(RWKV, container.label, read, era=rwkv_cpp.ERAS[container.version].value)


architectures, read_model = plugin.standard_hooks(RWKV, also=old_readings)
