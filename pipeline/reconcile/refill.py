"""Re-projects every row, several partitions at a time."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from pipeline.postgres import rows
from pipeline.postgres.connection import connect
from pipeline.postgres.source import SourceTable
from pipeline.projections.checks import tenant_of
from pipeline.reconcile.draining import drained
from pipeline.reconcile.ledger import Entry
from pipeline.reconcile.rewrite import CHUNK, rewrite
from pipeline.reconcile.sides import Progress, Sides

# Where Neo4j shares our two cores, a third gains nothing and slows its warming up.
_WRITERS = 3 if (os.cpu_count() or 1) > 2 else 2

# Called with a table's name, a chunk's keys, and the fingerprints of those that were projected.
Written = Callable[[str, list[str], dict[str, Entry]], None]
_Writing = Future[tuple[list[str], dict[str, Entry]]]


class _Chunk(NamedTuple):
    partition: int | None  # None takes every lock
    keys: list[str]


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
        turns = {one: threading.Lock() for one in (None, *range(sides.identity.partitions))}

        def write(source: SourceTable, chunk: _Chunk) -> tuple[list[str], dict[str, Entry]]:
            own = idle.pop()
            try:
                with turns[chunk.partition]:
                    return chunk.keys, rewrite(own, source, chunk.keys, chunk.partition)
            finally:
                idle.append(own)

        def collect(name: str, done: Iterable[_Writing]) -> None:
            for one in done:
                keys, entries = one.result()
                written(name, keys, entries)
                progress(f"projecting {name}", len(keys))

        with ThreadPoolExecutor(_WRITERS) as writers:
            for name, source in sides.tables.items():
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


def _chunks(sides: Sides, source: SourceTable, tenant: str | None) -> Generator[_Chunk, None, None]:
    @lru_cache(maxsize=4096)
    def partition_of(owner: str | None) -> int | None:
        """A row without a tenant is written by no partition, but has to be counted somewhere."""
        if sides.settings.log.ordered_by != "tenant":
            return None
        return 0 if owner is None else source.partition_of(owner, sides.identity.partitions)

    waiting: defaultdict[int | None, list[str]] = defaultdict(list)
    with closing(rows.scan_keys(sides.postgres, source, tenant)) as found:
        for row in found:
            partition = partition_of(tenant_of(row))
            waiting[partition].append(source.table.key_of(row) or "")
            if len(waiting[partition]) == CHUNK:
                yield _Chunk(partition, waiting.pop(partition))
    yield from map(_Chunk._make, waiting.items())
