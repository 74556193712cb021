"""What the catalog says of a table. It changes when DDL changes rows without an event."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import orjson
import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from pipeline.changes.mapping import ColumnMapping, TableMapping
from pipeline.postgres.connection import Connection, scalar
from pipeline.projections import ALL_TABLES
from pipeline.settings.shipped import shipped

Shape = dict[str, Any]  # schema, table and columns; and facts, once it has been looked at


def unseen(mapping: TableMapping, schema: str) -> Shape:
    """It names columns that the table lacks too, since they are read once it has them."""
    extras = [name for extra in mapping.extras.values() for name in extra.columns]
    columns = {*mapping.columns(ALL_TABLES[mapping.name].columns), *extras}
    return {"schema": schema, "table": mapping.table, "columns": sorted(columns)}


def to_watch(mapping: ColumnMapping, schemas: Mapping[str, str]) -> dict[str, Shape]:
    return {n: unseen(mapping.by_name[n], schemas[n]) for n in ALL_TABLES if n in schemas}


def watched(connection: Connection, pipeline: str) -> dict[str, Shape]:
    """What the pipeline's stamps look at, without the facts."""
    # Through JSON, since the column comes with a migration.
    query = "SELECT to_jsonb(m) FROM lineage.marks m WHERE pipeline = %s AND partition = 0"
    tables = (scalar(connection, query, pipeline) or {}).get("watched") or {}
    return {name: without_facts(shape) for name, shape in tables.items()}


def without_facts(shape: Shape) -> Shape:
    return {key: value for key, value in shape.items() if key != "facts"}


def as_they_are(tables: Mapping[str, Shape]) -> sql.Composable:
    """An expression for these tables with their facts."""
    return sql.SQL(
        "(SELECT jsonb_object_agg(key, shape) FROM jsonb_each({}), lineage.shape(value))"
    ).format(orjson.dumps(tables).decode())


def look(connection: Connection, known: Shape) -> tuple[Shape, bool]:
    """What `lineage.shape` gives, in a database that need not have anything of ours."""
    with psycopg.RawCursor(connection) as cursor:
        shape, changed = cursor.execute(_query(), [Jsonb(known)]).fetchall()[0]
    return shape, changed


@cache
def _query() -> bytes:
    return shipped("schemas/sql/0009_table_changes.sql").read_bytes().split(b"$shape$")[1]
