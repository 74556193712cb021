"""Asks Kafka and Connect how large the connector's records may be."""

from pipeline.errors import CannotRun
from pipeline.limits import RECORD_BYTES
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster
from pipeline.stream.connect import Connector
from pipeline.stream.definition import OVERRIDES, REQUEST_SIZE, Room
from pipeline.stream.security import KafkaRefused

_KAFKAS_DEFAULT = 1024 * 1024  # of a broker, and of a producer


def find_room(settings: Settings, cluster: Cluster, connector: Connector, partitions: int) -> Room:
    """It changes nothing, and the topic need not exist yet."""
    try:
        refused = connector.refused_overrides(OVERRIDES)
    except CannotRun:  # we may not ask; if it refuses the connector, it will say why
        refused = set()
    producer = _KAFKAS_DEFAULT if REQUEST_SIZE in refused else RECORD_BYTES
    topic = _topic_limit(cluster, settings.changes_topic, partitions) or _KAFKAS_DEFAULT
    return Room(min(producer, topic), OVERRIDES.keys() - refused)


def _topic_limit(cluster: Cluster, name: str, partitions: int) -> int | None:
    if cluster.topic(name) is None:
        return cluster.allowed_limit(name, partitions)
    try:
        config = cluster.topic_config(name)
    except KafkaRefused:
        return None
    if "compact" in config.get("cleanup.policy", ""):
        raise CannotRun(
            f"The topic {name} is compacted, which would lose changes. Set cleanup.policy=delete."
        )
    return int(config.get("max.message.bytes") or 0) or None
