"""Sets rows right: lock the checkpoints, read the rows, write them through the projection."""

import time
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from operator import length_hint
from typing import Any

from neo4j import Transaction

from pipeline.bookkeeping import letters
from pipeline.bookkeeping.letters import Letter
from pipeline.changes.mapping import Row, extras_of
from pipeline.changes.values import size_of
from pipeline.errors import BadRecord, TryLater
from pipeline.graph import sweep, writer
from pipeline.graph.connection import OutOfMemory, Refused, TooMuch, may_be_a_rows_fault
from pipeline.limits import RECORD_BYTES
from pipeline.postgres import rows
from pipeline.postgres.connection import Connection
from pipeline.postgres.source import SourceTable
from pipeline.projections.checks import tenant_of
from pipeline.projections.edits import Edits
from pipeline.projections.kinds import NodeKind
from pipeline.reconcile.ledger import Entry, expected_entry
from pipeline.reconcile.sides import Sides

CHUNK = 5_000
_LOCKED_WAIT_SECONDS = 0.1
_UNLOCKED_WAIT_SECONDS = 600


def rewrite(
    sides: Sides, source: SourceTable, keys: list[str], partition: int | None = None
) -> dict[str, Entry]:
    """Make the graph show these keys as Postgres has them now. Safe beside live workers.

    With `partition`, only that partition is locked, and only its rows are written, as its worker
    would write inserts. So an outdated edge may stay beside the new one, and a comparison has to
    follow. Returns the fingerprints of the rows that it projected.
    """
    if source.table.attached:
        keys = list(dict.fromkeys(map(source.table.row_key, keys)))
    if len(keys) <= CHUNK:
        written: dict[str, Entry] = {}
        try:
            while keys:
                keys = _write_once(sides, source, keys, partition, written)
            return written
        except (Refused, TooMuch) as error:
            if len(keys) == 1:
                if not _may_be_at_fault(sides, source, keys, error):
                    raise
                _blame(sides, source, keys, partition)
                return {}
    half = len(keys) // 2
    return rewrite(sides, source, keys[:half], partition) | rewrite(
        sides, source, keys[half:], partition
    )


def _may_be_at_fault(sides: Sides, source: SourceTable, keys: list[str], error: Exception) -> bool:
    return may_be_a_rows_fault(
        error, lambda: sum(map(_size, rows.read(sides.postgres, source, keys)))
    )


def _size(row: Row) -> int:
    return sum(map(length_hint, row.values())) + size_of(extras_of(row).values())


def _blame(sides: Sides, source: SourceTable, keys: list[str], partition: int | None) -> None:
    while keys:
        try:
            keys = _write_once(sides, source, keys, partition, {})
        except (Refused, OutOfMemory) as error:
            if not _may_be_at_fault(sides, source, keys, error):
                raise
            refusal = BadRecord("refused", str(error))
            keys = _write_once(sides, source, keys, partition, {}, refusal)


def _write_once(
    sides: Sides,
    source: SourceTable,
    keys: list[str],
    partition: int | None,
    written: dict[str, Entry],
    refusal: BadRecord | None = None,
) -> list[str]:
    """Returns the keys that must be written again, because what we read may have been stale."""
    postgres = sides.postgres

    def write(tx: Transaction) -> tuple[set[Any], dict[str, str], Edits]:
        # A commit may have reached the graph before Postgres shows it. Nearly always it is
        # enough to wait a moment; a slow writer is waited for after the locks are released.
        open_writers = rows.committing(postgres, source)
        open_writers = rows.outlast(postgres, source, open_writers, _LOCKED_WAIT_SECONDS)
        found = _read(postgres, source, keys)
        versions = {key: row.pop(rows.VERSION) for key, row in found.items()}
        edits = _project(sides, source, keys, found, partition, refusal)
        for kind in source.table.kinds:
            if edits.authority == "key" and isinstance(kind, NodeKind):
                sweep.remove_extra_labels(tx, kind, keys)
        writer.write(tx, edits)
        now = time.time_ns() // 1000
        letters.record(tx, (Letter.of(rejection, now) for rejection in edits.rejected.values()))
        letters.resolve(tx, edits)
        return open_writers, versions, edits

    open_writers, versions, edits = sides.locked(write, None if partition is None else [partition])
    stale = _changed_since(postgres, source, keys, versions, open_writers) if open_writers else []
    puts = edits.puts[source.table]
    for key in stale:
        puts.pop(key, None)
    if source.table.attached:
        puts = {own: one for key, put in puts.items() for own, one in put.owned(key).items()}
    name = source.table.name
    written |= {key: expected_entry(name, key, put) for key, put in puts.items()}
    return stale


def _changed_since(
    postgres: Connection,
    source: SourceTable,
    keys: list[str],
    versions: dict[str, str],
    open_writers: set[Any],
) -> list[str]:
    if rows.outlast(postgres, source, open_writers, _UNLOCKED_WAIT_SECONDS):
        raise TryLater(f"A statement has been writing to {source.label} for ten minutes.")
    now = {source.table.key_of(r): r[rows.VERSION] for r in rows.read(postgres, source, keys)}
    return [key for key in keys if now.get(key) != versions.get(key)]


def _read(postgres: Connection, source: SourceTable, keys: list[str]) -> dict[str, Row]:
    found, size = {}, 0
    with closing(rows.read(postgres, source, keys)) as reading:
        for row in reading:
            found[source.table.key_of(row) or ""] = row
            size += _size(row)
            if size > RECORD_BYTES and len(keys) > 1:
                raise TooMuch("These rows are too large for one transaction.")
    return found


def _project(
    sides: Sides,
    source: SourceTable,
    keys: Iterable[str],
    found: dict[str, Row],
    partition: int | None,
    refusal: BadRecord | None,
) -> Edits:
    @cache
    def is_ours(tenant: str | None) -> bool:
        if partition is None or tenant is None:
            return partition is None
        return source.partition_of(tenant, sides.identity.partitions) == partition

    edits = Edits("key" if partition is None else "tenant")
    for key in keys:
        row = found.get(key)
        if not is_ours(tenant := tenant_of(row)):
            continue
        if row is None:
            edits.drop(source.table, key, None)
        elif refusal:
            edits.reject(source.table, key, tenant, row, refusal)
        else:
            edits.put(source.table, key, tenant, row, inserted=partition is not None)
    return edits
