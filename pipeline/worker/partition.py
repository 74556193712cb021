"""What a worker holds for one assigned partition."""

import time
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
    unwritten: bool = False  # a batch was taken, and none has been applied since
    records: list[Message] = field(default_factory=list)
    size: int = 0
    waiting_since: float = 0
    end_seen: int = 0  # where Kafka last said that the partition ends
    goal: tuple[int, int] | None = None  # a time, and the offset at which the partition ended then
    # For the lag, which has to be known while paused too.
    offset: int | None = None
    behind_since: float = field(default_factory=time.time)  # no waiting record is older

    def add(self, record: Message, now: float) -> None:
        if not self.records:
            self.waiting_since, self.behind_since = now, _written_at(record)
        self.records.append(record)
        self.size += len(record)

    def full(self, settings: Settings) -> bool:
        return len(self.records) >= settings.batch_records or self.size >= settings.batch_bytes

    @property
    def failing(self) -> bool:
        """After a failure, until it has been written to again or has turned out to be idle."""
        return self.failures > 0 and (self.checkpoint is None or self.unwritten)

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
        self.unwritten = True
        return batch

    def reached(self, checkpoint: Checkpoint, last: Message | None = None) -> None:
        """By a batch that ended with the record `last`, or by reading the checkpoint."""
        if last is None and checkpoint.next_offset != self.offset:
            self.unwritten = False  # the batch was committed after all, or is no longer next
        self.checkpoint, self.offset = checkpoint, checkpoint.next_offset
        if last is not None:
            self.failures, self.unwritten = 0, False
            self.behind_since = _written_at(self.records[0] if self.records else last)

    def lag(self, end: int, now: float) -> tuple[int, float]:
        """In records and in seconds, given where the partition ends."""
        # A transaction's commit marker takes an offset, which no checkpoint ever reaches.
        drained = not self.records and self.end_seen >= end
        records = 0 if drained else max(end - (self.offset or 0), 0)
        if not records:
            self.behind_since = now
        return records, max(now - self.behind_since, 0)

    def forget(self) -> None:
        self.checkpoint, self.records, self.size = None, [], 0
        self.end_seen, self.goal = 0, None

    def back_off(self, now: float) -> None:
        self.retry_at = now + min(0.1 * 2**self.failures, 2)
        self.failures = min(self.failures + 1, 10)


def _written_at(record: Message) -> float:
    _, milliseconds = record.timestamp()
    return milliseconds / 1000 if milliseconds > 0 else time.time()
