"""Adds many rows to the captured tables, and finishes unfinished outcomes."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import LiteralString

import orjson
import psycopg
from psycopg import sql

from pipeline.changes.mapping import Row
from pipeline.postgres import rows as stored_rows
from pipeline.postgres.connection import Connection, scalar
from pipeline.postgres.source import SourceTable
from pipeline.record.statuses import Result, result_of
from pipeline.spans.unmapping import Unmapping

_AT_ONCE = 1_000
_GIVEN = "json_populate_recordset(NULL::{table}, $1::json)"


class Inserter:
    def __init__(
        self,
        connection: Connection,
        source: SourceTable,
        ours: Sequence[str],
        results: Mapping[str, Result],
    ) -> None:
        self.source, self._key, self._ours = source, source.table.key[0], ours
        self.unmapping = Unmapping(connection, source, ours, results)
        self._has_trigger = scalar(
            connection,
            "SELECT true FROM pg_trigger WHERE tgrelid = %s AND tgname = 'lineage_finish'",
            source.oid,
        )
        columns, key = self.unmapping.columns, source.mapping.column(self._key)
        self._changed = [name for name in columns if name not in (key, "tenant_id")]
        self._insert = self._statement(
            f"""WITH new AS (INSERT INTO {{table}} ({{names}}) SELECT {{names}} FROM {_GIVEN}
            ON CONFLICT DO NOTHING RETURNING {{key}}) SELECT array_agg({{key}}::text) FROM new""",
            columns,
        )

    def insert(self, connection: Connection, rows: list[Row], left_out: set[str]) -> set[str]:
        """Returns the keys of the new ones. A row whose key is there already changes nothing."""
        rows = sorted(rows, key=itemgetter(self._key))  # or two tries could deadlock
        added: set[str] = set()
        with psycopg.RawCursor(connection) as cursor:
            for at in range(0, len(rows), _AT_ONCE):
                given = self._json(rows[at : at + _AT_ONCE], left_out)
                added.update(cursor.execute(self._insert, [given]).fetchall()[0][0] or ())
        return added

    def finish(
        self, connection: Connection, row: Row, status: str, changed: Sequence[str] = ()
    ) -> bool:
        """Replaces the outcome that has this unfinished status, if this role can."""
        changed = [*changed] or self._changed
        if self._has_trigger:
            query = "SELECT set_config('lineage.finishing', %s::text[]::text, true)"
            connection.execute(query, [changed])
            self.insert(connection, [row], set())
            return bool(scalar(connection, "SELECT current_setting('lineage.finishing') = 'done'"))
        update = self._statement(
            f"""UPDATE {{table}} SET ({{names}}) = (SELECT {{names}} FROM {_GIVEN})
            WHERE {{key}} = $2 AND {{status}} = $3""",
            changed,
        )
        try:
            with connection.transaction(), psycopg.RawCursor(connection) as cursor:
                given = self._json([row], set()), row[self._key], status
                return cursor.execute(update, given).rowcount > 0
        except (psycopg.ProgrammingError, psycopg.IntegrityError, psycopg.NotSupportedError):
            return False  # it lacks the right, or a trigger forbids updates

    def set_status(self, connection: Connection, id_: str, old: str, new: str) -> bool:
        """Finishes an outcome, and leaves its other values as they are. False if it cannot."""
        status = self.source.mapping.source("status")
        for row in [*stored_rows.read(connection, self.source, [id_])]:
            if result_of(row.get("status")) == result_of(old):
                given = dict.fromkeys(self._ours) | {n: row[n] for n in (self._key, "tenant_id")}
                given["status"] = new
                return not status.path and self.finish(
                    connection, given, row["status"], status.columns
                )
        return True

    def _statement(self, text: LiteralString, columns: Sequence[str]) -> sql.Composed:
        return sql.SQL(text).format(
            table=self.source.identifier,
            key=self.source.column(self._key),
            names=sql.SQL(", ").join(map(sql.Identifier, columns)),
            status=self.source.as_text("status"),
        )

    def _json(self, rows: list[Row], left_out: set[str]) -> str:
        return orjson.dumps([self.unmapping.theirs(row, left_out) for row in rows]).decode()
