"""When the buffers of a worker's partitions, taken together, have waited or grown enough."""

from collections.abc import Collection

from confluent_kafka import Message

from pipeline.bookkeeping.checkpoints import Checkpoint
from pipeline.settings import Settings
from pipeline.worker.partition import Partition

_TOGETHER = 1_000  # records; past that, a transaction's fixed cost no longer matters


def crowded(held: Collection[Partition], settings: Settings) -> Partition | None:
    """The largest buffer, once all together hold two batches' bytes. That bounds memory."""
    if sum(partition.size for partition in held) < 2 * settings.batch_bytes:
        return None
    return max(held, key=lambda partition: partition.size)


def together(
    held: Collection[Partition], settings: Settings, now: float
) -> list[tuple[Partition, Checkpoint]]:
    """When one partition's linger is over, the others' records ride along if all are few."""
    waiting = [(p, p.checkpoint) for p in held if p.records and p.checkpoint]
    fitting = (
        len(waiting) > 1
        and any(p.ready(settings, now, backlog=False) for p, _ in waiting)
        and sum(len(p.records) for p, _ in waiting) <= min(settings.batch_records, _TOGETHER)
        and sum(p.size for p, _ in waiting) <= settings.batch_bytes
        and all(consecutive(at.next_offset, p.records) for p, at in waiting)
    )
    return waiting if fitting else []


def consecutive(first: int, records: list[Message]) -> bool:
    return [record.offset() for record in records] == list(range(first, first + len(records)))
