"""Commits a batch: its dead letters first, then its edits and checkpoint in one transaction."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from confluent_kafka import Message
from neo4j import Transaction

from pipeline.bookkeeping import checkpoints, letters, repair_queue
from pipeline.bookkeeping.checkpoints import Checkpoint, Fenced, Identity
from pipeline.bookkeeping.letters import Letter
from pipeline.changes.keys import fits_index
from pipeline.changes.marks import repairs_of
from pipeline.errors import BadRecord, TryLater
from pipeline.graph import stored, writer
from pipeline.graph.connection import Graph, OutOfMemory, Refused, TooMuch, may_be_a_rows_fault
from pipeline.projections import TABLES
from pipeline.projections.edits import Edits, short_id
from pipeline.projections.kinds import Element, NodeKind
from pipeline.settings import Settings
from pipeline.settings.guarantees import Log
from pipeline.telemetry import metrics
from pipeline.telemetry.health import Pulse
from pipeline.telemetry.logs import log
from pipeline.worker.copying import Copier
from pipeline.worker.fold.batch import Batch, Fold
from pipeline.worker.fold.keyed import Held
from pipeline.worker.indexes import Indexes
from pipeline.worker.sieve import Sieve

_WARNINGS = 100


class Committer:
    """After TryLater a part of a batch may have been committed: read the checkpoint again."""

    def __init__(
        self,
        settings: Settings,
        guarantees: Log,
        identity: Identity,
        graph: Graph,
        fold: Fold,
        sieve: Sieve,
        pulse: Pulse,
    ) -> None:
        self._settings, self._log, self._identity = settings, guarantees, identity
        self._graph, self._fold, self._sieve, self._pulse = graph, fold, sieve, pulse
        self._copier = Copier(settings, graph, identity)
        self._indexes = Indexes(settings, graph)
        self._warned: set[tuple[str, str]] = set()

    def commit(self, batch: Batch) -> Checkpoint:
        self._pulse.beat()  # halving a batch can take many timeouts, and is not being stuck
        failed = self._sieve.sift(batch)
        failed += self._copier.copy(batch.failures, batch.start.partition)
        self._write([batch], batch.edits, failed)
        return batch.checkpoint

    def commit_together(self, batches: Sequence[Batch]) -> bool:
        """Several partitions' small batches in one transaction, since most of its cost is fixed.

        Returns False, with nothing written, if they have to be committed one by one.
        """
        edits = Edits()
        if any(batch.failures or self._sieve.sift(batch) for batch in batches):
            return False
        if not all(edits.absorb(batch.edits) for batch in batches):
            return False
        try:
            self._write(batches, edits, [])
        except (Refused, TooMuch, Fenced):
            return False
        return True

    def commit_in_halves(
        self, records: Sequence[Message], start: Checkpoint, error: Refused | TooMuch
    ) -> Checkpoint:
        """After that error. A record that Neo4j will not take becomes a dead letter."""
        if len(records) == 1:
            if not may_be_a_rows_fault(error, lambda: len(records[0])):
                raise error
            return self._blame(records[0], start)
        middle = len(records) // 2
        for half in records[:middle], records[middle:]:
            try:
                start = self.commit(self._fold(half, start))
            except (Refused, TooMuch) as again:
                start = self.commit_in_halves(half, start, again)
        return start

    def next_batch(self) -> None:
        """What was copied for the last one need no longer be remembered."""
        self._copier.forget()

    def doubt(self) -> None:
        """A partition goes on from elsewhere."""
        self._sieve.doubt()

    def _write(self, batches: Sequence[Batch], edits: Edits, failed: list[Letter]) -> None:
        source = next((batch.source for batch in batches if batch.source), None)
        identity = replace(self._identity, source=source)
        held_at = min(batch.start.complete_through for batch in batches)

        def readable() -> list[str]:
            places = ((b.start.partition, record.offset()) for b in batches for record in b.records)
            ids = {short_id(identity.topic_id, *place) for place in places}
            return list(ids - {letter.id for letter in failed})

        def write(tx: Transaction) -> None:
            if not self._log.one_writer_per_tenant:
                checkpoints.lock_partitions(tx, self._identity, [0])
            moves = [(batch.start.next_offset, batch.checkpoint) for batch in batches]
            checkpoints.advance_all(tx, identity, moves)
            # By repr, because a NaN equals nothing.
            if any(repr(held(tx, batch.partial)) != repr(batch.held) for batch in batches):
                raise Fenced("A repair has changed values that this batch would keep.")
            queue = [request for batch in batches for request in batch.repairs]
            for table, keys in writer.write(tx, edits).items():
                reason = "two tenants have used one key"
                queue += [(repair, None) for repair in repairs_of(table.name, keys, reason)]
            for repair, due in sorted(queue, key=lambda request: request[0].id):
                repair_queue.enqueue(tx, repair, held_at=held_at, due=due)
            letters.record(tx, failed)
            letters.remove_of_forgotten(tx, edits)
            if letters.any_open(tx):
                letters.resolve(tx, edits)
                letters.resolve_records(tx, readable)

        self._indexes.prepare(edits)
        try:
            self._graph.write(write)
        except Exception:
            self._indexes.doubt()
            raise
        for batch in batches:
            self._report(batch)

    def _blame(self, record: Message, start: Checkpoint) -> Checkpoint:
        """A record is at fault only if Neo4j takes another write, and then refuses it again."""
        try:
            self._graph.write(lambda tx: checkpoints.probe(tx, self._identity, start.partition))
            try:
                return self.commit(self._fold([record], start))
            except (Refused, OutOfMemory) as error:
                if not may_be_a_rows_fault(error, lambda: len(record)):
                    raise
                refused = {record.offset() or 0: BadRecord("refused", str(error))}
                return self.commit(self._fold([record], start, refused=refused))
        except Refused as error:
            raise TryLater(f"Neo4j refuses writes, whatever they hold. {error}") from error

    def _report(self, batch: Batch) -> None:
        if batch.committed_at:
            metrics.COMMIT_TO_GRAPH.observe(max(time.time() - batch.committed_at / 1e6, 0))
        for labels, count in batch.counts.items():
            metrics.EVENTS.labels(*labels).inc(count)
        for table in batch.floods:
            log.error(
                "a flood of dead letters; all other rows go on. See `lineage dlq list`",
                table=table,
                partition=batch.start.partition,
                over=self._settings.dead_letter_limit,
            )
        for warning in batch.warnings - self._warned:
            if len(self._warned) < _WARNINGS:
                self._warned.add(warning)
                log.warning(warning[0], table=warning[1])


def held(tx: Transaction, keys: Mapping[str, list[str]]) -> Held:
    """What the graph has of these rows, by table."""
    found = {}
    for name, wanted in keys.items():
        possible = [key for key in set(wanted) if fits_index(key) and "\0" not in key]
        for one in stored.read_in(tx, TABLES[name].kinds, possible):
            if "placeholder" not in one.properties:
                edge = None if isinstance(TABLES[name].kinds[0], NodeKind) else one.shape
                properties = dict(sorted(one.properties.items()))
                found[name, one.key] = Element(properties, tuple(edge) if edge else None)
    return dict(sorted(found.items()))
