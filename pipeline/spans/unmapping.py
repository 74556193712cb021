"""A row of ours in the columns of a mapped table, so that reading it gives the row back."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any

from pipeline.changes.mapping import Field, Row
from pipeline.changes.times import to_microseconds
from pipeline.errors import CannotRun
from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.postgres.fitting import INTEGER_BITS
from pipeline.postgres.source import SourceTable, holds
from pipeline.record.statuses import Result, result_of

_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_LABELS = """SELECT attname, array_agg(enumlabel::text ORDER BY enumsortorder)
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    JOIN pg_enum ON enumtypid IN (t.oid, t.typbasetype) WHERE attrelid = %s GROUP BY 1"""


class Unmapping:
    def __init__(
        self,
        connection: Connection,
        source: SourceTable,
        ours: Sequence[str],
        results: Mapping[str, Result],
    ) -> None:
        self._label, self._results = source.label, results
        found = catalog.column_types(connection, source.oid)
        self._types = {name: type_ for name, (type_, generated) in found.items() if not generated}
        self._labels: dict[str, list[str]] = dict(
            connection.execute(_LABELS, [source.oid]).fetchall()
        )
        fields = {name: source.mapping.source(name) for name in ours}
        # A path goes into what a plain value has put into its column.
        self._fields = {
            name: field
            for name, field in sorted(fields.items(), key=lambda pair: bool(pair[1].path))
            if field.columns and field.columns[0] in found
        }
        for name in {*source.table.required, "correlation_id"} & fields.keys():
            columns = fields[name].columns
            type_ = self._types.get(columns[0]) if len(columns) == 1 else None
            if type_ is None or type_ in INTEGER_BITS:
                raise CannotRun(f"{source.label} has no text or uuid column of its own for {name}.")
        self.columns = [
            *{f.columns[0]: None for f in self._fields.values() if self._is_writable(f)}
        ]
        self._as_they_are = all(
            field.columns == (name,)
            and not (field.path or field.aliases)
            and self._types.get(name) in ("text", "jsonb", "timestamptz", "uuid" * (name == "id"))
            for name, field in self._fields.items()
        )

    def theirs(self, row: Row, left_out: set[str]) -> Row:
        """Adds to `left_out` each value that its column cannot hold."""
        if self._as_they_are:
            return row
        written: Row = {}
        for name, field in self._fields.items():
            if row[name] is None:
                continue
            value = self._stored_as(name, field, row[name]) if self._is_writable(field) else None
            column = field.columns[0]
            if value is not None and field.path:
                written[column] = _with(written.get(column), field.path, value)
            elif value is None or written.setdefault(column, value) != value:
                left_out.add(f"{self._label} cannot hold the {name} in {column}.")
        return written

    def read_back(self, row: Row, names: Sequence[str]) -> Row:
        """These texts as they would be read again, if the table holds them."""
        found = {}
        for name in names:
            field = self._fields.get(name)
            if field and row[name] is not None and self._is_writable(field):
                value = self._stored_as(name, field, row[name])
                if value is not None and field.columns[0] not in self._taken_before(name):
                    found[name] = field.aliases.get(value, value)
        return found

    def _taken_before(self, name: str) -> set[str]:
        earlier = takewhile(lambda other: other != name, self._fields)
        plain = not self._fields[name].path
        return {self._fields[other].columns[0] for other in earlier if plain}

    def _is_writable(self, field: Field) -> bool:
        return len(field.columns) == 1 and field.columns[0] in self._types

    def _stored_as(self, name: str, field: Field, value: Any) -> Any:
        column = field.columns[0]
        type_ = "jsonb" if field.path else self._types[column]
        unit = field.sent and not type_.startswith("timestamp") and _PER_SECOND.get(field.sent.form)
        if unit and isinstance(value, datetime):
            return to_microseconds(value) * unit // 10**6
        if not isinstance(value, str):
            return None if type_ in ("uuid", "enum", "bytea", *INTEGER_BITS) else value
        labels = self._labels.get(column)
        meaning = {one: field.aliases.get(one, one) for one in labels or (*field.aliases, value)}
        fitting = [one for one, meant in meaning.items() if meant == value]
        if name == "status" and not fitting and (wanted := self._result(value)) != "unknown":
            fitting = [one for one, meant in meaning.items() if self._result(meant) == wanted]
        is_trace_id = type_ == "uuid" and name == "correlation_id"
        return next((one for one in fitting if is_trace_id or holds(type_, one)), None)

    def _result(self, status: str) -> Result:
        return result_of(status, self._results)


def _with(document: Any, path: Sequence[str], value: Any) -> Any:
    """A number in the path names a key, which is read as an array's place would be."""
    if not path:
        return value
    kept = document if isinstance(document, dict) else {}
    return kept | {path[0]: _with(kept.get(path[0]), path[1:], value)}
