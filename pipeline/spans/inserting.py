"""Adds many rows to the captured tables, and finishes unfinished outcomes."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

import orjson
import psycopg
from psycopg import sql

from pipeline.changes.mapping import Row
from pipeline.postgres.connection import Connection, scalar
from pipeline.postgres.source import SourceTable
from pipeline.record.statuses import Result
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
        self.source, self._key = source, source.table.key[0]
        self.unmapping = Unmapping(connection, source, ours, results)
        self._has_trigger = scalar(
            connection,
            "SELECT true FROM pg_trigger WHERE tgrelid = %s AND tgname = 'lineage_finish'",
            source.oid,
        )
        columns, key = self.unmapping.columns, source.mapping.column(self._key)
        self._changed = [name for name in columns if name not in (key, "tenant_id")]
        parts = {
            "table": source.identifier,
            "key": sql.Identifier(key),
            "names": sql.SQL(", ").join(map(sql.Identifier, columns)),
            "changed": sql.SQL(", ").join(map(sql.Identifier, self._changed)),
            "status": source.as_text("status"),
        }
        self._insert = sql.SQL(
            f"""WITH new AS (INSERT INTO {{table}} ({{names}}) SELECT {{names}} FROM {_GIVEN}
            ON CONFLICT DO NOTHING RETURNING {{key}}) SELECT array_agg({{key}}::text) FROM new"""
        ).format(**parts)
        self._update = sql.SQL(
            f"""UPDATE {{table}} SET ({{changed}}) = (SELECT {{changed}} FROM {_GIVEN})
            WHERE {{key}} = $2 AND {{status}} = $3"""
        ).format(**parts)

    def insert(self, connection: Connection, rows: list[Row], left_out: set[str]) -> set[str]:
        """Returns the keys of the new ones. A row whose key is there already changes nothing."""
        rows = sorted(rows, key=itemgetter(self._key))  # or two tries could deadlock
        added: set[str] = set()
        with psycopg.RawCursor(connection) as cursor:
            for at in range(0, len(rows), _AT_ONCE):
                given = self._json(rows[at : at + _AT_ONCE], left_out)
                added.update(cursor.execute(self._insert, [given]).fetchall()[0][0] or ())
        return added

    def finish(self, connection: Connection, row: Row, status: str) -> bool:
        """Replaces the outcome that has this unfinished status, if this role can."""
        if self._has_trigger:
            query = "SELECT set_config('lineage.finishing', %s::text[]::text, true)"
            connection.execute(query, [self._changed])
            self.insert(connection, [row], set())
            return bool(scalar(connection, "SELECT current_setting('lineage.finishing') = 'done'"))
        try:
            with connection.transaction(), psycopg.RawCursor(connection) as cursor:
                given = self._json([row], set()), row[self._key], status
                return cursor.execute(self._update, given).rowcount > 0
        except (psycopg.ProgrammingError, psycopg.IntegrityError, psycopg.NotSupportedError):
            return False  # it lacks the right, or a trigger forbids updates

    def _json(self, rows: list[Row], left_out: set[str]) -> str:
        return orjson.dumps([self.unmapping.theirs(row, left_out) for row in rows]).decode()
