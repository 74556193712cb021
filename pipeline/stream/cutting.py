"""Removing records from our topics. Kafka can only take a partition's beginning."""

from collections.abc import Iterable, Iterator, Mapping

from confluent_kafka import (
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from pipeline.errors import CannotRun, TryLater
from pipeline.settings import Settings
from pipeline.stream.clients import Refusals, client_config, kafka_errors
from pipeline.stream.cluster import Cluster
from pipeline.stream.samples import next_record, reader
from pipeline.stream.security import refusal

_SECONDS = 30
_ANY_SIZE = 1_000_000_000  # the topic has taken these records once


class Cutter(Cluster):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._settings = settings

    def records(self, topic: str, before: Mapping[int, int] | None = None) -> Iterator[Message]:
        """All that the topic holds now, or what lies before these offsets in their partitions."""
        ends = self._bounds(topic, OffsetSpec.latest()) if before is None else before
        starts = self._bounds(topic, OffsetSpec.earliest())
        unread = {partition for partition, end in ends.items() if starts[partition] < end}
        refusals = Refusals()
        with reader(self._settings, refusals) as consumer:
            consumer.assign([TopicPartition(topic, p, starts[p]) for p in unread])
            while unread:
                record = next_record(consumer, refusals, _SECONDS)
                if record is None:
                    refusals.check()
                    raise TryLater(f"Kafka did not answer for {topic}. Check that it runs.")
                error, partition = record.error(), record.partition() or 0
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise TryLater(f"{topic} could not be read to its end: {error.str()}.")
                offset = record.offset() or 0
                if not error and offset < ends[partition]:
                    yield record
                if error or offset + 1 >= ends[partition]:
                    unread.discard(partition)

    def _bounds(self, topic: str, spec: OffsetSpec) -> dict[int, int]:
        found = self.topic(topic)
        if found is None:
            return {}
        places = (TopicPartition(topic, partition) for partition in range(found.partitions))
        listed = self._list_offsets(places, spec, _SECONDS)
        return {at.partition: offset for at, offset in listed.items()}

    def cut(self, topic: str, before: Mapping[int, int]) -> None:
        """An offset of 0 removes nothing, and shows whether we may."""
        wanted = [TopicPartition(topic, partition, offset) for partition, offset in before.items()]
        try:
            for one in self._admin.delete_records(wanted, request_timeout=_SECONDS).values():
                self._answer(one, f"Delete on the topic {topic}")
        except KafkaException as error:
            raise CannotRun(f"Kafka did not cut {topic}: {error.args[0].str()}.") from error

    def append_again(self, records: Iterable[Message]) -> list[tuple[int, int]]:
        """Write each to the end of its partition, and return the partitions and new offsets."""
        config = client_config(self._settings, {"message.timeout.ms": _SECONDS * 1000})
        answers: list[tuple[KafkaError | None, Message]] = []
        places = []
        with kafka_errors():
            producer = Producer(config | {"acks": "all", "message.max.bytes": _ANY_SIZE})
            for record in records:
                topic = record.topic() or ""
                producer.produce(
                    topic,
                    record.value(),
                    record.key(),
                    partition=record.partition() or 0,
                    headers=record.headers(),
                    on_delivery=lambda error, copy: answers.append((error, copy)),
                )
                producer.flush()  # each alone, since Kafka's limit on size is for a batch
                error, copy = answers.pop()
                if error:
                    raise refusal(error, f"Write on the topic {topic}") or KafkaException(error)
                places.append((copy.partition() or 0, copy.offset() or 0))
        return places
