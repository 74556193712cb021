"""Validates columns, with the same result whether a row came from Debezium or from Postgres."""

import json
from typing import Annotated, Any, TypeVar

import orjson
from pydantic import ConfigDict, PlainValidator, StringConstraints, TypeAdapter, ValidationError

from pipeline.changes.mapping import Row
from pipeline.changes.times import to_microseconds
from pipeline.changes.values import Unreadable
from pipeline.errors import BadRecord
from pipeline.limits import ID_CHARACTERS, JSON_DEPTH, TEXT_CHARACTERS

T = TypeVar("T")

ROW_CONFIG = ConfigDict(coerce_numbers_to_str=True)
Key = Annotated[str, StringConstraints(min_length=1, max_length=ID_CHARACTERS)]
Id = Annotated[str, StringConstraints(max_length=ID_CHARACTERS)]
Text = Annotated[str, StringConstraints(max_length=TEXT_CHARACTERS)]
Time = Annotated[int, PlainValidator(to_microseconds)]


def validate(adapter: TypeAdapter[T], row: Row) -> T:
    try:
        return adapter.validator.validate_python(row)  # type: ignore[no-any-return]
    except ValidationError as invalid:
        error = invalid.errors()[0]
    # Reasons name the column and never quote its value, which may be private.
    column, in_list = error["loc"][0], len(error["loc"]) > 1
    if type(error["input"]) is Unreadable:
        raise error["input"].error(column)
    if in_list:
        if error["type"] == "string_too_short":
            raise BadRecord("bad-value", f"{column} holds an empty name.")
        column = f"An item of {column}"
    if error["type"] in ("missing", "string_too_short") or error["input"] is None:
        code = "no-tenant" if column == "tenant_id" else "missing-value"
        raise BadRecord(code, f"The row has no {column}.")
    if unit := {"string_too_long": "characters", "too_long": "items"}.get(error["type"]):
        limit = error["ctx"]["max_length"]
        raise BadRecord("too-large", f"{column} is over the limit of {limit:,} {unit}.")
    problem = "is not a list" if error["type"] == "list_type" else "is not text"
    if error["type"] == "value_error":
        problem = error["ctx"]["error"]
    raise BadRecord("bad-value", f"{column} {problem}.")


def identifier(row: Row | None, column: str) -> str | None:
    """A key or a tenant as text, from a row that may be bad in other ways."""
    value = row.get(column) if row else None
    if type(value) is str:
        return value or None
    return str(value) if type(value) is int else None


def tenant_of(row: Row | None) -> str | None:
    """Cut just past the limit, since the connector may have cut it too."""
    tenant = identifier(row, "tenant_id")
    return tenant and tenant[: ID_CHARACTERS + 1]


def parse_json(column: str, text: str) -> Any:
    too_deep = f"{column} is nested over the limit of {JSON_DEPTH} levels."
    try:
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError:
            # Postgres allows numbers that no float holds; we need only the structure.
            value = json.loads(text, parse_int=str, parse_float=float)
    except RecursionError:
        raise BadRecord("too-deep", too_deep) from None
    except ValueError:
        raise BadRecord("bad-value", f"{column} is not JSON.") from None
    if len(text) > 2 * JSON_DEPTH and _deeper_than(value, JSON_DEPTH):
        raise BadRecord("too-deep", too_deep)
    return value


def _deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True
