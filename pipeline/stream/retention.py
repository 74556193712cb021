"""How long Kafka keeps what a topic holds now."""

from datetime import UTC, datetime, timedelta

from pipeline.stream.cluster import Cluster

_FOR_EVER = timedelta(days=365_000)


def kept_for(cluster: Cluster, topic: str) -> timedelta | None:
    """None without a limit. Kafka drops a segment once its newest record is past retention."""
    config = cluster.topic_config(topic)
    retention, segment = (int(config.get(name) or -1) for name in ("retention.ms", "segment.ms"))
    if retention < 0 or "delete" not in config["cleanup.policy"]:
        return None
    kept = timedelta(milliseconds=min(retention + max(segment, 0), 2**52))
    return kept if kept < _FOR_EVER else None


def expiry(kept: timedelta | None) -> datetime | None:
    return None if kept is None else datetime.now(UTC) + kept
