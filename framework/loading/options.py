"""The options that say how a file is understood."""

from collections.abc import Mapping
from typing import Any

import attrs

from framework import validation as check
from framework.formats.quantisation import RECIPES
from framework.loading.hub_names import is_revision
from framework.loading.registry import Registry

_name = check.instance(str, "a name")
_overrides = check.expect(
    lambda value: isinstance(value, Mapping) and all(isinstance(key, str) for key in value),
    "a mapping from GGUF keys to values",
)


@attrs.frozen(kw_only=True)
class ReadOptions:
    """Those of `load` that `sniff`, `load_tokenizer` and `convert` take too."""

    overrides: Mapping[str, Any] | None = attrs.field(default=None, validator=_overrides)
    architecture: str | None = attrs.field(default=None, converter=check.lower_case, validator=_name)
    format: str | None = attrs.field(default=None, converter=check.lower_case, validator=_name)
    plugin: str | None = attrs.field(default=None, validator=_name)
    tokenizer: Any = None  # a `Tokenizer`, or anything that `load_tokenizer` takes
    revision: str | None = attrs.field(
        default=None, validator=check.expect(is_revision, "a branch, a tag or a commit")
    )
    mmap: bool = attrs.field(default=True, validator=check.flag)
    registry: Registry | None = attrs.field(default=None, validator=check.instance(Registry, "a Registry"))


@attrs.frozen(kw_only=True)
class SniffOptions(ReadOptions):
    quantize: str | None = attrs.field(
        default=None, converter=check.lower_case, validator=check.one_of(RECIPES)
    )
