"""Folds a partition's next batch in a thread, while Neo4j works on the one before."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from confluent_kafka import Message

from pipeline.bookkeeping.checkpoints import Checkpoint
from pipeline.worker.fold.batch import Batch, Fold


class Ahead:
    """`fold` must depend on its arguments alone. A batch that is never asked for has no effect."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._thread = ThreadPoolExecutor(1)
        self._begun: dict[int, tuple[tuple[object, ...], Future[Batch]]] = {}

    def begin(self, records: Sequence[Message], start: Checkpoint) -> None:
        folding = self._thread.submit(self._fold, records, start)
        self._begun[start.partition] = _which(records, start), folding

    def get(self, records: Sequence[Message], start: Checkpoint) -> Batch:
        which, folding = self._begun.pop(start.partition, (None, None))
        if folding and which == _which(records, start):
            return folding.result()
        return self._fold(records, start)

    def forget(self, partition: int) -> None:
        self._begun.pop(partition, None)


def _which(records: Sequence[Message], start: Checkpoint) -> tuple[object, ...]:
    return start, len(records), records[-1].offset()
