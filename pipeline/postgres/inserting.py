"""Adds many rows to the captured tables, whatever those call their columns."""

from collections.abc import Sequence
from operator import itemgetter

import orjson
import psycopg
from psycopg import sql

from pipeline.changes.mapping import Row
from pipeline.errors import CannotRun
from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.postgres.source import SourceTable

_AT_ONCE = 1_000
_WRITABLE = {"text", "varchar", "bpchar", "json", "jsonb", "timestamptz", "timestamp"}


class Inserter:
    """A value for which the table has no plain column of its own is left out."""

    def __init__(self, connection: Connection, source: SourceTable, ours: Sequence[str]) -> None:
        types = catalog.column_types(connection, source.oid)
        self._columns: dict[str, str] = {}
        for name in ours:
            field, theirs = source.mapping.source(name), source.mapping.column(name)
            plain = len(field.columns) == 1 and not (field.path or field.aliases)
            type_ = types.get(theirs, ("", False))[0]
            needed = name in (*source.table.required, "correlation_id")
            fits = type_ in _WRITABLE or (type_ == "uuid" and needed)
            if plain and fits and theirs not in self._columns.values():
                self._columns[name] = theirs
            elif needed:
                raise CannotRun(f"{source.label} has no text or uuid column of its own for {name}.")
        names = sql.SQL(", ").join(map(sql.Identifier, self._columns.values()))
        self._key = source.table.key[0]
        self._statement = sql.SQL(
            """INSERT INTO {0} ({1}) SELECT {1} FROM json_populate_recordset(NULL::{0}, $1::json)
            ON CONFLICT DO NOTHING"""
        ).format(source.identifier, names)

    def insert(self, connection: Connection, rows: list[Row]) -> None:
        """A row whose key is there already changes nothing."""
        rows = sorted(rows, key=itemgetter(self._key))  # or two tries could deadlock
        if any(ours != theirs for ours, theirs in self._columns.items()):
            rows = [{new: row[old] for old, new in self._columns.items()} for row in rows]
        with psycopg.RawCursor(connection) as cursor:
            for at in range(0, len(rows), _AT_ONCE):
                cursor.execute(self._statement, [orjson.dumps(rows[at : at + _AT_ONCE]).decode()])
