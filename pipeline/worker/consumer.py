"""The consumer loop. One thread polls, writes and commits, so each partition has one writer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from pipeline import metrics
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import CannotRun, TryLater
from pipeline.graph import checkpoints
from pipeline.graph.checkpoints import Checkpoint, Fenced, Identity
from pipeline.graph.connection import Graph, Refused
from pipeline.health import Pulse
from pipeline.logs import log
from pipeline.settings import Settings
from pipeline.stream.clients import kafka_errors, sort_error
from pipeline.stream.cluster import Cluster
from pipeline.stream.lanes import Lanes
from pipeline.worker.claims import claim_what_is_read
from pipeline.worker.membership import consumer_config, is_incremental
from pipeline.worker.partition import Partition
from pipeline.worker.position import find_position, require_same_topic
from pipeline.worker.projector import Projector

_FETCH = 500
_TOGETHER = 1_000  # records; past that, a transaction's fixed cost no longer matters
_IDLE_SECONDS = 0.2
_LONGEST_NAP = 0.02
_CHECK_SECONDS = 1
_LEAVE_SECONDS = 10


class Worker:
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
        self._settings = settings
        self._graph = graph
        self._identity = identity
        self._cluster = Cluster(settings)
        self._projector = Projector(
            settings, mapping, graph, identity, in_turns=in_turns, pulse=self._pulse
        )
        self._lanes = (
            Lanes.of(identity.topic_id or "")
            if identity.external
            else Lanes({identity.topic: identity.partitions})
        )
        self._partitions: dict[int, Partition] = {}
        self._check_at = 0.0
        self._outage: str | None = None
        self._failed_check = False
        config = consumer_config(settings, external=identity.external)
        self._incremental = is_incremental(config)
        with kafka_errors():
            self._consumer = Consumer(config)
            self._consumer.subscribe(
                self._lanes.topics,
                on_assign=self._assigned,
                on_revoke=self._revoked,
                on_lost=self._lost,
            )

    def step(self) -> None:
        """Poll, and write what is ready. An outage pauses partitions; only CannotRun escapes."""
        self._pulse.beat()
        backlog = self._fetch()
        if not backlog:
            self._write_together()
        crowded = self._crowded()
        for partition in list(self._partitions.values()):
            with self._pausing(partition):
                if partition.checkpoint is None:
                    if time.monotonic() >= partition.retry_at:
                        self._resume(partition)
                elif partition is crowded or partition.ready(
                    self._settings, time.monotonic(), backlog
                ):
                    self._write(partition)
        if time.monotonic() >= self._check_at:
            moved = [p for p in self._partitions.values() if p.offset != p.committed]
            self._commit(moved, asynchronous=True)
            self._check()
            self._pulse.unready = self._unready()

    def finish(self) -> None:
        """Write what has been fetched."""
        for partition in self._partitions.values():
            with self._pausing(partition):
                while partition.records:
                    self._write(partition)

    def close(self) -> None:
        """Leave the group, so that others take over at once."""
        # The client can hang for ever in a rebalance callback that runs inside close().
        deadline = time.monotonic() + _LEAVE_SECONDS
        with suppress(KafkaException):
            self._consumer.unsubscribe()
            self._consumer.poll(0.1)
            while self._consumer.assignment() and time.monotonic() < deadline:
                self._consumer.poll(0.1)
        self._consumer.close()
        self._drop(list(self._partitions))

    def _fetch(self) -> bool:
        """Fill the partitions' buffers. Returns whether more is waiting."""
        held = self._partitions.values()
        if self._crowded() or any(partition.holds(2, self._settings) for partition in held):
            return True
        with kafka_errors():
            # consume() with a timeout would wait for all of its records, however large they are.
            records = self._consumer.consume(_FETCH, 0) or self._await_records()
        now, last, partition = time.monotonic(), None, None
        for record in records:
            if (place := (record.topic(), record.partition())) != last:  # they come in runs
                last, partition = place, self._partitions.get(self._number(*place))
            if not (error := record.error()):
                if partition and partition.checkpoint:
                    partition.add(record, now)
            elif error.code() == KafkaError._PARTITION_EOF:
                if partition and partition.checkpoint:
                    partition.end_seen = record.offset() or 0
            elif isinstance(sorted_error := sort_error(error), CannotRun):
                raise sorted_error
            else:
                log.warning("kafka reports a problem", problem=error.str())
        return len(records) == _FETCH

    def _await_records(self) -> list[Message]:
        held, now = self._partitions.values(), time.monotonic()
        if any(p.checkpoint is None and p.retry_at <= now for p in held):
            return []
        if waiting := [p.waiting_since for p in held if p.records]:
            # Waking for each record would cost more than writing it.
            due = min(waiting) + self._settings.linger_ms / 1000
            time.sleep(min(max(due - now, 0), _LONGEST_NAP))
            return list(self._consumer.consume(_FETCH, 0))
        first = self._consumer.poll(_IDLE_SECONDS)
        return [] if first is None else [first]

    def _crowded(self) -> Partition | None:
        """The largest buffer, once all together hold two batches' bytes. That bounds memory."""
        held = self._partitions.values()
        if sum(partition.size for partition in held) < 2 * self._settings.batch_bytes:
            return None
        return max(held, key=lambda partition: partition.size)

    def _write(self, partition: Partition) -> None:
        assert partition.checkpoint
        records = partition.take(self._settings)
        self._require_unbroken(partition.number, partition.checkpoint.next_offset, records)
        following = partition.peek(self._settings) if partition.full(self._settings) else ()
        reached = self._projector.apply(records, partition.checkpoint, following)
        self._reached(partition, reached, records)

    def _write_together(self) -> None:
        """When one partition's linger is over, the others' records ride along."""
        held = [(p, p.checkpoint) for p in self._partitions.values() if p.records and p.checkpoint]
        settings, now = self._settings, time.monotonic()
        if (
            len(held) < 2
            or self._identity.external
            or not any(p.ready(settings, now, backlog=False) for p, _ in held)
            or sum(len(p.records) for p, _ in held) > min(settings.batch_records, _TOGETHER)
            or sum(p.size for p, _ in held) > settings.batch_bytes
            or not all(_consecutive(at.next_offset, p.records) for p, at in held)
        ):
            return
        for partition, _ in held:
            partition.unwritten = True
        with self._pausing(*(partition for partition, _ in held)):
            reached = self._projector.apply_together([(p.records, at) for p, at in held])
            for (partition, _), checkpoint in zip(held, reached or (), strict=False):
                self._reached(partition, checkpoint, partition.take(settings))

    def _reached(self, partition: Partition, to: Checkpoint, records: list[Message]) -> None:
        partition.reached(to, records[-1])
        log.debug("applied", records=len(records), **self._place(partition))

    def _require_unbroken(self, number: int, expected: int, records: list[Message]) -> None:
        """Offsets may have gaps, but not because retention or a reset has moved us."""
        if _consecutive(expected, records):
            return
        offsets = [record.offset() or 0 for record in records]
        in_order = offsets[0] >= expected and offsets == sorted(set(offsets))
        if not in_order or self._cluster.starts([number])[number] > expected:
            raise Fenced(f"Kafka did not go on from offset {expected}.")

    def _resume(self, partition: Partition) -> None:
        where = self._where(partition.number)
        committed = None
        with kafka_errors():
            if partition.just_assigned:
                (found,) = self._consumer.committed([where], timeout=5)
                if found.error:
                    raise sort_error(found.error)
                partition.offset = committed = found.offset if found.offset >= 0 else None
            checkpoint = find_position(
                self._graph, self._cluster, self._identity, partition.number, committed
            )
            partition.just_assigned = False
            self._consumer.resume([where])
            self._consumer.seek(self._where(partition.number, checkpoint.next_offset))
        partition.reached(checkpoint)
        log.info("projecting", **self._place(partition))

    @contextmanager
    def _pausing(self, *partitions: Partition) -> Iterator[None]:
        try:
            yield
        except Fenced as fenced:
            metrics.FENCED.inc()
            for partition in partitions:
                log.info("reading the checkpoint again", why=str(fenced), **self._place(partition))
                self._forget(partition)
        except TryLater as error:
            for partition in partitions:
                metrics.RETRIES.inc()
                self._report(error, **self._place(partition))
                self._pause(partition)
                partition.back_off(time.monotonic())
            self._pulse.beat()  # each partition may wait for a timeout of its own

    def _forget(self, partition: Partition) -> None:
        """The next step reads its checkpoint and seeks. After a pause that takes a second more."""
        partition.forget()
        self._projector.forget(partition.number)

    def _pause(self, partition: Partition) -> None:
        self._forget(partition)
        with suppress(KafkaException):  # its records are dropped either way
            self._consumer.pause([self._where(partition.number)])

    def _report(self, error: Exception, **place: object) -> None:
        self._pulse.unready = str(error)
        if str(error) != self._outage:
            self._outage = str(error)
            log.warning("waiting", why=self._outage, **place)

    def _unready(self) -> str | None:
        if self._failed_check or any(p.failing for p in self._partitions.values()):
            return self._outage
        if self._outage:
            log.info("going on after an outage")
            self._outage = None
        return None if self._consumer.memberid() else "not in the consumer group yet"

    def _check(self) -> None:
        """Notice a replay, a wipe or a changed topic even when no record comes."""
        self._failed_check = False
        try:
            self._measure_lag()
            require_same_topic(self._cluster, self._identity)
            stored = {c.partition: c for c in checkpoints.require(self._graph, self._identity)}
            for number, partition in self._partitions.items():
                if partition.checkpoint and partition.checkpoint != stored.get(number):
                    self._forget(partition)
            if self._identity.external:
                with suppress(Fenced):  # the next check pauses that partition
                    held = self._partitions.values()
                    claim_what_is_read(self._graph, self._cluster, self._identity, held)
        except (TryLater, Refused) as error:
            self._failed_check = True
            self._report(error)
        self._check_at = time.monotonic() + _CHECK_SECONDS

    def _measure_lag(self) -> None:
        known = {n: p for n, p in self._partitions.items() if p.offset is not None}
        # The client learns where a partition ends from its fetches, so not while it is paused.
        paused = [number for number, partition in known.items() if not partition.checkpoint]
        ends = self._cluster.ends(paused) if paused else {}
        for number, partition in known.items():
            with suppress(KafkaException):
                _, fetched = self._consumer.get_watermark_offsets(self._where(number), cached=True)
                records, seconds = partition.lag(ends.get(number, fetched), time.time())
                metrics.LAG.labels(number).set(records)
                if seconds is not None:
                    metrics.LAG_SECONDS.labels(number).set(seconds)

    def _commit(self, partitions: list[Partition], *, asynchronous: bool) -> None:
        """A commit that fails costs only a repeat: the checkpoint is what counts."""
        offsets = []
        for partition in partitions:
            if partition.checkpoint:
                partition.committed = partition.checkpoint.next_offset
                offsets.append(self._where(partition.number, partition.committed))
        if offsets:
            with suppress(KafkaException):
                self._consumer.commit(offsets=offsets, asynchronous=asynchronous)  # type: ignore[call-overload]

    def _where(self, partition: int, offset: int = 0) -> TopicPartition:
        return TopicPartition(*self._lanes.places[partition], offset)

    def _place(self, partition: Partition) -> dict[str, object]:
        topic, number = self._lanes.places[partition.number]
        return {"topic": topic, "partition": number, "offset": partition.offset}

    def _number(self, topic: Any, partition: Any) -> int:
        """-1 for a partition that was added since we started. The next check stops us."""
        return self._lanes.numbers.get((topic, partition), -1)

    def _assigned(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        # An explicit offset starts the fetcher at once, and only a started one can seek.
        assign = consumer.incremental_assign if self._incremental else consumer.assign
        assign([TopicPartition(where.topic, where.partition, 0) for where in assigned])
        for number in self._moved("assigned", assigned):
            self._partitions[number] = Partition(number)

    def _revoked(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        numbers = self._moved("revoked", revoked)
        held = [self._partitions[number] for number in numbers if number in self._partitions]
        self._commit(held, asynchronous=False)
        self._drop(numbers)

    def _lost(self, _: Consumer, lost: list[TopicPartition]) -> None:
        """These may have a new owner already, so nothing is written or committed."""
        self._drop(self._moved("lost", lost))

    def _moved(self, kind: str, partitions: list[TopicPartition]) -> list[int]:
        found = (self._number(where.topic, where.partition) for where in partitions)
        numbers = [number for number in found if number >= 0]
        if numbers:
            metrics.REBALANCES.labels(kind).inc()
            log.info(f"partitions {kind}", partitions=numbers)
        return numbers

    def _drop(self, numbers: list[int]) -> None:
        for number in numbers:
            self._partitions.pop(number, None)
            self._projector.forget(number)
            for gauge in metrics.LAG, metrics.LAG_SECONDS:
                with suppress(KeyError):
                    gauge.remove(number)


def _consecutive(first: int, records: list[Message]) -> bool:
    return [record.offset() for record in records] == list(range(first, first + len(records)))
