"""Re-projects every row, several partitions at a time."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace

from pipeline.postgres import rows
from pipeline.postgres.catalog import SourceTable
from pipeline.postgres.connection import connect
from pipeline.projections.columns import tenant_of
from pipeline.reconcile.ledger import Entry
from pipeline.reconcile.mend import CHUNK, mend
from pipeline.reconcile.sides import Progress, Sides

_WRITERS = 3

# Called with a table's name, a chunk's keys, and the fingerprints of those that were projected.
Written = Callable[[str, list[str], dict[str, Entry]], None]
_Chunk = Future[tuple[list[str], dict[str, Entry]]]


def refill(
    sides: Sides, tenant: str | None, progress: Progress, written: Written = lambda *_: None
) -> None:
    """Each chunk locks only its own partition, so that the others' workers go on."""
    with ExitStack() as connections:
        scanner, *idle = (
            replace(sides, postgres=connections.enter_context(connect(sides.settings)))
            for _ in range(1 + _WRITERS)
        )
        # Waiting here rather than in Neo4j spends none of a transaction's timeout.
        turns = [threading.Lock() for _ in range(sides.identity.partitions)]

        def write(
            source: SourceTable, partition: int, keys: list[str]
        ) -> tuple[list[str], dict[str, Entry]]:
            own = idle.pop()
            try:
                with turns[partition]:
                    return keys, mend(
                        own, source, keys, None if sides.settings.external else partition
                    )
            finally:
                idle.append(own)

        def collect(name: str, done: Iterable[_Chunk]) -> None:
            for chunk in done:
                keys, entries = chunk.result()
                written(name, keys, entries)
                progress(f"projecting {name}", len(keys))

        with ThreadPoolExecutor(_WRITERS) as writers:
            for name, source in sides.tables.items():
                running: set[_Chunk] = set()
                for partition, keys in _chunks(scanner, source, tenant):
                    running.add(writers.submit(write, source, partition, keys))
                    if len(running) > _WRITERS:  # one more, so that no writer waits for us
                        done, running = wait(running, return_when=FIRST_COMPLETED)
                        collect(name, done)
                collect(name, running)


def _chunks(
    sides: Sides, source: SourceTable, tenant: str | None
) -> Iterator[tuple[int, list[str]]]:
    """A row without a tenant is written by no partition, but has to be counted somewhere.

    External topics are not partitioned by tenant, so there every chunk takes every lock.
    """
    waiting: defaultdict[int, list[str]] = defaultdict(list)
    for row in rows.scan_keys(sides.postgres, source, tenant):
        owner = not sides.settings.external and tenant_of(row)
        partition = source.partition_of(owner, sides.identity.partitions) if owner else 0
        waiting[partition].append(source.table.key_of(row) or "")
        if len(waiting[partition]) == CHUNK:
            yield partition, waiting.pop(partition)
    yield from waiting.items()
