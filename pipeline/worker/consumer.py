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
from pipeline.graph.checkpoints import Fenced, Identity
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
_IDLE_SECONDS = 0.2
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
        for partition in list(self._partitions.values()):
            with self._pausing(partition):
                if partition.checkpoint is None:
                    if time.monotonic() >= partition.retry_at:
                        self._resume(partition)
                elif partition.ready(self._settings, time.monotonic(), backlog):
                    self._write(partition)
        if time.monotonic() >= self._check_at:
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
        wait = _IDLE_SECONDS
        if any(partition.records for partition in held):
            wait = min(self._settings.linger_ms / 4000, wait)
        if any(partition.full(self._settings) for partition in held):
            return True
        with kafka_errors():
            # consume() with a timeout would wait for all of its records, however large they are.
            records = self._consumer.consume(_FETCH, 0)
            if not records and (first := self._consumer.poll(wait)) is not None:
                records = [first]
        now = time.monotonic()
        for record in records:
            partition = self._partitions.get(self._number(record.topic(), record.partition()))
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

    def _write(self, partition: Partition) -> None:
        assert partition.checkpoint
        records = partition.take(self._settings)
        self._require_unbroken(partition.number, partition.checkpoint.next_offset, records)
        partition.reached(self._projector.apply(records, partition.checkpoint), records[-1])
        self._commit([partition], asynchronous=True)
        log.debug("applied", records=len(records), **self._place(partition))

    def _require_unbroken(self, number: int, expected: int, records: list[Message]) -> None:
        """Offsets may have gaps, but not because retention or a reset has moved us."""
        offsets = [record.offset() or 0 for record in records]
        if offsets == list(range(expected, expected + len(records))):
            return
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
    def _pausing(self, partition: Partition) -> Iterator[None]:
        try:
            yield
        except Fenced as fenced:
            metrics.FENCED.inc()
            log.info("reading the checkpoint again", why=str(fenced), **self._place(partition))
            self._pause(partition)
        except TryLater as error:
            metrics.RETRIES.inc()
            self._report(error, **self._place(partition))
            self._pause(partition)
            partition.back_off(time.monotonic())
            self._pulse.beat()  # each partition may wait for a timeout of its own

    def _pause(self, partition: Partition) -> None:
        partition.forget()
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
                    self._pause(partition)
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
                metrics.LAG_SECONDS.labels(number).set(seconds)

    def _commit(self, partitions: list[Partition], *, asynchronous: bool) -> None:
        """A commit that fails costs only a repeat: the checkpoint is what counts."""
        offsets = [
            self._where(p.number, p.checkpoint.next_offset) for p in partitions if p.checkpoint
        ]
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
            self._pause(self._partitions[number])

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
            for gauge in metrics.LAG, metrics.LAG_SECONDS:
                with suppress(KeyError):
                    gauge.remove(number)
