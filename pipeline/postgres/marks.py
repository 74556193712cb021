"""Stamping marks: a stamp passes through every partition, behind all that came before it."""

import uuid
from dataclasses import dataclass

from psycopg import sql

from pipeline.changes.marks import Repair
from pipeline.changes.routing import routing_values
from pipeline.changes.times import to_microseconds
from pipeline.errors import CannotRun
from pipeline.postgres.connection import NOT_SET_UP, Connection, scalar

COLUMNS = ("pipeline", "partition", "tenant_id", "source", "stamped_at", "repair")


@dataclass(frozen=True)
class Layout:
    """What setup recorded for a pipeline."""

    partitions: int
    source: str


def stamp(connection: Connection, pipeline: str, repair: Repair | None = None) -> int:
    """Stamp every partition's mark, and return the stamp in microseconds."""
    request = repair.model_dump_json() if repair else None
    moment = scalar(connection, "SELECT lineage.stamp(%s, %s)", pipeline, request)
    if moment is None:
        raise _unknown(pipeline)
    return to_microseconds(moment)


def layout(connection: Connection, pipeline: str) -> Layout | None:
    partitions, source = connection.execute(
        "SELECT count(*), min(source::text) FROM lineage.marks WHERE pipeline = %s", (pipeline,)
    ).fetchall()[0]
    return Layout(partitions, source) if partitions else None


def require_layout(connection: Connection, pipeline: str) -> Layout:
    found = layout(connection, pipeline)
    if found is None:
        raise _unknown(pipeline)
    return found


def layout_statements(
    pipeline: str, partitions: int, old: Layout | None, watched: sql.Composable
) -> list[sql.Composable]:
    source = old.source if old else str(uuid.uuid4())
    rows = sql.SQL(",\n    ").join(
        sql.SQL("({}, {}, {}, {}, {})").format(
            pipeline, partition, value, source, None if partition else watched
        )
        for partition, value in enumerate(routing_values(partitions))
    )
    insert = sql.SQL(
        "INSERT INTO lineage.marks (pipeline, partition, tenant_id, source, watched) "
        "VALUES\n    {};"
    ).format(rows)
    delete = sql.SQL("DELETE FROM lineage.marks WHERE pipeline = {};").format(pipeline)
    return [delete, insert] if old else [insert]


def watch_statement(pipeline: str, watched: sql.Composable) -> sql.Composable:
    return sql.SQL(
        "UPDATE lineage.marks SET repair = NULL, watched = {}\n"
        "    WHERE pipeline = {} AND partition = 0;"
    ).format(watched, pipeline)


def _unknown(pipeline: str) -> CannotRun:
    return CannotRun(f"This Postgres database has no pipeline named {pipeline!r}. {NOT_SET_UP}")
