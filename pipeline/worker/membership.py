"""A worker as a member of the group: which partitions it holds, and their records and offsets."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from pipeline.errors import CannotRun
from pipeline.limits import within
from pipeline.settings import Settings
from pipeline.stream.clients import client_config, kafka_errors, sort_error
from pipeline.stream.lanes import Lanes
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log
from pipeline.worker import linger
from pipeline.worker.partition import Partition

_FETCH = 500
_IDLE_SECONDS = 0.2
_LONGEST_NAP = 0.02
_LEAVE_SECONDS = 10
_FETCHING = {
    "fetch.wait.max.ms": 100,
    # These bound memory, whatever the backlog.
    "queued.max.messages.kbytes": 8_192,
    "fetch.max.bytes": 8 * 1024 * 1024,
    "fetch.queue.backoff.ms": 20,
}
# Under the newer protocol these are the broker's business, and the client refuses them.
_CLASSIC = {
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 500,  # a rebalance takes up to two of these
    "partition.assignment.strategy": "cooperative-sticky",
}


def consumer_config(settings: Settings, client_id: str | None = None) -> dict[str, Any]:
    protocol = str(settings.kafka_options.get("group.protocol", "classic")).lower()
    tunable = _FETCHING | (_CLASSIC if protocol == "classic" else {})
    tunable |= {"client.id": client_id or settings.name}
    return client_config(settings, tunable) | {
        "group.id": settings.name,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": not settings.log.carries_marks,
        # We notice the jump ourselves; after an error the client would refuse to seek.
        "auto.offset.reset": "earliest",
    }


class Membership:
    """`connect` makes the Kafka client from its configuration."""

    def __init__(
        self,
        settings: Settings,
        lanes: Lanes,
        client_id: str,
        connect: Callable[[dict[str, Any]], Consumer] = Consumer,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.partitions: dict[int, Partition] = {}
        self._settings, self._lanes, self._clock = settings, lanes, clock
        self._dropped: Callable[[int], None] = lambda _: None
        config = consumer_config(settings, client_id)
        # Otherwise a rebalance names all partitions, rather than those that move.
        strategy = config.get("partition.assignment.strategy", "cooperative")
        self._incremental = "cooperative" in str(strategy)
        with kafka_errors():
            self._consumer = connect(config)

    def join(self, dropped: Callable[[int], None]) -> None:
        """`dropped` is told the number of each partition that goes."""
        self._dropped = dropped
        with kafka_errors():
            self._consumer.subscribe(
                self._lanes.topics,
                on_assign=self._assigned,
                on_revoke=self._revoked,
                on_lost=self._lost,
            )

    def close(self) -> None:
        """Leave the group, so that others take over at once."""

        # The client can hang for ever in a rebalance callback that runs inside close().
        def left() -> bool:
            self._consumer.poll(0.1)
            return not self._consumer.assignment()

        with suppress(KafkaException):
            self._consumer.unsubscribe()
            within(_LEAVE_SECONDS, left, pause=0)
        self._consumer.close()
        self._drop(list(self.partitions))

    def fetch(self) -> bool:
        """Fill the partitions' buffers. Returns whether more is waiting."""
        held = self.partitions.values()
        if linger.crowded(held, self._settings) or any(
            partition.holds(2, self._settings) for partition in held
        ):
            self.stay()
            return True
        most = min(_FETCH, 2 * self._settings.batch_records)
        with kafka_errors():
            # consume() with a timeout would wait for all of its records, however large they are.
            records = self._consumer.consume(most, 0) or self._await_records(most)
        self._buffer(records)
        return len(records) == most

    def stay(self) -> None:
        """The least poll that keeps us in the group and lets a rebalance go on.

        It takes one record, which the next write makes room for. Pausing would take none, but
        would throw away what the client has fetched ahead.
        """
        with kafka_errors():
            self._buffer(self._consumer.consume(1, 0))

    def _buffer(self, records: list[Message]) -> None:
        now, last, partition = self._clock(), None, None
        for record in records:
            if (place := (record.topic(), record.partition())) != last:  # they come in runs
                last, partition = place, self.partitions.get(self._number(*place))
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

    def _await_records(self, most: int) -> list[Message]:
        held, now = self.partitions.values(), self._clock()
        if any(p.checkpoint is None and p.retry_at <= now for p in held):
            return []
        if dues := [p.waiting_since + p.linger(self._settings) for p in held if p.records]:
            # Waking for each record would cost more than writing it.
            time.sleep(min(max(min(dues) - now, 0), _LONGEST_NAP))
            return list(self._consumer.consume(most, 0))
        first = self._consumer.poll(_IDLE_SECONDS)
        return [] if first is None else [first]

    def committed(self, partition: Partition) -> int | None:
        """The group's offset."""
        with kafka_errors():
            (found,) = self._consumer.committed([self._where(partition.number)], timeout=5)
        if found.error:
            raise sort_error(found.error)
        return found.offset if found.offset >= 0 else None

    def seek(self, partition: Partition, offset: int) -> None:
        with kafka_errors():
            self._consumer.resume([self._where(partition.number)])
            self._consumer.seek(self._where(partition.number, offset))

    def pause(self, partition: Partition) -> None:
        with suppress(KafkaException):  # its records are dropped either way
            self._consumer.pause([self._where(partition.number)])

    def joined(self) -> bool:
        return bool(self._consumer.memberid())

    def measure_lag(self, ends_of: Callable[[list[int]], dict[int, int]]) -> None:
        known = {n: p for n, p in self.partitions.items() if p.offset is not None}
        # The client learns where a partition ends from its fetches, so not while it is paused.
        paused = [number for number, partition in known.items() if not partition.checkpoint]
        ends = ends_of(paused) if paused else {}
        for number, partition in known.items():
            with suppress(KafkaException):
                _, fetched = self._consumer.get_watermark_offsets(self._where(number), cached=True)
                records, seconds = partition.lag(ends.get(number, fetched), time.time())
                metrics.LAG.labels(number).set(records)
                if seconds is not None:
                    metrics.LAG_SECONDS.labels(number).set(seconds)

    def commit(self, partitions: list[Partition], *, asynchronous: bool) -> None:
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

    def place(self, partition: Partition) -> dict[str, object]:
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
            self.partitions[number] = Partition(number)

    def _revoked(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        numbers = self._moved("revoked", revoked)
        held = [self.partitions[number] for number in numbers if number in self.partitions]
        self.commit(held, asynchronous=False)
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
            self.partitions.pop(number, None)
            self._dropped(number)
            for gauge in metrics.LAG, metrics.LAG_SECONDS:
                with suppress(KeyError):
                    gauge.remove(number)
