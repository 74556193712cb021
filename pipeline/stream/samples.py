"""Reading records from outside the consumer group."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from pipeline.settings import Settings
from pipeline.stream.clients import Refusals, client_config, kafka_errors
from pipeline.stream.cluster import Cluster
from pipeline.stream.security import refusal

_EACH = 20
_SECONDS = 10


@contextmanager
def reader(
    settings: Settings, refusals: Refusals | None = None, more: Mapping[str, int] | None = None
) -> Iterator[Consumer]:
    """It commits nothing, and signals a partition's end and a missing offset as errors."""
    config = client_config(settings) | {
        "group.id": f"{settings.name}.dlq",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 10,
        "error_cb": refusals or Refusals(),
        **(more or {}),
    }
    with kafka_errors(), closing(Consumer(config)) as consumer:
        yield consumer


def next_record(consumer: Consumer, refusals: Refusals, seconds: float) -> Message | None:
    """A reader's next record or signal, or None if none comes in time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        record = consumer.poll(0.1)
        if record is None:
            refusals.check(waiting=True)
            continue
        error = record.error()
        # The client looks its group up, but a reader never joins it and needs no ACL for it.
        if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            continue
        if error and (refused := refusal(error, f"Read on the topic {record.topic()}")):
            raise refused
        return record
    return None


def latest(settings: Settings, cluster: Cluster) -> Iterator[Message]:
    """The last few records of each partition of the log."""
    partitions = range(cluster.changes().partitions)
    starts, ends = cluster.starts(partitions), cluster.ends(partitions)
    unread = {cluster.place(p): p for p in partitions if starts[p] < ends[p]}
    refusals = Refusals()
    with reader(settings, refusals) as consumer:
        consumer.assign(
            [TopicPartition(*at, max(starts[p], ends[p] - _EACH)) for at, p in unread.items()]
        )
        deadline = time.monotonic() + _SECONDS
        while unread and time.monotonic() < deadline:
            record = next_record(consumer, refusals, 0.5)
            if record is None:
                continue
            place = record.topic() or "", record.partition() or 0
            if place in unread and not record.error():
                yield record
            if place in unread and (record.error() or record.offset() == ends[unread[place]] - 1):
                del unread[place]
