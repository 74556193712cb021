"""Keeps erased rows out of the graph, although the log may still have them.

Nothing says which rows were erased, only when the last ones were. So a batch with an older record
writes its rows as Postgres has them now. What changes after that follows in the log.
"""

import time
from collections import defaultdict
from functools import partial

from confluent_kafka import Message

from pipeline.bookkeeping import replays
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.bookkeeping.letters import Letter
from pipeline.changes.envelope import Change, Decoder
from pipeline.changes.mapping import ColumnMapping, Row, extras_of
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun, TryLater
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, erasures, marks, rows
from pipeline.postgres.connection import Connection
from pipeline.postgres.source import SourceTable
from pipeline.postgres.standby import Standby
from pipeline.projections import ALL_TABLES
from pipeline.projections.checks import tenant_of
from pipeline.projections.edits import Edits, Rejection
from pipeline.projections.kinds import Table
from pipeline.settings import Settings
from pipeline.worker.fold.batch import Batch

_SECOND = 1_000_000
_LIVE = _SECOND  # a batch this young asks nothing, so that a stream that keeps up pays nothing
_VISIBLE = 60 * _SECOND  # by then other sessions see a commit that Debezium has emitted
_UNDATED = 24 * 3600 * _SECOND  # how long a row with no commit time may have taken to reach Kafka
_COMMIT_SECONDS = 0.1

Present = dict[str, dict[str, Row]]  # by table name and key


class Sieve:
    def __init__(
        self,
        settings: Settings,
        mapping: ColumnMapping,
        graph: Graph,
        identity: Identity,
        decoder: Decoder,
    ) -> None:
        self._settings = settings
        self._mapping = mapping
        self._graph = graph
        self._identity = identity
        self._decoder = decoder
        self._erased_at: int | None = None
        self._postgres = Standby(settings)

    def doubt(self) -> None:
        """A partition goes on from elsewhere, perhaps from before an erasure a moment ago."""
        self._erased_at = None

    def sift(self, batch: Batch) -> list[Letter]:
        """Changes the batch. Returns the letters of bad rows that none of its records shows.

        Without Postgres a replay waits. Records that come for the first time go on as they are.
        """
        keys = _named(batch)
        if not self._settings.has_postgres or not (keys or batch.repairs):
            return []
        try:
            if not self._predates_erasure(batch):
                return []
            present = self._read(batch, keys) if keys else {}
        except (CannotRun, TryLater) as error:
            at = batch.start
            if at.next_offset < replays.end(self._graph, self._identity, at.partition):
                raise TryLater(f"A replay must ask Postgres what was erased. {error}") from error
            return []
        batch.repairs = [(_nameless(repair, present), due) for repair, due in batch.repairs]
        _take_present(batch.edits, present)
        batch.failures = [
            (record, batch.edits.rejected.get(_row(rejection), rejection))
            for record, rejection in batch.failures
            if self._still_fails(record, rejection, batch.edits, present)
        ]
        shown, now = {rejection.row_id for _, rejection in batch.failures}, time.time_ns() // 1000
        return [Letter.of(r, now) for r in batch.edits.rejected.values() if r.row_id not in shown]

    def _predates_erasure(self, batch: Batch) -> bool:
        oldest = batch.committed_at
        if oldest is None or any(operation == "snapshot" for _, operation, _ in batch.counts):
            oldest = min(oldest or 2**63, _written_at(batch.records[0]) - _UNDATED)
        if self._erased_at is None or time.time_ns() // 1000 - oldest > _LIVE:
            self._erased_at = self._postgres.read(erasures.latest)
        return self._erased_at > 0 and oldest <= self._erased_at

    def _read(self, batch: Batch, keys: dict[str, set[str]]) -> Present:
        young = time.time_ns() // 1000 - _written_at(batch.records[-1]) < _VISIBLE
        tables = self._postgres.read(self._tables)

        def rows_of(name: str, postgres: Connection) -> dict[str, Row] | None:
            source = tables[name]
            writers = rows.committing(postgres, source) if young else set()
            if rows.outlast(postgres, source, writers, _COMMIT_SECONDS):
                return None
            found = rows.read(postgres, source, keys[name])
            return {source.table.key_of(row) or "": row for row in found}

        present: Present = {}
        for name in keys.keys() & tables.keys():
            if (found := self._postgres.read(partial(rows_of, name))) is None:
                raise TryLater(f"A statement is writing to {tables[name].label}.")
            present[name] = found
        return present

    def _tables(self, postgres: Connection) -> dict[str, SourceTable]:
        if not self._settings.log.ours:
            return catalog.external_tables(postgres, self._mapping, self._settings.topics)
        source = marks.require_layout(postgres, self._settings.name).source
        if self._identity.source not in (None, source):
            raise CannotRun("LINEAGE_POSTGRES_URL names another database than the log is from.")
        return catalog.source_tables(postgres, self._mapping)

    def _still_fails(
        self, record: Message, rejection: Rejection, edits: Edits, present: Present
    ) -> bool:
        """An erased version must not be copied, even if its id is now that of another bad row."""
        name, key, _ = row = _row(rejection)
        if not key or name not in present:
            return True
        if row not in edits.rejected:
            return False
        change, table = self._decoder.read(record), ALL_TABLES[name]
        return isinstance(change, Change) and _alike(table, change.after or {}, present[name][key])


def _written_at(record: Message) -> int:
    return max(record.timestamp()[1], 0) * 1000


def _row(rejection: Rejection) -> tuple[str, str, str | None]:
    return rejection.table or "", rejection.key or "", rejection.tenant


def _named(batch: Batch) -> dict[str, set[str]]:
    """By table, the keys that the batch would leave in the graph."""
    keys = defaultdict(set, {t.name: set(puts) for t, puts in batch.edits.puts.items() if puts})
    for _, rejection in batch.failures:
        if rejection.table and rejection.key:
            keys[rejection.table].add(rejection.key)
    for repair, _ in batch.repairs:
        if repair.table and repair.keys:
            keys[repair.table].update(repair.keys)
    return keys


def _nameless(repair: Repair, present: Present) -> Repair:
    """One that may name what was erased gives way to a wider one."""
    gone = set(repair.keys or ()) - present.get(repair.table or "", {}).keys()
    return (
        repair.model_copy(update={"keys": None, "tenant": None})
        if gone or repair.tenant
        else repair
    )


def _take_present(edits: Edits, present: Present) -> None:
    """A row that is now another tenant's is left to that tenant's writer, if it has one."""
    for name, found in present.items():
        table = ALL_TABLES[name]
        puts, inserted = edits.puts[table], edits.inserted[table]
        written = [(key, put.properties["tenant_id"]) for key, put in puts.items()]
        written += [(key, tenant) for of, key, tenant in edits.rejected if of == name]
        for key, tenant in written:
            row, bad = found.get(key), edits.rejected.get((name, key, tenant))
            if row is None or tenant_of(row) != tenant:
                edits.drop(table, key, tenant)
                inserted.discard(key)
                if row and edits.authority == "key":
                    edits.put(table, key, tenant_of(row), row)
            elif not (bad and bad.code == "refused"):  # Neo4j would only refuse it again
                old, was_inserted = puts.get(key), key in inserted
                if not edits.put(table, key, tenant, row) and was_inserted and puts[key] == old:
                    inserted.add(key)


def _alike(table: Table, one: Row, other: Row) -> bool:
    """In their texts. Times and numbers are spelled in several ways."""
    texts = [name for name, type_ in table.columns.items() if type_ in ("id", "text", "json")]
    extras = extras_of(other)
    return all(str(one.get(name)) == str(other.get(name)) for name in texts) and all(
        value == extras.get(name) for name, value in extras_of(one).items() if type(value) is str
    )
