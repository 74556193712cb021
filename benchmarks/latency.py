"""From a commit in Postgres until a reader finds the row in Neo4j, and the cost of idling."""

import itertools
import statistics
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
import psycopg

from benchmarks.workload import Workload

ROWS_PER_SECOND = 500
_WATCH_EVERY = 11  # outcomes; looking for each would take more of the machine than writing it
_RELATIONS = ("invoked", "contributed-to", "escalated-to", "governed-by")
_OUTCOME = """INSERT INTO lineage.outcomes (outcome_id, tenant_id, correlation_id, source_type,
    source_id, status, created_at) VALUES (%s, %s, %s, 'agent', %s, 'success', now())"""
_LINK = """INSERT INTO lineage.agent_lineage_links (target_id, tenant_id, context, source_id,
    relation) VALUES (%s, %s, jsonb_build_object('correlation_id', %s::text), %s, %s)"""
_FOUND = (
    "UNWIND $ids AS id MATCH (n:Outcome {outcome_id: id}) WHERE n.placeholder IS NULL RETURN id"
)


def _rows() -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Sixteen tenants take turns, so that every partition always has something waiting."""
    while True:
        flows = [(f"tenant-{number}", uuid.uuid4().hex) for number in range(16)]
        for step, (tenant, flow) in itertools.product(range(10), flows):
            row = f"{flow}/{step}", tenant, flow
            yield _OUTCOME, (*row, f"agent-{step}")
            if step:
                yield _LINK, (*row, f"{flow}/{step - 1}", _RELATIONS[step % 4])


def percentiles(load: Workload, seconds: float) -> tuple[float, float]:
    """The median and the 99th, in milliseconds. Each row is a transaction of its own."""
    waiting: dict[str, float] = {}
    delays = []

    def write() -> None:
        began, outcomes = time.perf_counter(), 0
        with psycopg.connect(load.url, autocommit=True) as postgres:
            rows = itertools.islice(_rows(), int(seconds * ROWS_PER_SECOND))
            for number, (statement, values) in enumerate(rows):
                time.sleep(max(began + number / ROWS_PER_SECOND - time.perf_counter(), 0))
                sent = time.perf_counter()
                postgres.execute(statement.encode(), values)
                outcomes += statement is _OUTCOME
                if statement is _OUTCOME and outcomes % _WATCH_EVERY == 0:
                    waiting[values[0]] = sent
        if time.perf_counter() - began > seconds * 1.02:
            raise SystemExit(f"This machine could not commit {ROWS_PER_SECOND} rows a second.")

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        while waiting or not writer.done():
            time.sleep(0.01)
            for (found,) in load.cypher(_FOUND, ids=list(waiting)) if waiting else ():
                delays.append((time.perf_counter() - waiting.pop(found)) * 1000)
        writer.result()
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    return cuts[49], cuts[98]


def idle_cpu(workers: list[psutil.Process], seconds: float) -> float:
    """Percent of one core, of the busiest. Marks keep arriving, as they always do."""
    for worker in workers:
        worker.cpu_percent()
    time.sleep(seconds)
    return max(worker.cpu_percent() for worker in workers)
