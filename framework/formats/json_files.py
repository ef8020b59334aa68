"""The JSON objects that come with a model."""

import json
from typing import Any

from framework.errors import FormatError
from framework.formats.file import File

_LONGEST = 100_000_000


def parse_json(data: bytes | str, what: str) -> dict[str, Any]:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{what} is not valid JSON ({error}); download it again") from None
    if not isinstance(parsed, dict):
        raise FormatError(f"{what} is not a JSON object")
    return parsed


def read_json(file: File) -> dict[str, Any]:
    return parse_json(file.read(0, _LONGEST), file.path.name)
