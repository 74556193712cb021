"""Re-projects every row, several partitions at a time."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import lru_cache

from pipeline.graph import stored
from pipeline.graph.connection import Occupied
from pipeline.postgres import rows
from pipeline.postgres.catalog import SourceTable
from pipeline.postgres.connection import connect
from pipeline.reconcile.ledger import Entry
from pipeline.reconcile.mend import CHUNK, mend
from pipeline.reconcile.sides import Progress, Sides

# Where Neo4j shares our two cores, a third gains nothing and slows its warming up.
_WRITERS = 3 if (os.cpu_count() or 1) > 2 else 2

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
        vacant: set[str] = set()  # tables whose label or types nothing had when we began them

        def write(
            source: SourceTable, partition: int, keys: list[str]
        ) -> tuple[list[str], dict[str, Entry]]:
            own = idle.pop()
            try:
                with turns[partition]:
                    return keys, _write(own, source, keys, partition, vacant)
            finally:
                idle.append(own)

        def collect(name: str, done: Iterable[_Chunk]) -> None:
            for chunk in done:
                keys, entries = chunk.result()
                written(name, keys, entries)
                progress(f"projecting {name}", len(keys))

        with ThreadPoolExecutor(_WRITERS) as writers:
            for name, source in sides.tables.items():
                if not stored.holds_any(sides.graph, source.table.kinds):
                    vacant.add(name)
                running: set[_Chunk] = set()
                for partition, keys in _chunks(scanner, source, tenant):
                    running.add(writers.submit(write, source, partition, keys))
                    if len(running) > _WRITERS:  # one more, so that no writer waits for us
                        done, running = wait(running, return_when=FIRST_COMPLETED)
                        collect(name, done)
                collect(name, running)


def _write(
    sides: Sides, source: SourceTable, keys: list[str], partition: int, vacant: set[str]
) -> dict[str, Entry]:
    """Without looking first, until we would repeat what someone else has written."""
    if sides.settings.external:
        return mend(sides, source, keys)
    if source.table.name in vacant:
        with suppress(Occupied):
            return mend(sides, source, keys, partition, blind=True)
        vacant.discard(source.table.name)
    return mend(sides, source, keys, partition)


def _chunks(
    sides: Sides, source: SourceTable, tenant: str | None
) -> Iterator[tuple[int, list[str]]]:
    """A row without a tenant is written by no partition, but has to be counted somewhere.

    External topics are not partitioned by tenant, so there every chunk takes every lock.
    """
    waiting: defaultdict[int, list[str]] = defaultdict(list)

    @lru_cache(maxsize=4096)
    def partition_of(owner: str | None) -> int:
        if owner is None or sides.settings.external:
            return 0
        return source.partition_of(owner, sides.identity.partitions)

    for key, owner in rows.keys_and_tenants(sides.postgres, source, tenant):
        keys = waiting[partition := partition_of(owner)]
        keys.append(key or "")
        if len(keys) == CHUNK:
            yield partition, waiting.pop(partition)
    yield from waiting.items()
