"""Times `lineage run --workers 2` on a log that Kafka holds already."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks.workload import Measured, Workload, cpu_seconds, peak_mb, workers_of
from pipeline.bookkeeping import checkpoints
from pipeline.bookkeeping.checkpoints import Checkpoint, Identity
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.projections.memory import FAMILY

_WARM_UP_RECORDS = 10_500
_LOOK_SECONDS = 1.1  # a worker reads its checkpoints again after a second


@contextmanager
def warm_workers(load: Workload) -> Iterator[list[psutil.Process]]:
    """In their group, at the end of the log, on a graph that holds only its last few rows."""
    load.wipe(schema=True)
    settings, topic, ends = load.settings, load.cluster.changes(), load.ends()
    identity = Identity(settings.name, settings.log.name, topic.partitions, topic.id)
    with Graph(settings) as graph:
        # Before warming up, since a new index discards every plan.
        schema.ensure(graph, {FAMILY: FAMILY.default_options} if load.memory else {})
        graph.write(lambda tx: checkpoints.lock_partitions(tx, identity, ends))
        for number, end in ends.items():
            near = Checkpoint(number, max(end - _WARM_UP_RECORDS, 0), snapshot=1)
            graph.write(lambda tx, near=near: checkpoints.advance(tx, identity, 0, near))
    load.cluster.reset_offsets(ends)
    with load.running() as run:
        _await_end(load, ends, run)
        yield workers_of(run)


def from_the_start(load: Workload, workers: list[psutil.Process], *, wipe: bool) -> Measured:
    """The clock runs from the moment at which the workers can notice the missing checkpoints."""
    ends = load.ends()
    for worker in workers:
        worker.suspend()
    try:
        if wipe:
            load.wipe()
        load.cypher("MATCH (c:LineageCheckpoint) DELETE c")
        time.sleep(_LOOK_SECONDS)
        before = cpu_seconds(load.stack, workers)
    finally:
        began = time.perf_counter()
        for worker in workers:
            worker.resume()
    _await_end(load, ends, workers[0])
    seconds = time.perf_counter() - began
    cpu = {name: now - before[name] for name, now in cpu_seconds(load.stack, workers).items()}
    return Measured(seconds, peak_mb(workers), cpu=cpu)


def _await_end(load: Workload, ends: dict[int, int], process: psutil.Process) -> None:
    query = "MATCH (c:LineageCheckpoint) RETURN sum(c.next_offset)"
    while (left := sum(ends.values()) - load.cypher(query)[0][0]) > 0:
        if process.status() == psutil.STATUS_ZOMBIE:
            raise SystemExit("lineage run has stopped")
        time.sleep(0.25 if left > 20_000 else 0.03)
