"""What a worker holds for one assigned partition."""

from dataclasses import dataclass, field

from confluent_kafka import Message

from pipeline.graph.checkpoints import Checkpoint
from pipeline.settings import Settings

# Under a backlog batches fill by size, but a quiet partition must not wait on a busy one.
_BACKLOG_LINGER = 0.5


@dataclass
class Partition:
    number: int
    checkpoint: Checkpoint | None = None  # None while paused, until it has been read again
    just_assigned: bool = True
    retry_at: float = 0
    failures: int = 0
    records: list[Message] = field(default_factory=list)
    size: int = 0
    waiting_since: float = 0
    end_seen: int = 0  # where Kafka last said that the partition ends
    goal: tuple[int, int] | None = None  # a time, and the offset at which the partition ended then

    def add(self, record: Message, now: float) -> None:
        if not self.records:
            self.waiting_since = now
        self.records.append(record)
        self.size += len(record)

    def full(self, settings: Settings) -> bool:
        return len(self.records) >= settings.batch_records or self.size >= settings.batch_bytes

    def ready(self, settings: Settings, now: float, backlog: bool) -> bool:
        linger = max(settings.linger_ms / 1000, _BACKLOG_LINGER if backlog else 0)
        return bool(self.records) and (self.full(settings) or now - self.waiting_since >= linger)

    def take(self, settings: Settings) -> list[Message]:
        """The next batch: at least one record, and no more than the limits allow."""
        count = size = 0
        for record in self.records[: settings.batch_records]:
            count, size = count + 1, size + len(record)
            if size >= settings.batch_bytes:
                break
        batch, self.records = self.records[:count], self.records[count:]
        self.size -= size
        return batch

    def forget(self) -> None:
        self.checkpoint, self.records, self.size = None, [], 0
        self.end_seen, self.goal = 0, None

    def back_off(self, now: float) -> None:
        self.retry_at = now + min(0.1 * 2**self.failures, 2)
        self.failures = min(self.failures + 1, 10)
