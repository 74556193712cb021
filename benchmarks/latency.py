"""From a commit in Postgres until a reader finds the row in Neo4j, and the cost of idling."""

import itertools
import statistics
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import psutil
import psycopg

from benchmarks.workload import Workload

ROWS_PER_SECOND = 500
_WRITERS = 4
_WATCH_EVERY = 11  # outcomes; looking for each would take more of the machine than writing it
_RELATIONS = ("invoked", "contributed-to", "escalated-to", "governed-by")
_OUTCOME = """INSERT INTO lineage.outcomes (outcome_id, tenant_id, correlation_id, source_type,
    source_id, status, created_at) VALUES (%s, %s, %s, 'agent', %s, 'success', now())"""
_LINK = """INSERT INTO lineage.agent_lineage_links (target_id, tenant_id, context, source_id,
    relation) VALUES (%s, %s, jsonb_build_object('correlation_id', %s::text), %s, %s)"""
_FOUND = (
    "UNWIND $ids AS id MATCH (n:Outcome {outcome_id: id}) WHERE n.placeholder IS NULL RETURN id"
)


def _rows(writer: int) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Sixteen tenants take turns, so that every partition always has something waiting."""
    while True:
        flows = [(f"tenant-{n}", uuid.uuid4().hex) for n in range(writer, 16, _WRITERS)]
        for step, (tenant, flow) in itertools.product(range(10), flows):
            row = f"{flow}/{step}", tenant, flow
            yield _OUTCOME, (*row, f"agent-{step}")
            if step:
                yield _LINK, (*row, f"{flow}/{step - 1}", _RELATIONS[step % 4])


class Delays(NamedTuple):
    median: float  # milliseconds
    p99: float
    rows_per_second: float  # what Postgres took, which is less than asked if the machine is full


def delays(load: Workload, seconds: float) -> Delays:
    """Each row is a transaction of its own, and the clock starts before its INSERT is sent."""
    waiting: dict[str, float] = {}
    found, rows, began = [], int(seconds * ROWS_PER_SECOND), time.perf_counter()

    def write(writer: int) -> float:
        outcomes = 0
        with psycopg.connect(load.url, autocommit=True) as postgres:
            numbers = range(writer, rows, _WRITERS)
            for number, (statement, values) in zip(numbers, _rows(writer), strict=False):
                time.sleep(max(began + number / ROWS_PER_SECOND - time.perf_counter(), 0))
                sent = time.perf_counter()
                postgres.execute(statement.encode(), values)
                outcomes += statement is _OUTCOME
                if statement is _OUTCOME and outcomes % _WATCH_EVERY == 0:
                    waiting[values[0]] = sent
        return time.perf_counter() - began

    with ThreadPoolExecutor(_WRITERS) as pool:
        writers = [pool.submit(write, writer) for writer in range(_WRITERS)]
        while not all(writer.done() for writer in writers) or waiting:
            time.sleep(0.01)
            for (key,) in load.cypher(_FOUND, ids=list(waiting)) if waiting else ():
                found.append((time.perf_counter() - waiting.pop(key)) * 1000)
    cuts = statistics.quantiles(found, n=100, method="inclusive")
    return Delays(cuts[49], cuts[98], rows / max(writer.result() for writer in writers))


def idle_cpu(workers: list[psutil.Process], seconds: float) -> float:
    """Percent of one core, of the busiest. Marks keep arriving, as they always do."""
    for worker in workers:
        worker.cpu_percent()
    time.sleep(seconds)
    return max(worker.cpu_percent() for worker in workers)
