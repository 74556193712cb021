"""Reads rows as Debezium would give them, a few at a time, so that memory stays flat."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import repeat
from typing import Any

import orjson
import psycopg
from psycopg import sql

from pipeline.changes.mapping import EXTRAS, Extras, Row
from pipeline.changes.values import Unreadable
from pipeline.limits import ROW_CHARACTERS, TEXT_CHARACTERS, within
from pipeline.postgres.connection import Connection
from pipeline.postgres.fitting import JSON
from pipeline.postgres.partitions import with_partitions
from pipeline.postgres.source import SourceTable

More = Mapping[str, sql.Composable]  # further values to select, by name

VERSION = "xmin"  # differs between any two versions of a row
_NO_MORE: More = {}
_DOUBLE = Unreadable("bad-value", "is the same in several rows")
_HUGE = Unreadable("too-large", f"is over the limit of {ROW_CHARACTERS:,} characters")
_ROWS_SEEN, _VALUES_SEEN = 10_000, 30
_ROWS_AT_ONCE = 50 if psycopg.capabilities.has_stream_chunked() else 1


def scan(
    connection: Connection, source: SourceTable, tenant: str | None = None, more: More = _NO_MORE
) -> Generator[Row, None, None]:
    return _select(connection, source, [*source.their_types], _of_tenant(source, tenant), (), more)


def scan_keys(
    connection: Connection, source: SourceTable, tenant: str | None = None
) -> Generator[Row, None, None]:
    """Only each row's key and tenant."""
    return keys_where(connection, source, _of_tenant(source, tenant))


def keys_where(
    connection: Connection, source: SourceTable, where: sql.Composable
) -> Generator[Row, None, None]:
    columns = source.mapping.columns([*source.table.key, "tenant_id"])
    return _select(connection, source, columns, where)


def whole(
    connection: Connection, source: SourceTable, where: sql.Composable
) -> Generator[tuple[str, ...], None, None]:
    """Each row's key, and all its columns as JSON."""
    key = source.as_text(source.table.key[0])
    query = sql.SQL("SELECT {}, to_jsonb(whole_row)::text FROM {} whole_row WHERE {}")
    return stream(connection, query.format(key, source.identifier, where))


def values_of(
    connection: Connection,
    source: SourceTable,
    keys: Iterable[str],
    value: sql.Composable,
    where: sql.Composable,
) -> list[tuple[str, str]]:
    """The key, and a value as text, of the rows with these keys that meet the condition."""
    keyed, given = _keyed(source, keys)
    query = sql.SQL("SELECT {}, ({})::text FROM {} WHERE {} AND {}").format(
        source.as_text(source.table.key[0]), value, source.identifier, keyed, where
    )
    with psycopg.RawCursor(connection) as cursor:
        return cursor.execute(query, given, prepare=False).fetchall()


def delete(
    connection: Connection, source: SourceTable, keys: list[str], where: sql.Composable
) -> int:
    """The rows with these keys that meet the condition. Returns how many."""
    keyed, given = _keyed(source, keys)
    query = sql.SQL("DELETE FROM {} WHERE {} AND {}").format(source.identifier, keyed, where)
    with psycopg.RawCursor(connection) as cursor:
        return cursor.execute(query, given).rowcount


def read(
    connection: Connection, source: SourceTable, keys: Iterable[str], more: More = _NO_MORE
) -> Generator[Row, None, None]:
    """The rows with these keys, each with its VERSION."""
    columns = [*source.their_types, VERSION]
    found = _select(connection, source, columns, *_keyed(source, keys), more)
    return found if source.unique else _marking_doubles(source, found)


def _keyed(source: SourceTable, keys: Iterable[str]) -> tuple[sql.Composable, list[str]]:
    """A condition, and its parameters."""
    columns = source.mapping.columns(source.table.key)
    # An enum refuses a value that it lacks, so it is compared as text.
    types = [sql.Identifier(source.their_types[name].replace("enum", "text")) for name in columns]
    arrays = [
        sql.SQL("ARRAY(SELECT json_array_elements_text({}::json)::{})").format(
            sql.SQL(f"${at + 1}"), type_
        )
        for at, type_ in enumerate(types)
    ]
    compared = map(sql.SQL("{}::{}").format, map(sql.Identifier, columns), types)
    shape = "{} = ANY ({})" if len(columns) == 1 else "({}) IN (SELECT * FROM unnest({}))"
    where = sql.SQL(shape).format(sql.SQL(", ").join(compared), sql.SQL(", ").join(arrays))
    # As JSON, which is far quicker to write than an array.
    return where, [orjson.dumps(values).decode() for values in source.key_lists(keys)]


def _marking_doubles(
    source: SourceTable, found: Generator[Row, None, None]
) -> Generator[Row, None, None]:
    """Of several rows with one key none is the right one. The last to come says so."""
    seen = set()
    with closing(found):
        for row in found:
            if (key := source.table.key_of(row)) in seen:
                row[EXTRAS] = Extras({source.table.key[-1]: _DOUBLE})
            seen.add(key)
            yield row


def count(connection: Connection, source: SourceTable) -> int:
    query = sql.SQL("SELECT count(*) FROM {}").format(source.identifier)
    return int(connection.execute(query).fetchall()[0][0])


def some_values(connection: Connection, table: sql.Composable, value: sql.Composable) -> list[str]:
    """A few distinct ones from the first rows. None without the right to read, as doctor says."""
    query = sql.SQL(
        "SELECT DISTINCT left(value::text, 200) FROM (SELECT {} AS value FROM {} LIMIT {}) seen "
        "WHERE value IS NOT NULL ORDER BY 1 LIMIT {}"
    ).format(value, table, _ROWS_SEEN, _VALUES_SEEN)
    try:
        return [found for (found,) in connection.execute(query)]
    except psycopg.errors.InsufficientPrivilege:
        return []


def _of_tenant(source: SourceTable, tenant: str | None) -> sql.Composable:
    if tenant is None:
        return sql.SQL("true")
    return sql.SQL("{} = {}").format(source.as_text("tenant_id"), tenant)


def _select(
    connection: Connection,
    source: SourceTable,
    columns: list[str],
    where: sql.Composable,
    parameters: Sequence[object] = (),
    more: More = _NO_MORE,
) -> Generator[Row, None, None]:
    lists = [name for name in columns if source.their_types.get(name, "").startswith("_")]
    selected = [*(_bounded(source, name) for name in columns), *more.values()]
    query = sql.SQL("SELECT {} FROM {} WHERE {}").format(
        sql.SQL(", ").join(selected), source.identifier, where
    )
    with closing(stream(connection, query, parameters)) as values:
        found: Iterator[Row] = map(dict, map(zip, repeat([*columns, *more]), values))
        if source.mapping.plain and not lists:
            yield from found
            return
        for row in found:
            for name in lists:
                row[name] = _HUGE if row[name] == "" else row[name] and orjson.loads(row[name])
            yield source.mapping.read(row)


def _bounded(source: SourceTable, name: str) -> sql.Composable:
    """A column as text, up to just past its limit: one value of a gigabyte would end a worker."""
    column, type_ = sql.Identifier(name), source.their_types.get(name, "")
    if type_.startswith("_"):
        return sql.SQL(
            "CASE WHEN length(array_to_string({0}, ',', '')) > {1} THEN '' "
            "ELSE to_json({0})::text END"
        ).format(column, ROW_CHARACTERS)
    if type_ in ("text", "varchar", *JSON) and name not in source.mapping.columns(source.table.key):
        return sql.SQL("left({}::text, {})").format(column, TEXT_CHARACTERS + 1)
    return sql.SQL("{}::text").format(column)


def stream(
    connection: Connection,
    query: sql.Composed | sql.SQL,
    parameters: Sequence[object] = (),
) -> Generator[tuple[Any, ...], None, None]:
    with psycopg.RawCursor(connection) as cursor:
        yield from cursor.stream(query, parameters, size=_ROWS_AT_ONCE)


def committing(connection: Connection, source: SourceTable) -> set[Any]:
    """The transactions that have written to the table and may be committing just now.

    Debezium can emit a commit a moment before other sessions see it. One that is idle has not
    started to commit, so none of its changes can be in the graph.
    """
    rows = connection.execute(
        f"""SELECT l.virtualtransaction FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
        WHERE l.locktype = 'relation' AND l.granted
            AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND l.relation IN {with_partitions("%(oid)s")}
            AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
            AND coalesce(a.state, '') NOT LIKE 'idle in transaction%%'""",
        {"oid": str(source.oid)},
    )
    return {row[0] for row in rows}


def outlast(
    connection: Connection, source: SourceTable, transactions: set[Any], seconds: float
) -> set[Any]:
    """Wait until none of these transactions can be committing. Returns those that still can."""
    left = set(transactions)

    def ended() -> bool:
        left.intersection_update(committing(connection, source))
        return not left

    if left:
        within(seconds, ended, min(seconds / 50, 0.05))
    return left
