"""Times `lineage run --workers 2` on a log that Kafka holds already."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks.shapes import Shape
from benchmarks.stages import held, workers_of
from benchmarks.workload import PARTITIONS, Measured, Workload, peak_mb
from pipeline.bookkeeping import checkpoints
from pipeline.bookkeeping.checkpoints import Checkpoint, Identity
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.local.stack import Stack
from pipeline.projections.memory import FAMILY
from pipeline.stream.connect import Connector

_WARM_UP_RECORDS = 3_000
_LOOK_SECONDS = 1.1  # a worker reads its checkpoints again after a second


def filled(
    stack: Stack,
    name: str,
    shape: Shape,
    events: int,
    partitions: int = PARTITIONS,
    *,
    memory: bool = False,
) -> Workload:
    """Its connector is stopped, so that the log stands still and no other run pays for it."""
    load = Workload(stack, name, shape)
    load.set_up(partitions, memory=memory)
    load.grow_to(events)
    Connector(load.settings).stop()
    print(f"{name}: {sum(load.ends().values()):,} events", flush=True)
    return load


def timed(load: Workload) -> Measured:
    """The whole log into an empty graph, which must then equal Postgres."""
    with warm_workers(load) as workers:
        measured = from_the_start(load, workers, wipe=True)
    load.compare("verify")
    return measured


@contextmanager
def warm_workers(load: Workload) -> Iterator[list[psutil.Process]]:
    """In their group, at the end of the log, on a graph that holds only its last few rows."""
    load.wipe()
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
    with held(workers):
        if wipe:
            load.wipe()
        load.cypher("MATCH (c:LineageCheckpoint) DELETE c")
        time.sleep(_LOOK_SECONDS)
        began = time.perf_counter()
    _await_end(load, ends, workers[0])
    seconds = time.perf_counter() - began
    return Measured(seconds, peak_mb(workers), rate=sum(ends.values()) / seconds)


def _await_end(load: Workload, ends: dict[int, int], process: psutil.Process) -> None:
    query = "MATCH (c:LineageCheckpoint) RETURN sum(c.next_offset)"
    while (left := sum(ends.values()) - load.cypher(query)[0][0]) > 0:
        if process.status() == psutil.STATUS_ZOMBIE:
            raise SystemExit("lineage run has stopped")
        time.sleep(0.25 if left > 20_000 else 0.03)
