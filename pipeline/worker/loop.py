"""The consumer loop. One thread polls, writes and commits, so each partition has one writer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from confluent_kafka import Message

from pipeline.bookkeeping import checkpoints
from pipeline.bookkeeping.checkpoints import Checkpoint, Fenced, Identity
from pipeline.bookkeeping.workers import client_id
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import TryLater
from pipeline.graph.connection import Graph, Refused
from pipeline.settings import Settings
from pipeline.settings.interpreter import collect_early
from pipeline.stream.cluster import Cluster
from pipeline.telemetry import metrics
from pipeline.telemetry.health import Pulse
from pipeline.telemetry.logs import log
from pipeline.worker import linger
from pipeline.worker.claims import claim_what_is_read
from pipeline.worker.membership import Membership
from pipeline.worker.partition import Partition
from pipeline.worker.position import find_position, require_same_topic
from pipeline.worker.projector import Projector

_CHECK_SECONDS = 1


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
        self._group = Membership(
            settings, identity, self._projector.forget, client_id(settings, mapping)
        )
        self._partitions = self._group.partitions
        self._check_at = 0.0
        self._outage: str | None = None
        self._failed_check = False

    def step(self) -> None:
        """Poll, and write what is ready. An outage pauses partitions; only CannotRun escapes."""
        self._pulse.beat()
        backlog = self._group.fetch()
        worked = not (backlog or self._identity.external) and self._write_together()
        crowded = linger.crowded(self._partitions.values(), self._settings)
        for partition in list(self._partitions.values()):
            if not (partition is crowded or self._due(partition, backlog)):
                continue
            if worked:  # each write may take a whole timeout, and several outlast Kafka's patience
                self._group.stay()
            worked = True
            if self._partitions.get(partition.number) is partition:  # a poll may take it from us
                with self._pausing(partition):
                    if partition.checkpoint:
                        self._write(partition)
                    else:
                        self._resume(partition)
        if not (backlog or any(p.records for p in self._partitions.values())):
            collect_early()
        if time.monotonic() >= self._check_at:
            moved = [p for p in self._partitions.values() if p.offset != p.committed]
            self._group.commit(moved, asynchronous=True)
            self._check()
            self._pulse.unready = self._unready()

    def finish(self) -> None:
        """Write what has been fetched."""
        for partition in self._partitions.values():
            with self._pausing(partition):
                while partition.records:
                    self._write(partition)

    def close(self) -> None:
        self._group.close()

    def _due(self, partition: Partition, backlog: bool) -> bool:
        if partition.checkpoint is None:
            return time.monotonic() >= partition.retry_at
        return partition.ready(self._settings, time.monotonic(), backlog)

    def _write(self, partition: Partition) -> None:
        assert partition.checkpoint
        records = partition.take(self._settings)
        self._require_unbroken(partition.number, partition.checkpoint.next_offset, records)
        following = partition.peek(self._settings) if partition.full(self._settings) else ()
        reached = self._projector.apply(records, partition.checkpoint, following)
        self._reached(partition, reached, records)

    def _write_together(self) -> bool:
        """Returns whether it tried."""
        settings = self._settings
        held = linger.together(self._partitions.values(), settings, time.monotonic())
        if not held:
            return False
        for partition, _ in held:
            partition.unwritten = True
        with self._pausing(*(partition for partition, _ in held)):
            reached = self._projector.apply_together([(p.records, at) for p, at in held])
            for (partition, _), checkpoint in zip(held, reached or (), strict=False):
                self._reached(partition, checkpoint, partition.take(settings))
        return True

    def _reached(self, partition: Partition, to: Checkpoint, records: list[Message]) -> None:
        partition.reached(to, records[-1])
        log.debug("applied", records=len(records), **self._group.place(partition))

    def _require_unbroken(self, number: int, expected: int, records: list[Message]) -> None:
        """Offsets may have gaps, but not because retention or a reset has moved us."""
        if linger.consecutive(expected, records):
            return
        offsets = [record.offset() or 0 for record in records]
        in_order = offsets[0] >= expected and offsets == sorted(set(offsets))
        if not in_order or self._cluster.starts([number])[number] > expected:
            raise Fenced(f"Kafka did not go on from offset {expected}.")

    def _resume(self, partition: Partition) -> None:
        committed = None
        if partition.just_assigned:
            partition.offset = committed = self._group.committed(partition)
        checkpoint = find_position(
            self._graph, self._cluster, self._identity, partition.number, committed
        )
        partition.just_assigned = False
        self._group.seek(partition, checkpoint.next_offset)
        partition.reached(checkpoint)
        log.info("projecting", **self._group.place(partition))

    @contextmanager
    def _pausing(self, *partitions: Partition) -> Iterator[None]:
        try:
            yield
        except Fenced as fenced:
            metrics.FENCED.inc()
            for partition in partitions:
                log.info(
                    "reading the checkpoint again", why=str(fenced), **self._group.place(partition)
                )
                self._forget(partition)
        except TryLater as error:
            for partition in partitions:
                metrics.RETRIES.inc()
                self._report(error, **self._group.place(partition))
                self._forget(partition)
                self._group.pause(partition)
                partition.back_off(time.monotonic())
            self._pulse.beat()  # each partition may wait for a timeout of its own

    def _forget(self, partition: Partition) -> None:
        """The next step reads its checkpoint and seeks. After a pause that takes a second more."""
        partition.forget()
        self._projector.forget(partition.number)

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
        return None if self._group.joined() else "not in the consumer group yet"

    def _check(self) -> None:
        """Notice a replay, a wipe or a changed topic even when no record comes."""
        self._failed_check = False
        try:
            self._group.measure_lag(self._cluster)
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
