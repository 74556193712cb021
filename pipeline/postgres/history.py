"""Whether history is kept, how far it is sealed, and the amendments that answers show."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Literal
from uuid import UUID

from psycopg import errors, sql

from pipeline.changes.times import to_microseconds
from pipeline.errors import PipelineError
from pipeline.limits import within
from pipeline.postgres import duties
from pipeline.postgres.connection import Connection, scalar
from pipeline.postgres.standby import Standby

# Why rows are compared with the logs, and so how a version that is found that way was seen.
Reason = Literal["unseen", "gap", "begun"]

_WAIT_SECONDS = 5
_THROUGH = """SELECT CASE WHEN is_on THEN greatest(sealed_through, since) END, pipeline IS NOT NULL
    FROM lineage.history"""
_AMENDED_LOG = """SELECT id FROM lineage.history_logs WHERE tenant_sha256 = %s
    AND EXISTS (SELECT FROM lineage.history_amendments WHERE log = id)"""
_AMENDMENTS = sql.SQL(
    """SELECT body, acknowledged FROM lineage.history_amendments WHERE log = {} AND ({})
    ORDER BY acknowledged, position LIMIT {}"""
)


@dataclass
class State:
    """The row of lineage.history."""

    id: UUID
    is_on: bool
    since: datetime
    pipeline: str | None
    slot: str | None
    offsets: dict[str, int]
    marks: dict[str, int]
    survey: Reason | None
    asked: bool
    sealed_through: datetime | None
    steps: int

    def has_sealed(self, stamp: int) -> bool:
        return bool(self.sealed_through and to_microseconds(self.sealed_through) >= stamp)


_STATE = f"SELECT {', '.join(field.name for field in fields(State))} FROM lineage.history"


def state(connection: Connection, *, locked: bool = False) -> State | None:
    """None before its migration."""
    if not scalar(connection, "SELECT to_regclass('lineage.history') IS NOT NULL"):
        return None
    found = connection.execute((_STATE + " FOR UPDATE" * locked).encode()).fetchone()
    return State(*found) if found else None


def kept(connection: Connection) -> State | None:
    found = state(connection)
    return found if found and found.is_on else None


def switch_statement(on: bool) -> sql.Composable:
    """What the stream has from before may have been erased meanwhile, so it is not read."""
    if not on:
        return sql.SQL("UPDATE lineage.history SET is_on = false;")
    return sql.SQL(
        "UPDATE lineage.history SET is_on = true, since = clock_timestamp(), offsets = '{}', "
        "marks = '{}' WHERE NOT is_on;"
    )


def await_sealer(postgres: Standby, stamp: int, seconds: float | None) -> None:
    """Gives a running sealer a moment, so that an answer can show what was just amended."""

    def done(connection: Connection) -> bool:
        found = kept(connection)
        if found is None or found.has_sealed(stamp):
            return True
        return not duties.is_taken(connection, duties.Duty.KEEPING)

    most = _WAIT_SECONDS if seconds is None else min(seconds, _WAIT_SECONDS)
    with suppress(PipelineError):
        within(most, lambda: postgres.read(done), 0.005)


def tenant_key(tenant: str) -> bytes:
    return hashlib.sha256(tenant.encode()).digest()


def about(flows: Iterable[str | None], outcomes: Iterable[str]) -> list[int]:
    names = {*(f"flow {one}" for one in flows if one), *(f"outcome {one}" for one in outcomes)}
    return [int.from_bytes(hashlib.sha256(n.encode()).digest()[:8], signed=True) for n in names]


def amendments(
    connection: Connection, tenant: str, where: Callable[[], sql.Composable], limit: int
) -> tuple[datetime | None, list[tuple[str, bool]]]:
    """How far they are known, if history is on. Then each as JSON, and whether it is
    acknowledged; those come last."""
    try:
        through, has_begun = connection.execute(_THROUGH).fetchone() or (None, False)
    except errors.UndefinedTable:
        return None, []
    # Where none was ever kept, a role needs no right to read it.
    if not (log := has_begun and scalar(connection, _AMENDED_LOG, tenant_key(tenant))):
        return through, []
    query = _AMENDMENTS.format(log, where(), limit)
    return through, connection.execute(query, prepare=False).fetchall()


def concerning(flows: Iterable[str | None], outcomes: Iterable[str]) -> sql.Composable:
    return sql.SQL("about && {}::bigint[]").format(f"{{{str(about(flows, outcomes))[1:-1]}}}")


def during(since: datetime | None, until: datetime | None) -> sql.Composable:
    """An earlier row may be a cause of the period's, so it counts until it is acknowledged."""
    return sql.SQL(
        "coalesce(dated < {}::timestamptz, true) "
        "AND (coalesce(dated >= {}::timestamptz, true) OR NOT acknowledged)"
    ).format(until, since)
