"""JSON records, with or without Kafka Connect's schema in front."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson

from pipeline.changes.sent import Wire, described
from pipeline.errors import BadRecord

_START, _MIDDLE = b'{"schema":', b'},"payload":'
_CACHED_BYTES = 256 * 1024
_HALF = re.compile(rb'\\u[dD][89abAB]\w\w(?=")')
_BACKSLASH_OR_HALF = re.compile(rb"(\\\\)|" + _HALF.pattern)


def read(data: bytes, *, cut: bool = False) -> tuple[Any, Wire | None]:
    """The payload, and what the schema says of its rows if there is one.

    A text that was `cut` may end in half of a surrogate pair, for which another unit stands in.
    """
    if data.startswith(_START) and data.endswith(b"}"):
        # The schema is most of the record and nearly always the same, so it is parsed once.
        end = data.find(_MIDDLE, 0, _CACHED_BYTES)
        if end > 0:
            with suppress(orjson.JSONDecodeError):
                wire = _cached_wire(data[len(_START) : end + 1])
                return orjson.loads(data[end + len(_MIDDLE) : -1]), wire
    try:
        event = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if cut and _HALF.search(data):
            return read(_BACKSLASH_OR_HALF.sub(lambda found: found[1] or b"?", data))
        why = "it is not UTF-8 text" if "UTF-8" in error.msg else error.msg
        raise BadRecord("not-json", f"The record is not JSON: {why}.") from None
    if type(event) is dict and len(event) == 2 and "payload" in event and "schema" in event:
        return event["payload"], event["schema"] and _wire(event["schema"])
    return event, None


@lru_cache(maxsize=64)
def _cached_wire(schema: bytes) -> Wire:
    return _wire(orjson.loads(schema))


def _wire(schema: Any) -> Wire:
    try:
        fields = {field["field"]: field for field in schema.get("fields", ())}
        if {"op", "after"} <= fields.keys() and "fields" in fields["after"]:
            return _wire(fields["after"])
        return described(
            {name: (f["type"], f.get("name"), f.get("parameters")) for name, f in fields.items()},
            {name: f.get("default") for name, f in fields.items() if f.get("optional")},
        )
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise BadRecord("not-a-change", "The record's schema is not Kafka Connect's.") from None
