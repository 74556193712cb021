"""Turns what an application gives into what Postgres takes."""

import base64
import dataclasses
import math
import re
from collections.abc import Mapping, Set
from datetime import date, time
from enum import Enum
from typing import Any

# As in limits.py, which an application that only records does not have.
ID_CHARACTERS, TEXT_CHARACTERS = 1_024, 1_048_576
_DEPTH = 200
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def text(value: object, limit: int | None = None) -> str:
    said = str(value.value if isinstance(value, Enum) else value)
    return _UNSTORABLE.sub("\ufffd", said[:limit])


def json(value: Any, within: tuple[int, ...] = ()) -> Any:
    """What JSON has no form for becomes text."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if id(value) in within or len(within) == _DEPTH:
        return "…"
    within = (*within, id(value))
    if isinstance(value, Mapping):
        return {text(key): json(one, within) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [json(one, within) for one in value]
    if isinstance(value, Set):  # in a fixed order, so that a repeat is equal
        return sorted((json(one, within) for one in value), key=repr)
    if isinstance(value, Enum):
        return json(value.value, within)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value):
        return json({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, within)
    if hasattr(type(value), "model_dump"):  # Pydantic's
        return json(value.model_dump(), within)
    return text(value)
