"""Re-projects every row, several partitions at a time."""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice

from pipeline.graph import stored
from pipeline.graph.connection import Occupied
from pipeline.postgres import rows
from pipeline.postgres.catalog import SourceTable
from pipeline.postgres.connection import connect
from pipeline.reconcile.draining import drained
from pipeline.reconcile.ledger import Entry
from pipeline.reconcile.rewrite import CHUNK, mend
from pipeline.reconcile.sides import Progress, Sides

# Where Neo4j shares our two cores, a third gains nothing and slows its warming up.
_WRITERS = 3 if (os.cpu_count() or 1) > 2 else 2

# Called with a table's name, a chunk's keys, and the fingerprints of those that were projected.
Written = Callable[[str, list[str], dict[str, Entry]], None]
_Writing = Future[tuple[list[str], dict[str, Entry]]]


@dataclass
class _Chunk:
    partition: int
    keys: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)


def refill(
    sides: Sides, tenant: str | None, progress: Progress, written: Written = lambda *_: None
) -> None:
    """Each chunk locks only its own partition, so that the others' workers go on."""
    with ExitStack() as connections:
        idle = [
            replace(sides, postgres=connections.enter_context(connect(sides.settings)))
            for _ in range(_WRITERS)
        ]
        # Waiting here rather than in Neo4j spends none of a transaction's timeout.
        turns = [threading.Lock() for _ in range(sides.identity.partitions)]
        external = sides.settings.external
        vacant: set[str] = set()  # tables whose label or types nothing had when we began them

        def write(source: SourceTable, chunk: _Chunk) -> tuple[list[str], dict[str, Entry]]:
            own = idle.pop()
            try:
                with turns[chunk.partition]:
                    return chunk.keys, _write(own, source, chunk, vacant)
            finally:
                idle.append(own)

        def collect(name: str, done: Iterable[_Writing]) -> None:
            for one in done:
                keys, entries = one.result()
                written(name, keys, entries)
                progress(f"projecting {name}", len(keys))

        with ThreadPoolExecutor(_WRITERS) as writers:
            for name, source in sides.tables.items():
                if not (external or stored.holds_any(sides.graph, source.table.kinds)):
                    vacant.add(name)
                # The writers start at once, but we wait for none until the keys are all listed.
                with closing(_chunks(sides, source, tenant)) as listed:
                    first = islice(listed, _WRITERS)
                    running = {writers.submit(write, source, chunk) for chunk in first}
                    for chunk in drained(listed):
                        running.add(writers.submit(write, source, chunk))
                        if len(running) > _WRITERS:  # one more, so that no writer waits for us
                            done, running = wait(running, return_when=FIRST_COMPLETED)
                            collect(name, done)
                collect(name, running)


def _write(sides: Sides, source: SourceTable, chunk: _Chunk, vacant: set[str]) -> dict[str, Entry]:
    """Without looking first, until we would repeat what someone else has written."""
    partition = None if sides.settings.external else chunk.partition
    write = partial(mend, sides, source, chunk.keys, partition, places=chunk.places)
    if source.table.name in vacant:
        with suppress(Occupied):
            return write(blind=True)
        vacant.discard(source.table.name)
    return write()


def _chunks(sides: Sides, source: SourceTable, tenant: str | None) -> Generator[_Chunk, None, None]:
    """A row without a tenant is written by no partition, but has to be counted somewhere.

    External topics are not partitioned by tenant, so there every chunk takes every lock.
    """
    waiting = [_Chunk(partition) for partition in range(sides.identity.partitions)]

    @lru_cache(maxsize=4096)
    def partition_of(owner: str | None) -> int:
        if owner is None or sides.settings.external:
            return 0
        return source.partition_of(owner, sides.identity.partitions)

    for key, owner, place in rows.inventory(sides.postgres, source, tenant):
        chunk = waiting[partition_of(owner)]
        chunk.keys.append(key or "")
        if place:
            chunk.places.append(place)
        if len(chunk.keys) == CHUNK:
            yield chunk
            waiting[chunk.partition] = _Chunk(chunk.partition)
    yield from (chunk for chunk in waiting if chunk.keys)
