"""The consumer loop. One thread polls, writes and commits, so each partition has one writer."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from confluent_kafka import Message

from pipeline.bookkeeping.checkpoints import Checkpoint, Fenced
from pipeline.errors import TryLater
from pipeline.graph.connection import Refused, TooMuch
from pipeline.settings import Settings
from pipeline.settings.interpreter import collect_early
from pipeline.telemetry import metrics
from pipeline.telemetry.health import Pulse
from pipeline.telemetry.logs import log
from pipeline.worker import linger
from pipeline.worker.commit import Committer
from pipeline.worker.fold.ahead import Ahead
from pipeline.worker.fold.batch import Fold
from pipeline.worker.membership import Membership
from pipeline.worker.partition import Partition
from pipeline.worker.position import Positions

_CHECK_SECONDS = 1


class Worker:
    """It is given all that reaches a service. `run/assembly.py` makes those parts."""

    def __init__(
        self,
        settings: Settings,
        group: Membership,
        fold: Fold,
        committer: Committer,
        positions: Positions,
        pulse: Pulse,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._log, self._pulse, self._clock = settings, settings.log, pulse, clock
        self._group, self._committer, self._positions = group, committer, positions
        self._folds = Ahead(fold)
        # In key order a batch reads the graph, so it cannot be folded ahead or share a transaction.
        self._independent = self._log.ordered_by == "tenant"
        self._partitions = self._group.partitions
        self._check_at = 0.0
        self._outage: str | None = None
        self._failed_check = False
        group.join(self._drop)

    def step(self) -> None:
        """Poll, and write what is ready. An outage pauses partitions; only CannotRun escapes."""
        self._pulse.beat()
        backlog = self._group.fetch()
        worked = self._independent and not backlog and self._write_together()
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
        if self._clock() >= self._check_at:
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
            return self._clock() >= partition.retry_at
        return partition.ready(self._settings, self._clock(), backlog)

    def _write(self, partition: Partition) -> None:
        """One batch's way: fold the records, then commit what they come to."""
        start, records = partition.checkpoint, partition.take(self._settings)
        assert start
        self._require_unbroken(partition.number, start.next_offset, records)
        self._committer.next_batch()
        with metrics.BATCH_SECONDS.time():
            try:
                batch = self._folds.get(records, start)
                if self._independent and partition.full(self._settings):
                    self._folds.begin(partition.peek(self._settings), batch.checkpoint)
                reached = self._committer.commit(batch)
                partition.lateness = batch.lateness()
            except (Refused, TooMuch) as error:
                reached = self._committer.commit_in_halves(records, start, error)
        metrics.BATCH_RECORDS.observe(len(records))
        self._reached(partition, reached, records)

    def _write_together(self) -> bool:
        """Returns whether it tried."""
        settings = self._settings
        held = linger.together(self._partitions.values(), settings, self._clock())
        if not held:
            return False
        for partition, _ in held:
            partition.unwritten = True
        with self._pausing(*(partition for partition, _ in held)):
            began = time.perf_counter()
            batches = [self._folds.get([*partition.records], at) for partition, at in held]
            if self._committer.commit_together(batches):
                metrics.BATCH_SECONDS.observe(time.perf_counter() - began)
                metrics.BATCH_RECORDS.observe(sum(len(batch.records) for batch in batches))
                for (partition, _), batch in zip(held, batches, strict=True):
                    partition.lateness = batch.lateness()
                    self._reached(partition, batch.checkpoint, partition.take(settings))
        return True

    def _reached(self, partition: Partition, to: Checkpoint, records: list[Message]) -> None:
        partition.reached(to, self._clock(), records[-1])
        log.debug("applied", records=len(records), **self._group.place(partition))

    def _require_unbroken(self, number: int, expected: int, records: list[Message]) -> None:
        """Offsets may have gaps, but not because retention or a reset has moved us."""
        if linger.consecutive(expected, records):
            return
        offsets = [record.offset() or 0 for record in records]
        in_order = offsets[0] >= expected and offsets == sorted(set(offsets))
        if not in_order or self._positions.starts([number])[number] > expected:
            raise Fenced(f"Kafka did not go on from offset {expected}.")

    def _resume(self, partition: Partition) -> None:
        committed = None
        if partition.just_assigned:
            partition.offset = committed = self._group.committed(partition)
        checkpoint = self._positions.find(partition.number, committed)
        partition.just_assigned = False
        self._group.seek(partition, checkpoint.next_offset)
        partition.reached(checkpoint, self._clock())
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
                partition.back_off(self._clock())
            self._pulse.beat()  # each partition may wait for a timeout of its own

    def _forget(self, partition: Partition) -> None:
        """The next step reads its checkpoint and seeks. After a pause that takes a second more."""
        partition.forget()
        self._drop(partition.number)

    def _drop(self, number: int) -> None:
        self._folds.forget(number)
        self._committer.doubt()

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
            self._group.measure_lag(self._positions.ends)
            stored = self._positions.stored()
            for number, partition in self._partitions.items():
                if partition.checkpoint and partition.checkpoint != stored.get(number):
                    self._forget(partition)
            if not self._log.carries_marks:
                with suppress(Fenced):  # the next check pauses that partition
                    self._positions.claim_what_is_read(self._partitions.values())
        except (TryLater, Refused) as error:
            self._failed_check = True
            self._report(error)
        self._check_at = self._clock() + _CHECK_SECONDS
