"""Applies batches: dead letters first, then the data and the checkpoint in one transaction."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from confluent_kafka import Message
from neo4j import Transaction

from pipeline.bookkeeping import checkpoints, letters
from pipeline.bookkeeping import repair_queue as repairs
from pipeline.bookkeeping.checkpoints import Checkpoint, Fenced, Identity
from pipeline.bookkeeping.letters import Letter
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.marks import repairs_of
from pipeline.errors import BadRecord, TryLater
from pipeline.graph import stored, writer
from pipeline.graph.connection import Graph, OutOfMemory, Refused, TooMuch, may_be_a_rows_fault
from pipeline.projections import TABLES
from pipeline.projections.edits import Edits, Rejection, short_id
from pipeline.projections.keys import fits_index
from pipeline.projections.kinds import Element, NodeKind
from pipeline.settings import Settings
from pipeline.stream.dead_letters import DeadLetterTopic, Failed
from pipeline.stream.schema_registry import decoder_for
from pipeline.telemetry import metrics
from pipeline.telemetry.health import Pulse
from pipeline.telemetry.logs import log
from pipeline.worker.fold.ahead import Ahead
from pipeline.worker.fold.batch import Batch
from pipeline.worker.fold.keyed import Held
from pipeline.worker.memory import MemorySchema
from pipeline.worker.misread import Misread
from pipeline.worker.sieve import Sieve

_WARNINGS = 100


class Projector:
    """Where partitions may share a tenant, writers go `in_turns`, as escalation counts need."""

    def __init__(
        self,
        settings: Settings,
        mapping: ColumnMapping,
        graph: Graph,
        identity: Identity,
        *,
        in_turns: bool = False,
        pulse: Pulse | None = None,
    ) -> None:
        self._pulse = pulse or Pulse()
        self._in_turns = in_turns or settings.external
        self._decoder = decoder_for(settings, mapping)
        self._warned: set[tuple[str, str]] = set()
        self._settings = settings
        self._mapping = mapping
        self._graph = graph
        self._identity = identity
        self._dead_letters = DeadLetterTopic(settings)
        self._ahead = Ahead(self._fold)
        self._misread = Misread(settings, mapping)
        self._memory = MemorySchema(settings, graph)
        self._sieve = Sieve(settings, mapping, graph, identity, self._decoder)
        self._copied: dict[int, tuple[int, int]] = {}  # by offset, so that halving copies once

    def apply(
        self, records: Sequence[Message], start: Checkpoint, following: Sequence[Message] = ()
    ) -> Checkpoint:
        """Apply one partition's records, and return the new checkpoint.

        After TryLater some may have been applied: read the checkpoint again. `following` is the
        batch that will probably come next.
        """
        self._copied.clear()
        with metrics.BATCH_SECONDS.time():
            checkpoint = self._apply(records, start, following)
        metrics.BATCH_RECORDS.observe(len(records))
        return checkpoint

    def apply_together(
        self, parts: Sequence[tuple[Sequence[Message], Checkpoint]]
    ) -> list[Checkpoint] | None:
        """Several partitions' small batches in one transaction, since most of its cost is fixed.

        Returns None, with nothing written, if they have to be applied one by one.
        """
        began, edits = time.perf_counter(), Edits()
        batches = [self._ahead.get(records, start) for records, start in parts]
        if any(batch.keyed or batch.failures or self._sieve.sift(batch) for batch in batches):
            return None
        if not all(edits.absorb(batch.edits) for batch in batches):
            return None
        try:
            self._write(batches, edits, [])
        except (Refused, TooMuch, Fenced):
            return None
        metrics.BATCH_SECONDS.observe(time.perf_counter() - began)
        metrics.BATCH_RECORDS.observe(sum(len(records) for records, _ in parts))
        return [batch.checkpoint for batch in batches]

    def forget(self, partition: int) -> None:
        """Its following batch will not come after all."""
        self._ahead.forget(partition)
        self._sieve.doubt()

    def _apply(
        self, records: Sequence[Message], start: Checkpoint, following: Sequence[Message] = ()
    ) -> Checkpoint:
        try:
            return self._commit(records, start, following=following)
        except (Refused, TooMuch) as error:
            if len(records) == 1:
                if not may_be_a_rows_fault(error, lambda: len(records[0])):
                    raise
                return self._blame(records[0], start)
        half = len(records) // 2
        return self._apply(records[half:], self._apply(records[:half], start))

    def _blame(self, record: Message, start: Checkpoint) -> Checkpoint:
        """A record is at fault only if Neo4j takes another write, and then refuses it again."""
        try:
            self._graph.write(lambda tx: checkpoints.probe(tx, self._identity, start.partition))
            try:
                return self._commit([record], start)
            except (Refused, OutOfMemory) as error:
                if not may_be_a_rows_fault(error, lambda: len(record)):
                    raise
                refusal = BadRecord("refused", str(error))
                return self._commit([record], start, {record.offset() or 0: refusal})
        except Refused as error:
            raise TryLater(f"Neo4j refuses writes, whatever they hold. {error}") from error

    def _fold(
        self,
        records: Sequence[Message],
        start: Checkpoint,
        refused: dict[int, BadRecord] | None = None,
    ) -> Batch:
        return Batch(
            records,
            start,
            self._settings,
            self._mapping,
            refused,
            misread=self._misread,
            decoder=self._decoder,
            lookup=self._lookup,
        )

    def _commit(
        self,
        records: Sequence[Message],
        start: Checkpoint,
        refused: dict[int, BadRecord] | None = None,
        following: Sequence[Message] = (),
    ) -> Checkpoint:
        self._pulse.beat()  # halving a batch can take many timeouts, and is not being stuck
        batch = self._fold(records, start, refused) if refused else self._ahead.get(records, start)
        if following and not batch.keyed:  # external rows are filled in from the graph
            self._ahead.begin(following, batch.checkpoint)
        failed = self._sieve.sift(batch)
        failed += self._dead_letter(batch.failures, start.partition)
        self._write([batch], batch.edits, failed)
        return batch.checkpoint

    def _write(self, batches: list[Batch], edits: Edits, failed: list[Letter]) -> None:
        """A batch from external topics, or one with dead letters, comes alone."""
        source = next((batch.source for batch in batches if batch.source), None)
        identity, keyed = replace(self._identity, source=source), batches[0].keyed
        held_at = min(batch.start.complete_through for batch in batches)

        def readable() -> list[str]:
            places = ((b.start.partition, record.offset()) for b in batches for record in b.records)
            ids = {short_id(identity.topic_id, *place) for place in places}
            return list(ids - {letter.id for letter in failed})

        def write(tx: Transaction) -> None:
            if self._in_turns:
                checkpoints.lock_partitions(tx, self._identity, [0])
            moves = [(batch.start.next_offset, batch.checkpoint) for batch in batches]
            checkpoints.advance_all(tx, identity, moves)
            # By repr, because a NaN equals nothing.
            if keyed and repr(_held(tx, keyed.partial)) != repr(keyed.held):
                raise Fenced("A repair has changed values that this batch would keep.")
            queue = [request for batch in batches for request in batch.repairs]
            for table, keys in writer.write(tx, edits, overrule=bool(keyed)).items():
                reason = "two tenants have used one key"
                queue += [(repair, None) for repair in repairs_of(table.name, keys, reason)]
            for repair, due in sorted(queue, key=lambda request: request[0].id):
                repairs.enqueue(tx, repair, held_at=held_at, due=due)
            letters.record(tx, failed)
            letters.remove_of_deleted_memory(tx, edits)
            if letters.any_open(tx):
                letters.resolve(tx, edits, overrule=bool(keyed))
                letters.resolve_records(tx, readable)

        self._memory.prepare(edits)
        try:
            self._graph.write(write)
        except Exception:
            self._memory.doubt()
            raise
        for batch in batches:
            self._report(batch)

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

    def _lookup(self, keys: Mapping[str, list[str]]) -> Held:
        with self._graph.reading() as tx:
            return _held(tx, keys)

    def _dead_letter(self, failures: list[tuple[Message, Rejection]], lane: int) -> list[Letter]:
        """Copy the records to the dead-letter topic, unless an earlier pass has."""
        if not failures:
            return []
        drafts = [(record, self._letter(record, rejection, lane)) for record, rejection in failures]
        known = {old.id: old for old in letters.find(self._graph, ids=[d.id for _, d in drafts])}
        unsent = [
            Failed(record, draft.id, draft.code, draft.reason)
            for record, draft in drafts
            if draft.offset not in self._copied and not _covers(known.get(draft.id), draft)
        ]
        for failed, place in zip(unsent, self._dead_letters.send(unsent), strict=True):
            self._copied[failed.record.offset() or 0] = place
            metrics.DEAD_LETTERS.labels(failed.code).inc()
            log.warning(
                "dead letter",
                id=failed.letter_id,
                reason=failed.code,  # the whole reason may quote the row
                topic=failed.record.topic(),
                partition=failed.record.partition(),
                offset=failed.record.offset(),
            )
        newest = {}
        for _, draft in drafts:
            if place_of_copy := self._copied.get(draft.offset or 0):
                partition, offset = place_of_copy
                newest[draft.id] = replace(draft, copy_partition=partition, copy_offset=offset)
            else:
                old = known[draft.id]
                newest[draft.id] = replace(
                    old,
                    code=draft.code,
                    reason=draft.reason,
                    flow=draft.flow,
                    outcomes=draft.outcomes,
                )
        return list(newest.values())

    def _letter(self, record: Message, rejection: Rejection, lane: int) -> Letter:
        _, milliseconds = record.timestamp()
        failed_at = milliseconds * 1000 if 0 < milliseconds < 2**47 else time.time_ns() // 1000
        topic_id, partition, offset = self._identity.topic_id, record.partition(), record.offset()
        letter = Letter.of(rejection, failed_at)
        if rejection.key is None:
            letter = replace(letter, id=short_id(topic_id, lane, offset))
        return replace(
            letter, topic=record.topic(), topic_id=topic_id, partition=partition, offset=offset
        )


def _held(tx: Transaction, keys: Mapping[str, list[str]]) -> Held:
    found = {}
    for name, wanted in keys.items():
        possible = [key for key in set(wanted) if fits_index(key) and "\0" not in key]
        for one in stored.read_in(tx, TABLES[name].kinds, possible):
            if "placeholder" not in one.properties:
                edge = None if isinstance(TABLES[name].kinds[0], NodeKind) else one.shape
                properties = dict(sorted(one.properties.items()))
                found[name, one.key] = Element(properties, tuple(edge) if edge else None)
    return dict(sorted(found.items()))


def _covers(old: Letter | None, new: Letter) -> bool:
    """Whether the old letter was made at the new one's record, or further on in the same log."""
    if old is None or old.offset is None or new.offset is None:
        return False
    return (old.topic_id, old.partition) == (new.topic_id, new.partition) and (
        old.offset >= new.offset
    )
