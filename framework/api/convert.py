"""`convert`: any model that loads, as a current GGUF file."""

import os
from pathlib import Path
from typing import Any

import attrs

from framework import atomic
from framework import validation as check
from framework.api.load import settled_model
from framework.errors import OptionError, reporting_memory
from framework.formats.quantisation import RECIPES
from framework.loading.adapters.adapter import as_adapters
from framework.loading.adapters.reading import located
from framework.loading.export import export
from framework.loading.options import ReadOptions
from framework.loading.own_files import OwnFiles
from framework.loading.paths import expanded
from framework.loading.sources import Location, PathLike
from framework.progress import Progress


@attrs.frozen(kw_only=True)
class _Options:
    out: PathLike = attrs.field(
        validator=check.expect(
            lambda value: isinstance(value, str | os.PathLike) and "\0" not in os.fsdecode(value), "a path"
        )
    )
    type: str | None = attrs.field(default=None, converter=check.lower_case, validator=check.one_of(RECIPES))
    overwrite: bool = attrs.field(validator=check.flag)
    progress: Progress | None = attrs.field(default=None, validator=check.expect(callable, "a function"))


@reporting_memory()
def convert(
    source: Location,
    out: PathLike,
    type: str | None = None,
    lora: Any = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **read_options: Any,
) -> Path:
    """Writes the model as one GGUF file, and returns its path.

    Matrices keep their types unless `type` names a recipe, such as "q4_k_m". Adapters are merged in.
    `progress` gets the share written, and cancels by returning False. The other options are `sniff`'s.
    """
    recipe = _Options(out=out, type=type, overwrite=overwrite, progress=progress).type
    reading, adapters = check.parse_options(ReadOptions, read_options), as_adapters(lora)
    target = expanded(out)
    atomic.check_target(target, overwrite)
    found = settled_model(source, reading)
    adapters = [*as_adapters(list(found.preset.adapters)), *map(located, adapters)]
    if target in OwnFiles(found, reading, adapters):
        raise OptionError(f"{target} is part of what is being converted; write to another file")
    export(found, target, recipe, adapters, overwrite, progress)
    return target
