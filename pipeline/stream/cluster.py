"""Topics, offsets and the consumer group, as seen from outside it."""

import math
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclOperation,
    AdminClient,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from pipeline.errors import CannotRun, TryLater
from pipeline.limits import RECORD_BYTES, within
from pipeline.settings import Settings
from pipeline.stream.clients import Refusals, client_config, kafka_errors, sort_error
from pipeline.stream.lanes import Lanes, log_id
from pipeline.stream.security import KafkaRefused, denied, refusal
from pipeline.text import did_you_mean

_TIMEOUT = 5
_NEVER = 3_600  # the longest timeout that librdkafka takes
_TOPIC_CONFIG = {
    # Long enough for a replay, and finite so that deleted rows do leave Kafka.
    "retention.ms": str(30 * 24 * 60 * 60 * 1000),
    # Compaction cannot work: a truncate has no key.
    "cleanup.policy": "delete",
}
_LIMIT = "max.message.bytes"
# Hosted brokers cap a topic's limit, and say so only by refusing it.
_LIMITS = (RECORD_BYTES + 65_536, *(mebibytes * 2**20 for mebibytes in (8, 4, 2, 1)))
_NOT_ALLOWED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)


@dataclass(frozen=True)
class Topic:
    id: str
    partitions: int


@dataclass(frozen=True)
class Member:
    id: str
    host: str
    partitions: list[int]
    client: str = ""


class Cluster:
    """The group is the pipeline's. With external topics, a partition's number is its lane."""

    def __init__(self, settings: Settings) -> None:
        self._changes = settings.changes_topic
        self._dead_letters = settings.dead_letter_topic
        self._group = settings.name
        self._log = settings.log
        self._lanes: Lanes | None = None
        self._refusals = Refusals()
        self._config = client_config(settings, {"error_cb": self._refusals})
        with kafka_errors():
            self._admin = AdminClient(self._config)

    def _answer(self, asked: Future[Any], right: str, deadline: float = math.inf) -> Any:
        """Raises KafkaRefused as soon as that is certain. `right` is the ACL that it takes."""
        while not wait([asked], timeout=0.05).done:
            self._admin.poll(0)
            overdue = time.monotonic() > deadline
            self._refusals.check(waiting=not overdue)
            if overdue:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        self._admin.poll(0)  # or its queue of log lines would grow
        try:
            answer = asked.result()
        except KafkaException as error:
            if error.args[0].code() < 0:  # librdkafka's own code, so no broker has answered
                self._refusals.check()
            else:
                self._refusals.forget()
            if refused := refusal(error.args[0], right):
                raise refused from error
            raise
        self._refusals.forget()
        return answer

    def _group_answer(self, asked: Mapping[str, Future[Any]], right: str) -> Any:
        """librdkafka aborts the process if it finds a group's coordinator after the request has
        timed out. So it is given _NEVER, and a request that we give up goes with its client."""
        try:
            needed = f"{right} on the group {self._group}"
            return self._answer(asked[self._group], needed, time.monotonic() + _TIMEOUT)
        finally:
            if not asked[self._group].done():
                self._admin = AdminClient(self._config)

    def topic(self, name: str) -> Topic | None:
        found = self._describe_topic(name)
        return None if found is None else Topic(str(found.topic_id), len(found.partitions))

    def _describe_topic(self, name: str, *, rights: bool = False) -> Any:
        with kafka_errors():
            asked = self._admin.describe_topics(
                TopicCollection([name]),
                request_timeout=_TIMEOUT,
                include_authorized_operations=rights,
            )
            try:
                return self._answer(asked[name], f"Describe on the topic {name}")
            except KafkaException as error:
                if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    return None
                raise

    def require_worker_rights(self) -> None:
        """Raises KafkaRefused for an ACL that a worker lacks, before the first record needs it."""
        needs = [(name, AclOperation.READ) for name in self._log.topics]
        for name, operation in [*needs, (self._dead_letters, AclOperation.WRITE)]:
            _require_right(self._describe_topic(name, rights=True), operation, f"topic {name}")
        _require_right(self._describe_group(rights=True), AclOperation.READ, f"group {self._group}")

    def changes(self) -> Topic:
        """The log: our topic, or the external ones as if they were one."""
        if not self._log.ours:
            topics = {name: self._require(name) for name in self._log.topics}
            joined = log_id({name: (one.partitions, one.id) for name, one in topics.items()})
            self._lanes = Lanes.of(joined)
            return Topic(joined, len(self._lanes.places))
        found = self.topic(self._changes)
        if found is None:
            raise CannotRun(
                f"Kafka has no topic {self._changes}. Run `lineage setup` for a new pipeline, "
                "or `lineage recover` if the topic was deleted."
            )
        return found

    def _require(self, name: str) -> Topic:
        if found := self.topic(name):
            return found
        with kafka_errors():
            hint = did_you_mean(name, self._admin.list_topics(timeout=_TIMEOUT).topics, cutoff=0.8)
        raise CannotRun(
            f"Kafka has no topic {name}, which LINEAGE_TOPICS names.{hint} "
            "Debezium creates a topic only with the table's first row."
        )

    def place(self, partition: int) -> tuple[str, int]:
        """The topic, and the partition in it."""
        return (
            (self._changes, partition) if self._log.ours else self._known_lanes().places[partition]
        )

    def _number(self, where: TopicPartition) -> int:
        if self._log.ours:
            return int(where.partition)
        return self._known_lanes().numbers.get((where.topic, where.partition), -1)

    def _known_lanes(self) -> Lanes:
        return self._lanes or Lanes.of(self.changes().id)

    def topic_config(self, name: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResource.Type.TOPIC, name)
        with kafka_errors():
            asked = self._admin.describe_configs([resource], request_timeout=_TIMEOUT)
            entries = self._answer(asked[resource], f"DescribeConfigs on the topic {name}")
            return {key: entry.value for key, entry in entries.items()}

    def allowed_limit(self, name: str, partitions: int) -> int | None:
        """The largest message limit with which the broker would create this topic, if any."""
        for limit in _LIMITS:
            try:
                self._create(name, partitions, limit, validate_only=True)
            except KafkaException as error:
                if error.args[0].code() in _NOT_ALLOWED:
                    continue
                # Any other objection is not about the limit, and creating the topic reports it.
                if error.args[0].code() < 0:
                    raise sort_error(error.args[0]) from error
            return limit
        return None

    def _create(self, name: str, partitions: int, limit: int | None, **options: bool) -> None:
        config = _TOPIC_CONFIG | ({_LIMIT: str(limit)} if limit else {})
        new = NewTopic(name, partitions, replication_factor=-1, config=config)
        asked = self._admin.create_topics([new], request_timeout=30, **options)
        self._answer(asked[name], f"Create on the topic {name}")

    def ensure_topic(self, name: str, partitions: int) -> Topic:
        """Create the topic, or grow it to at least this many partitions."""
        found = self.topic(name)
        try:
            if found is None:
                self._create(name, partitions, self.allowed_limit(name, partitions))
            elif found.partitions < partitions:
                more = NewPartitions(name, partitions)
                asked = self._admin.create_partitions([more], request_timeout=30)
                self._answer(asked[name], f"Alter on the topic {name}")
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise CannotRun(f"Kafka did not create {name}: {error.args[0].str()}") from error
        shown = within(30, lambda: (new := self.topic(name)) and new.partitions >= partitions, 0.05)
        if not (shown and (found := self.topic(name))):
            raise TryLater(f"Kafka does not show the new topic {name} yet.")
        return found

    def starts(self, partitions: Iterable[int]) -> dict[int, int]:
        """The oldest offset that retention has left."""
        return self._offsets(partitions, OffsetSpec.earliest())

    def ends(self, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(partitions, OffsetSpec.latest())

    def offsets_at(self, partitions: Iterable[int], milliseconds: int) -> dict[int, int]:
        """The first offset written at or after a time; the end where there is none."""
        found = self._offsets(partitions, OffsetSpec.for_timestamp(milliseconds))
        ends = self.ends(found)
        return {p: offset if offset >= 0 else ends[p] for p, offset in found.items()}

    def _offsets(self, partitions: Iterable[int], spec: OffsetSpec) -> dict[int, int]:
        places = (TopicPartition(*self.place(partition)) for partition in partitions)
        listed = self._list_offsets(places, spec, _TIMEOUT)
        return {self._number(at): offset for at, offset in listed.items()}

    def _list_offsets(
        self, places: Iterable[TopicPartition], spec: OffsetSpec, timeout: float
    ) -> dict[TopicPartition, int]:
        wanted = dict.fromkeys(places, spec)
        with kafka_errors():
            asked = self._admin.list_offsets(wanted, request_timeout=timeout)
            found = {
                at: self._answer(one, f"Describe on the topic {at.topic}").offset
                for at, one in asked.items()
            }
        # While a broker restarts, the client can give this in place of an error.
        if OFFSET_INVALID in found.values():
            raise TryLater("Kafka does not say yet where a partition begins or ends.")
        return found

    def group_offsets(self) -> dict[int, int]:
        """In our topic of changes."""
        request = ConsumerGroupTopicPartitions(self._group)
        with kafka_errors():
            asked = self._admin.list_consumer_group_offsets([request], request_timeout=_NEVER)
            found = self._group_answer(asked, "Describe").topic_partitions
        return {at.partition: at.offset for at in found if at.topic == self._changes}

    def _describe_group(self, *, rights: bool = False) -> Any:
        with kafka_errors():
            asked = self._admin.describe_consumer_groups(
                [self._group], request_timeout=_NEVER, include_authorized_operations=rights
            )
            try:
                return self._group_answer(asked, "Describe")
            except KafkaException as error:
                if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                    return None
                raise

    def members(self) -> list[Member]:
        group = self._describe_group()
        return [
            Member(
                m.member_id,
                m.host,
                sorted(map(self._number, m.assignment.topic_partitions)),
                m.client_id,
            )
            for m in (group.members if group else [])
        ]

    def reset_offsets(self, offsets: Mapping[int, int]) -> bool:
        """Set the group's offsets. Returns False if Kafka refuses, as it does for a live group."""
        wanted = [TopicPartition(*self.place(p), offset) for p, offset in offsets.items()]
        request = ConsumerGroupTopicPartitions(self._group, wanted)
        asked = self._admin.alter_consumer_group_offsets([request], request_timeout=_NEVER)
        try:
            answer = self._group_answer(asked, "Read")
        except (KafkaException, KafkaRefused):
            return False
        return not any(partition.error for partition in answer.topic_partitions)


def _require_right(described: Any, operation: AclOperation, resource: str) -> None:
    allowed = (described and described.authorized_operations) or []
    # It has just been described, so a list without Describe is from a broker that keeps none.
    if AclOperation.DESCRIBE in allowed and operation not in allowed:
        raise denied(f"{operation.name.title()} on the {resource}")
