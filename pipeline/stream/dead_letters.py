"""The dead-letter topic: each record's original key and value, with headers that say why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from pipeline.errors import TryLater
from pipeline.limits import RECORD_BYTES
from pipeline.settings import Settings
from pipeline.stream.clients import Refusals, client_config, kafka_errors
from pipeline.stream.samples import next_record, reader
from pipeline.stream.security import refusal

FORMAT = 1
_DELIVERY_SECONDS = 5
_SLICE_RECORDS, _SLICE_BYTES = 1_000, 1024 * 1024
_ORIGINAL_HEADER_BYTES = 8_192
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


@dataclass(frozen=True)
class Failed:
    record: Message
    letter_id: str
    code: str
    reason: str


@dataclass(frozen=True)
class Copy:
    """A dead letter as the topic holds it. A pointer has the headers alone."""

    key: bytes | None
    value: bytes | None
    pointer: bool


class DeadLetterTopic:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topic = settings.dead_letter_topic
        self._producer: Producer | None = None
        self._refusals = Refusals()

    def send(self, failures: Sequence[Failed]) -> list[tuple[int, int]]:
        """Return each copy's partition and offset once Kafka has acknowledged them all.

        Raises TryLater or KafkaRefused otherwise, so that the caller does not pass these records.
        """
        return [place for some in _slices(failures) for place in self._send(some)]

    def _send(self, failures: Sequence[Failed]) -> list[tuple[int, int]]:
        answers = self._deliver(failures, pointer=False)
        places = []
        for failed, answer in zip(failures, answers, strict=True):
            # Kafka refuses a batch as a whole, so try the record alone before giving its bytes up.
            for pointer in (False, True):
                if isinstance(answer, KafkaError) and answer.code() in _TOO_LARGE:
                    answer = self._deliver([failed], pointer=pointer)[0]
            if isinstance(answer, KafkaError):
                self._producer = None  # a new one forgets that the topic was missing
                if refused := refusal(answer, f"Write on the topic {self._topic}"):
                    raise refused
                self._refusals.check()
                raise TryLater(
                    f"The dead-letter topic {self._topic} cannot be written: {answer.str()}. "
                    "If it was deleted, run `lineage setup`."
                )
            self._refusals.forget()
            places.append(answer)
        return places

    def _deliver(
        self, failures: Sequence[Failed], *, pointer: bool
    ) -> list[tuple[int, int] | KafkaError]:
        if self._producer is None:
            with kafka_errors():
                self._producer = Producer(
                    client_config(self._settings, {"message.timeout.ms": _DELIVERY_SECONDS * 1000})
                    | {"acks": "all", "message.max.bytes": RECORD_BYTES + 65_536}
                    | {"error_cb": self._refusals}
                )
        timed_out = KafkaError(KafkaError._MSG_TIMED_OUT)
        answers: list[tuple[int, int] | KafkaError] = [timed_out] * len(failures)
        for index, failed in enumerate(failures):

            def answered(error: KafkaError | None, copy: Message, index: int = index) -> None:
                answers[index] = error or (copy.partition() or 0, copy.offset() or 0)

            produce = partial(
                self._producer.produce,
                self._topic,
                key=None if pointer else failed.record.key(),
                value=None if pointer else failed.record.value(),
                headers=_headers(failed, pointer),
                on_delivery=answered,
            )
            try:
                try:
                    produce()
                except BufferError:
                    self._producer.flush(_DELIVERY_SECONDS + 1)
                    if any(_is_timeout(answer) for answer in answers[:index]):
                        break  # Kafka is away, and each further wait would be as long
                    produce()
            except KafkaException as error:
                answers[index] = error.args[0]
            except BufferError:  # it is larger than the whole queue
                answers[index] = KafkaError(KafkaError.MSG_SIZE_TOO_LARGE)
        self._producer.flush(_DELIVERY_SECONDS + 1)
        return list(answers)

    def fetch(self, letter_id: str, partition: int, offset: int) -> Copy | None:
        """A letter's copy, or None if the topic no longer has it."""
        refusals = Refusals()
        with reader(self._settings, refusals) as consumer:
            consumer.assign([TopicPartition(self._topic, partition, offset)])
            record = next_record(consumer, refusals, 10)
        if record is None:
            refusals.check()
            raise TryLater(f"Kafka did not answer for {self._topic}. Check that it runs.")
        headers = {} if record.error() else dict(record.headers() or [])
        if headers.get("lineage.id") != letter_id.encode():
            return None
        return Copy(record.key(), record.value(), "lineage.pointer" in headers)


def _slices(failures: Sequence[Failed]) -> Iterator[list[Failed]]:
    """Each has the time for a delivery to itself, so no flood is too large to get through."""
    some: list[Failed] = []
    size = 0
    for failed in failures:
        some.append(failed)
        size += len(failed.record)
        if len(some) >= _SLICE_RECORDS or size >= _SLICE_BYTES:
            yield some
            some, size = [], 0
    if some:
        yield some


def _is_timeout(answer: tuple[int, int] | KafkaError) -> bool:
    return isinstance(answer, KafkaError) and answer.code() == KafkaError._MSG_TIMED_OUT


def _headers(failed: Failed, pointer: bool) -> list[tuple[str, str | bytes | None]]:
    record = failed.record
    ours = {
        "format": FORMAT,
        "id": failed.letter_id,
        "code": failed.code,
        "reason": failed.reason,
        "origin.topic": record.topic(),
        "origin.partition": record.partition(),
        "origin.offset": record.offset(),
    } | ({"pointer": "true"} if pointer else {})
    given = record.headers() or []
    original = [
        (name, value)
        for name, value in (given.items() if isinstance(given, dict) else given)
        if not name.startswith("lineage.")
    ]
    size = sum(len(name) + len(value or b"") for name, value in original)
    kept = [] if pointer or size > _ORIGINAL_HEADER_BYTES else original
    return [*kept, *((f"lineage.{name}", str(value)) for name, value in ours.items())]
