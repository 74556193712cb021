"""A value from inside a JSON column, as Postgres's `#>>` would give it."""

import json
from functools import lru_cache
from typing import Any

import orjson

from pipeline.changes.values import Unreadable, ValueType
from pipeline.limits import JSON_DEPTH, TEXT_CHARACTERS

_EXACT = orjson.OPT_PASSTHROUGH_SUBCLASS


class _Number(str):
    """Kept as it was written, since no float may hold it."""


def follow(text: object, path: tuple[str, ...], type_: ValueType) -> Any:
    """Text, or a list where one is wanted. None if nothing is there."""
    if not isinstance(text, str):
        return Unreadable("bad-value", "is mapped into a column that is not JSON")
    if len(text) > TEXT_CHARACTERS:
        return Unreadable("too-large", f"is in JSON of over {TEXT_CHARACTERS:,} characters")
    try:
        value = _parse(text)
        for step in path:
            if type(value) is list and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                value = value.get(step) if type(value) is dict else None
        if value is None or (type_ == "list" and type(value) is list):
            return value
        if type_ == "json":
            return orjson.dumps(value, lambda n: orjson.Fragment(str(n)), _EXACT).decode()
    except (RecursionError, orjson.JSONEncodeError):
        return Unreadable("too-deep", f"is in JSON that is nested over {JSON_DEPTH} levels")
    except ValueError:
        return Unreadable("bad-value", "is mapped into a column that is not JSON")
    if type(value) in (dict, list):
        return Unreadable("bad-value", "is a JSON object or array, and not one value")
    return str(value).lower() if type(value) is bool else str(value)


@lru_cache(maxsize=2)  # several values often come from one column
def _parse(text: str) -> Any:
    return json.loads(text, parse_int=_Number, parse_float=_Number)
