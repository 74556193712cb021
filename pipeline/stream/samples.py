"""Reading records from outside the consumer group."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, Message, TopicPartition

from pipeline.settings import Settings
from pipeline.stream.clients import client_config, kafka_errors
from pipeline.stream.cluster import Cluster

_EACH = 20
_SECONDS = 10


@contextmanager
def reader(settings: Settings) -> Iterator[Consumer]:
    """It commits nothing, and signals a partition's end and a missing offset as errors."""
    config = client_config(settings) | {
        "group.id": f"{settings.name}.dlq",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 10,
    }
    with kafka_errors(), closing(Consumer(config)) as consumer:
        yield consumer


def latest(settings: Settings, cluster: Cluster) -> Iterator[Message]:
    """The last few records of each partition of the log."""
    partitions = range(cluster.changes().partitions)
    starts, ends = cluster.starts(partitions), cluster.ends(partitions)
    unread = {cluster.place(p): p for p in partitions if starts[p] < ends[p]}
    with reader(settings) as consumer:
        consumer.assign(
            [TopicPartition(*at, max(starts[p], ends[p] - _EACH)) for at, p in unread.items()]
        )
        deadline = time.monotonic() + _SECONDS
        while unread and time.monotonic() < deadline:
            record = consumer.poll(0.5)
            if record is None:
                continue
            place = record.topic() or "", record.partition() or 0
            if place in unread and not record.error():
                yield record
            if place in unread and (record.error() or record.offset() == ends[unread[place]] - 1):
                del unread[place]
