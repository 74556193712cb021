"""Avro records, with the schema's id in front of the bytes or in a header."""

import io
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import fastavro

from pipeline.changes.wire import Wire, described
from pipeline.errors import BadRecord

Headers = Sequence[tuple[str, Any]]
Part = Literal["key", "value"]


class SchemaId(NamedTuple):
    kind: Literal["framed", "globalId", "contentId", "guid"]
    value: int | str


# Gives the schemas that one refers to, and last the schema itself. It may do I/O.
SchemaSource = Callable[[SchemaId], list[Any]]


def locate(data: bytes, headers: Headers, part: Part) -> tuple[SchemaId, int] | None:
    """The schema's id and where the Avro starts, or None if this is not Avro.

    Headers come first: without framing, a record whose first field is null begins with a zero.
    """
    for name, value in headers:
        if type(value) is bytes and 0 < len(value) <= 17:
            if name == f"apicurio.{part}.globalId":
                return SchemaId("globalId", int.from_bytes(value)), 0
            if name == f"apicurio.{part}.contentId":
                return SchemaId("contentId", int.from_bytes(value)), 0
            if name == f"__{part}_schema_id" and len(value) == 17:
                return SchemaId("guid", str(uuid.UUID(bytes=value[1:]))), 0
    if len(data) < 5 or data[0] != 0:
        return None
    end = 5 if any(data[1:5]) else 9  # no id is 0, so four zeros begin Apicurio's eight bytes
    return SchemaId("framed", int.from_bytes(data[1:end])), end


class AvroReader:
    """Reads each record with the schema that wrote it, so schemas may evolve in any way."""

    def __init__(self, source: SchemaSource) -> None:
        self._source = source
        self._known: dict[SchemaId, tuple[Any, Wire]] = {}

    def read(self, data: bytes, schema_id: SchemaId, start: int) -> tuple[Any, Wire]:
        if schema_id not in self._known:
            self._known[schema_id] = _prepare(schema_id, self._source(schema_id))
        schema, wire = self._known[schema_id]
        stream = io.BytesIO(data)
        stream.seek(start)
        try:
            event = fastavro.schemaless_reader(stream, schema)
        except Exception:  # fastavro passes on whatever the wrong bytes lead to
            event = None
        if event is None or stream.tell() != len(data):
            raise BadRecord("not-avro", f"The record does not fit the schema {schema_id.value}.")
        return event, wire


def _prepare(schema_id: SchemaId, schemas: list[Any]) -> tuple[Any, Wire]:
    named: dict[str, Any] = {}
    try:
        for schema in schemas:
            parsed = fastavro.parse_schema(_raw(schema), named)
        return parsed, _wire(parsed, named)
    except Exception:
        raise BadRecord(
            "not-avro", f"The schema {schema_id.value} is not an Avro record."
        ) from None


def _raw(schema: Any) -> Any:
    """Without logical types, which fastavro fails on at infinity, and without defaults."""
    if isinstance(schema, list):
        return [_raw(branch) for branch in schema]
    if isinstance(schema, dict):
        return {k: _raw(v) for k, v in schema.items() if k not in ("logicalType", "default")}
    return schema


def _wire(record: Any, named: dict[str, Any]) -> Wire:
    def resolved(type_: Any) -> dict[str, Any]:
        if isinstance(type_, list):
            return resolved(next((branch for branch in type_ if branch != "null"), "null"))
        return dict(named.get(type_, {"type": type_}) if isinstance(type_, str) else type_)

    fields = {field["name"]: resolved(field["type"]) for field in record["fields"]}
    if {"op", "after"} <= fields.keys() and "fields" in fields["after"]:
        return _wire(fields["after"], named)
    nullable = (field["name"] for field in record["fields"] if isinstance(field["type"], list))
    return described(
        {
            n: (f["type"], f.get("connect.name"), f.get("connect.parameters"))
            for n, f in fields.items()
        },
        {name: _default(fields[name]) for name in nullable},
    )


def _default(type_: dict[str, Any]) -> Any:
    value = type_.get("connect.default")
    return value.encode("latin-1") if value and type_["type"] == "bytes" else value
