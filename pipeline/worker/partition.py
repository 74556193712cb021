"""What a worker holds for one assigned partition."""

import time
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate

from confluent_kafka import Message

from pipeline.bookkeeping.checkpoints import Checkpoint
from pipeline.settings import Settings

# Under a backlog batches fill by size, but a quiet partition must not wait on a busy one.
_BACKLOG_LINGER = 0.5
# Rows that arrive late lose little by waiting, and small transactions would take the CPU that
# the connector needs to catch up.
_SHARE_OF_LATENESS, _LONGEST_LINGER = 0.1, 1.0
_QUIET_SECONDS = 0.3  # after which the connector has probably sent all that it had


@dataclass
class Partition:
    number: int
    checkpoint: Checkpoint | None = None  # None while paused, until it has been read again
    just_assigned: bool = True
    committed: int | None = None  # what we last gave the group
    retry_at: float = 0
    failures: int = 0
    unwritten: bool = False  # a batch was taken, and none has been applied since
    records: list[Message] = field(default_factory=list)
    size: int = 0
    waiting_since: float = 0
    lateness: float = 0  # seconds by which the last batch ended behind Postgres
    end_seen: int = 0  # where Kafka last said that the partition ends
    goal: tuple[int, int] | None = None  # a time, and the offset at which the partition ended then
    # For the lag, which has to be known while paused too.
    offset: int | None = None
    behind_since: float | None = None  # no waiting record is older

    def add(self, record: Message, now: float) -> None:
        if not self.records:
            self.waiting_since, self.behind_since = now, _written_at(record)
        self.records.append(record)
        self.size += len(record)

    def holds(self, batches: int, settings: Settings) -> bool:
        return (
            len(self.records) >= batches * settings.batch_records
            or self.size >= batches * settings.batch_bytes
        )

    def full(self, settings: Settings) -> bool:
        return self.holds(1, settings)

    @property
    def failing(self) -> bool:
        """After a failure, until it has been written to again or has turned out to be idle."""
        return self.failures > 0 and (self.checkpoint is None or self.unwritten)

    def linger(self, settings: Settings) -> float:
        """Seconds for which its records wait for more."""
        flowing = self.records and time.time() - _written_at(self.records[-1]) < _QUIET_SECONDS
        catching_up = min(self.lateness * _SHARE_OF_LATENESS, _LONGEST_LINGER) if flowing else 0
        return max(settings.linger_ms / 1000, catching_up)

    def ready(self, settings: Settings, now: float, backlog: bool) -> bool:
        """Under a backlog it waits for two batches: one to write, and one to fold meanwhile."""
        linger = max(self.linger(settings), _BACKLOG_LINGER if backlog else 0)
        lingered = now - self.waiting_since >= linger
        return bool(self.records) and (lingered or self.holds(2 if backlog else 1, settings))

    def peek(self, settings: Settings) -> list[Message]:
        """The next batch: at least one record, and no more than the limits allow."""
        batch = self.records[: settings.batch_records]
        if self.size < settings.batch_bytes:
            return batch
        return batch[: bisect_left(list(accumulate(map(len, batch))), settings.batch_bytes) + 1]

    def take(self, settings: Settings) -> list[Message]:
        batch = self.peek(settings)
        del self.records[: len(batch)]
        self.size -= sum(map(len, batch))
        self.unwritten = True
        return batch

    def reached(self, checkpoint: Checkpoint, now: float, last: Message | None = None) -> None:
        """By a batch that ended with the record `last`, or by reading the checkpoint."""
        if last is None and checkpoint.next_offset != self.offset:
            self.unwritten = False  # the batch was committed after all, or is no longer next
        self.checkpoint, self.offset = checkpoint, checkpoint.next_offset
        if last is not None:
            self.failures, self.unwritten, self.waiting_since = 0, False, now
            self.behind_since = _written_at(self.records[0] if self.records else last)

    def lag(self, end: int, now: float) -> tuple[int, float | None]:
        """In records, and in seconds once a record has shown its age."""
        # A transaction's commit marker takes an offset, which no checkpoint ever reaches.
        drained = not self.records and self.end_seen >= end
        records = 0 if drained else max(end - (self.offset or 0), 0)
        if not records:
            self.behind_since = now
        return records, None if self.behind_since is None else max(now - self.behind_since, 0)

    def forget(self) -> None:
        self.checkpoint, self.records, self.size = None, [], 0
        self.end_seen, self.goal = 0, None

    def back_off(self, now: float) -> None:
        self.retry_at = now + min(0.1 * 2**self.failures, 2)
        self.failures = min(self.failures + 1, 10)


def _written_at(record: Message) -> float:
    _, milliseconds = record.timestamp()
    return milliseconds / 1000 if milliseconds > 0 else time.time()
