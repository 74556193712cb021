"""How a worker's consumer is configured, under either of Kafka's group protocols."""

from typing import Any

from pipeline.settings import Settings
from pipeline.stream.clients import client_config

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
    "heartbeat.interval.ms": 1_000,
    "partition.assignment.strategy": "cooperative-sticky",
}


def consumer_config(settings: Settings, *, external: bool) -> dict[str, Any]:
    protocol = str(settings.kafka_options.get("group.protocol", "classic")).lower()
    tunable = _FETCHING | (_CLASSIC if protocol == "classic" else {})
    return client_config(settings, tunable) | {
        "group.id": settings.name,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": external,
        # We notice the jump ourselves; after an error the client would refuse to seek.
        "auto.offset.reset": "earliest",
    }


def is_incremental(config: dict[str, Any]) -> bool:
    """Whether a rebalance names only the partitions that move, rather than all."""
    return "cooperative" in str(config.get("partition.assignment.strategy", "cooperative"))
