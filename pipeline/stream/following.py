"""Follows the log from outside the consumer group, for a reader that keeps its own place."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from pipeline.errors import TryLater
from pipeline.settings import Settings
from pipeline.stream import samples
from pipeline.stream.clients import Refusals, sort_error
from pipeline.stream.cluster import Cluster

_RECORDS, _BYTES = 20_000, 32 * 1024 * 1024  # at once
_LOOK_SECONDS = 10
# It never joins a group, but the client looks one up.
_HARMLESS = (KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED)


class Follower:
    """`offsets` are by a topic's id and a partition, so that none outlives its topic."""

    def __init__(
        self, cluster: Cluster, consumer: Consumer, known: Mapping[str, int], since: datetime
    ) -> None:
        self._cluster, self._consumer = cluster, consumer
        self._log, self._looked = cluster.changes(), time.monotonic()
        numbers = range(self._log.partitions)
        places = [cluster.place(number) for number in numbers]
        ids = {name: topic.id for name, _ in places if (topic := cluster.topic(name))}
        self._names = {(name, at): f"{ids.get(name)}:{at}" for name, at in places}
        starts, ends = cluster.starts(numbers), cluster.ends(numbers)
        first = cluster.offsets_at(numbers, int(since.timestamp() * 1000))
        self.offsets: dict[str, int] = {}
        self.skipped = 0  # records that left Kafka unread
        # Whether it reads from `since` although it had a place: in another topic, or past the end.
        self.rewound = bool(known) and known.keys().isdisjoint(self._names.values())
        for number, name in enumerate(self._names.values()):
            self.rewound |= known.get(name, 0) > ends[number]
            offset = known[name] if 0 <= known.get(name, -1) <= ends[number] else first[number]
            self.skipped += max(starts[number] - offset, 0)
            self.offsets[name] = max(offset, starts[number])
        consumer.assign([TopicPartition(*at, self.offsets[n]) for at, n in self._names.items()])

    def read(self, seconds: float) -> Iterator[Message]:
        """What comes in this time. Raises TryLater once the log has other partitions."""
        now, size, count = time.monotonic(), 0, 0
        if now - self._looked > _LOOK_SECONDS:
            self._looked = now
            if self._cluster.changes() != self._log:
                raise TryLater("The log has changed.")
        while count < _RECORDS and size < _BYTES and (left := now + seconds - time.monotonic()) > 0:
            for record in self._consumer.consume(100, left):
                if (error := record.error()) is None:
                    name = self._names[record.topic() or "", record.partition() or 0]
                    self.offsets[name] = (record.offset() or 0) + 1
                    size, count = size + len(record.value() or b""), count + 1
                    yield record
                elif error.code() not in _HARMLESS:
                    raise sort_error(error)


@contextmanager
def following(settings: Settings, known: Mapping[str, int], since: datetime) -> Iterator[Follower]:
    """A partition without a known offset is read from the time `since`."""
    patient = {
        "fetch.wait.max.ms": 100,
        "fetch.min.bytes": 1024 * 1024,  # or the broker would answer each of the connector's sends
        "queued.max.messages.kbytes": 16 * 1024,
    }
    with samples.reader(settings, Refusals(), patient) as consumer:
        yield Follower(Cluster(settings), consumer, known, since)
