"""Finds the overrides that nothing reads."""

from collections.abc import Mapping
from typing import Any

from framework.errors import OptionError
from framework.validation import suggestion


class Watched(dict[str, Any]):
    """Notes which keys are asked for, so that an override that nothing reads can be reported."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.asked: set[str] = set()

    def get(self, key: str, default: Any = None, /) -> Any:
        self.asked.add(key)
        return super().get(key, default)


def no_such_setting(key: str, known: set[str]) -> OptionError:
    return OptionError(f"this model has no setting {key} to override{suggestion(key, known)}")
