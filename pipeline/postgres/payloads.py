"""What one tenant's outcomes say in their `payload`, which never leaves Postgres."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import orjson
from psycopg import sql

from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import BadInput
from pipeline.postgres import catalog, rows
from pipeline.postgres.connection import Connection
from pipeline.postgres.fitting import JSON
from pipeline.projections.lineage import OUTCOMES

_INDEXED = 100  # characters of a session or a user, as in schemas/sql
_NO_VALUES = ["input_tokens", "output_tokens", "attributes", "events", "span_id"]
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})")
_ANY = sql.SQL("payload IS NOT NULL")


def says(fact: object, value: str) -> bool:
    """An id may be recorded as a number."""
    return fact is not None and str(fact) == value


class Payloads:
    def __init__(self, connection: Connection, mapping: ColumnMapping, tenant: str) -> None:
        self._connection, self._tenant = connection, tenant
        source = catalog.find(connection, OUTCOMES, mapping)
        column = catalog.column_types(connection, source.oid).get("payload") if source else None
        self._source = source if column and column[0] in JSON else None

    def whole(self, id_: str) -> Any:
        return self._read([id_], sql.SQL("payload")).get(id_)

    def facts(self, ids: Collection[str], names: Sequence[str]) -> dict[str, list[Any]]:
        """By outcome, the values under these keys. One without a payload is left out."""
        values = sql.SQL(", ").join(sql.SQL("payload -> {}").format(name) for name in names)
        return self._read(ids, sql.SQL("jsonb_build_array({})").format(values))

    def of_version(self, ids: Collection[str], version: str) -> list[str]:
        said = sql.SQL("payload ->> 'version' = {}").format(version)
        return [*self._read(ids, sql.SQL("true"), said)]

    def _read(
        self, ids: Collection[str], value: sql.Composable, where: sql.Composable = _ANY
    ) -> dict[str, Any]:
        if not (self._source and ids):
            return {}
        where = sql.SQL("{} AND {}").format(self._own, where)
        found = rows.values_of(self._connection, self._source, ids, value, where)
        read = {}
        for id_, text in found:
            # Postgres allows any depth and any number, which orjson would round.
            with suppress(ValueError, RecursionError):
                read[id_] = json.loads(text)
        return read

    def where(self, name: str, value: str, limit: int) -> list[str]:
        """Some outcomes with this session or user."""
        said = "left(payload::jsonb ->> {0}, {2}) = left({1}, {2}) AND payload::jsonb ->> {0} = {1}"
        return self._ids(sql.SQL(said).format(name, value, _INDEXED), name, limit)

    def retrieving(self, document: str) -> list[str]:
        said = "payload::jsonb ? 'documents' AND payload::jsonb -> 'documents' @> {}"
        return self._ids(sql.SQL(said).format(orjson.dumps([document]).decode()), "document")

    def holding(self, value: str) -> list[str]:
        """At any depth. No index serves this."""
        given = {"text": value, "number": value}
        variables = orjson.dumps(
            given | ({"number": orjson.Fragment(value)} if _NUMBER.fullmatch(value) else {})
        )
        # A search of its text is far quicker, and rules nearly all out.
        said = """strpos(payload::text, {0}) > 0 AND jsonb_path_exists(
            CASE jsonb_typeof(payload::jsonb) WHEN 'object' THEN payload::jsonb - {1}::text[]
            ELSE payload::jsonb END, '$.** ? (@ == $text || @ == $number)', {2})"""
        plain = max(re.findall(r"[0-9A-Za-z]*", value), key=len)
        where = sql.SQL(said).format(plain, _NO_VALUES, variables.decode())
        return self._ids(where, "value") if self._source else []

    def require(self, what: str) -> None:
        if self._source is None:
            raise BadInput(f"The outcomes have no payload, in which a {what} would be recorded.")

    def _ids(self, where: sql.Composable, what: str, limit: int | None = None) -> list[str]:
        self.require(what)
        assert self._source
        query = sql.SQL("SELECT {} FROM {} WHERE {} AND {} LIMIT {}").format(
            self._source.as_text("outcome_id"), self._source.identifier, self._own, where, limit
        )
        return [id_ for (id_,) in self._connection.execute(query)]

    @property
    def _own(self) -> sql.Composable:
        assert self._source
        return sql.SQL("{} = {}").format(self._source.as_text("tenant_id"), self._tenant)
