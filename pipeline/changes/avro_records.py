"""Avro records, with the schema's id in front of the bytes or in a header."""

import io
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import fastavro
from fastavro.schema import UnknownType

from pipeline.changes.sent import Wire, described
from pipeline.errors import BadRecord

Headers = Sequence[tuple[str, Any]]
Part = Literal["key", "value"]
IdKind = Literal["framed", "id", "globalId", "contentId", "guid"]

_ID_HEADERS: dict[str, dict[str, IdKind]] = {
    part: {
        f"apicurio.{part}.globalId": "globalId",
        f"apicurio.{part}.contentId": "contentId",
        f"__{part}_schema_id": "guid",
    }
    for part in ("key", "value")
}
_LOGICAL = "lineage.logicalType"  # where we keep it, so that fastavro does not act on it


class SchemaId(NamedTuple):
    kind: IdKind
    value: int | str
    subject: str = ""  # Confluent's ids are unique only in a context, which this leads to


# Gives the schemas that one refers to, and last the schema itself. It may do I/O.
SchemaSource = Callable[[SchemaId], list[Any]]


def locate(
    data: bytes, headers: Headers, part: Part, topic: str = ""
) -> tuple[SchemaId, int] | None:
    """The schema's id and where the Avro starts, or None if this is not Avro.

    Headers come first: without framing, a record whose first field is null begins with a zero.
    The last one counts, since a record that was passed on still has those of its earlier forms.
    """
    for name, value in reversed(headers):
        if kind := _ID_HEADERS[part].get(name):
            if type(value) is not bytes or not 0 < len(value) <= 17:
                break
            if kind != "guid":
                return SchemaId(kind, int.from_bytes(value)), 0
            if len(value) == 17:
                return SchemaId(kind, str(uuid.UUID(bytes=value[1:]))), 0
            if len(value) == 5 and value[0] == 0:
                return SchemaId("id", int.from_bytes(value), _subject(topic, part)), 0
            break
    if len(data) < 5 or data[0] != 0:
        return None
    end = 5 if any(data[1:5]) else 9  # no id is 0, so four zeros begin Apicurio's eight bytes
    return SchemaId("framed", int.from_bytes(data[1:end]), _subject(topic, part)), end


def _subject(topic: str, part: Part) -> str:
    return topic and f"{topic}-{part}"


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


def stands_alone(schema: Any) -> bool:
    """Whether it names no type that another schema has to define."""
    try:
        fastavro.parse_schema(_raw(schema))
    except Exception as error:  # any other fault is reported when a record is read with it
        return not isinstance(error, UnknownType)
    return True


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
    """With logical types hidden, since fastavro fails on infinity, and without defaults."""
    if isinstance(schema, list):
        return [_raw(branch) for branch in schema]
    if isinstance(schema, dict):
        kept = ((key, value) for key, value in schema.items() if key != "default")
        return {_LOGICAL if key == "logicalType" else key: _raw(value) for key, value in kept}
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
        {name: _description(type_) for name, type_ in fields.items()},
        {name: _default(fields[name]) for name in nullable},
    )


def _description(type_: dict[str, Any]) -> tuple[Any, Any, Any]:
    """In Kafka Connect's words, or else in Avro's own."""
    if name := type_.get("connect.name"):
        return type_["type"], name, type_.get("connect.parameters")
    return type_["type"], type_.get(_LOGICAL), {"scale": type_.get("scale", 0)}


def _default(type_: dict[str, Any]) -> Any:
    value = type_.get("connect.default")
    return value.encode("latin-1") if value and type_["type"] == "bytes" else value
