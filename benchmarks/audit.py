"""A trace beside a variable-length MATCH and a recursive SQL query, on a large graph."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import psycopg

from benchmarks.workload import Workload, workload
from pipeline.audit import Auditor, AuditRequest
from pipeline.graph.connection import Graph, TooMuch
from pipeline.record import Cause, Outcome, Recorder

TENANT = "tenant-0"
Shape = dict[str, list[str]]  # each outcome's causes; the last one is traced

# Returns the nodes and every path's relations, as a client that knows only the data model would.
_BY_PATHS = """
MATCH route = (:Outcome)-[:invoked|`contributed-to`|`escalated-to`|`governed-by`*1..20]->
              (:Outcome {outcome_id: $id})
WHERE all(step IN nodes(route) WHERE step.correlation_id = $flow AND step.tenant_id = $tenant)
WITH collect(route) AS routes
UNWIND routes AS route UNWIND nodes(route) AS step
WITH routes, collect(DISTINCT step {.outcome_id, .source_type, .source_id, .status}) AS steps
RETURN steps, [route IN routes | [edge IN relationships(route) | type(edge)]]"""
# Returns the nodes and their links. It visits a node once per depth, and counts no paths.
_BY_SQL = """
WITH RECURSIVE walk (id, depth) AS (
    SELECT %(id)s::text, 0 UNION
    SELECT l.source_id, depth + 1 FROM walk
    JOIN lineage.agent_lineage_links l ON l.tenant_id = %(tenant)s AND l.target_id = walk.id
    JOIN lineage.outcomes o ON o.outcome_id = l.source_id
    WHERE depth < 20 AND o.tenant_id = %(tenant)s AND o.correlation_id = %(flow)s
)
SELECT o.*, (SELECT json_agg(l) FROM lineage.agent_lineage_links l
             WHERE l.tenant_id = %(tenant)s AND l.target_id = o.outcome_id)
FROM lineage.outcomes o WHERE o.outcome_id IN (SELECT id FROM walk)"""


def lanes(count: int, length: int) -> Shape:
    """One start, that many chains side by side, and one end."""
    shape: Shape = {"start": []}
    for lane, step in product(range(count), range(length)):
        shape[f"{lane}.{step}"] = [f"{lane}.{step - 1}" if step else "start"]
    return shape | {"end": [f"{lane}.{length - 1}" for lane in range(count)]}


def fan_outs(count: int) -> Shape:
    shape: Shape = {"0": []}
    for level in range(count):
        branches = [f"{level}.{branch}" for branch in range(3)]
        shape |= {name: [str(level)] for name in branches} | {str(level + 1): branches}
    return shape


# The shape, how many flows have it, and how many traces are timed.
CASES = {
    "100 nodes, 15 deep": (lanes(7, 14), 100, 1000),
    "177,144 paths": (fan_outs(10), 20, 200),
    "5,000 nodes, 18 deep": (lanes(294, 17), 3, 30),
}


def record(postgres: psycopg.Connection, name: str, shape: Shape, flows: int) -> None:
    recorder = Recorder(postgres)
    for flow, (step, causes) in product((f"{name}/{n}" for n in range(flows)), shape.items()):
        row = Outcome(f"{flow}/{step}", TENANT, flow, None, "agent", step, "success")
        recorder.record(row, [Cause(f"{flow}/{cause}") for cause in causes])
        postgres.commit()


def by_paths(graph: Graph, flow: str, id_: str) -> int:
    with graph.reading(timeout=60) as tx:
        return len(tx.run(_BY_PATHS, id=id_, flow=flow, tenant=TENANT).single(strict=True)[0])


def measure(load: Workload) -> None:
    """The cases are added to the rows that are in the graph already."""
    with psycopg.connect(load.settings.require("postgres_url")) as postgres:
        for name, (shape, flows, _) in CASES.items():
            record(postgres, name, shape, flows)
        postgres.execute("ANALYZE")
        postgres.execute("SET statement_timeout = '60s'")
        postgres.commit()
        postgres.autocommit = True
        load.stream(workers=2)
        with Graph(load.settings) as graph:
            for name in CASES:
                _compare(name, Auditor(load.settings, graph, TENANT), graph, postgres)


def _compare(name: str, auditor: Auditor, graph: Graph, postgres: psycopg.Connection) -> None:
    shape, flows, runs = CASES[name]

    def ours(flow: str, id_: str) -> int:
        request = AuditRequest(query_type="lineage_trace", correlation_id=flow, entity_id=id_)
        return len(auditor.answer(request).subgraph_nodes)

    def by_sql(flow: str, id_: str) -> int:
        given = {"id": id_, "flow": flow, "tenant": TENANT}
        return len(postgres.execute(_BY_SQL, given).fetchall())

    def once(way: Callable[[str, str], int], run: int) -> None:
        flow = f"{name}/{run % flows}"
        if (found := way(flow, f"{flow}/{[*shape][-1]}")) != len(shape):
            raise SystemExit(f"{way} found {found} of {len(shape)} nodes")

    print(name)
    ways = {"lineage_trace": ours, "MATCH": partial(by_paths, graph), "recursive SQL": by_sql}
    for label, way in ways.items():
        try:
            _show(label, _time(partial(once, way), runs))
        except (TooMuch, psycopg.errors.QueryCanceled):
            print(f"  {label:<20} ran out of time or memory")


def repeat(once: Callable[[int], object], runs: int, seconds: float) -> list[float]:
    """Milliseconds for each run. A slow way gets fewer."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < runs and time.perf_counter() < deadline:
        began = time.perf_counter()
        once(len(times))
        times.append(1000 * (time.perf_counter() - began))
    return times


def _time(once: Callable[[int], object], runs: int) -> list[float]:
    repeat(once, runs // 2, 10)  # to warm up
    return sorted(repeat(once, runs, 30))


def _show(label: str, times: list[float]) -> None:
    p99 = times[min(len(times) - 1, int(0.99 * len(times)))]
    median = statistics.median(times)
    print(
        f"  {label:<20} median {median:>8,.1f} ms, p99 {p99:>8,.1f} ms, {len(times)} runs",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    rows = parser.parse_args().rows
    with workload() as load:
        load.grow_to(rows)
        print(f"{load.rows:,} rows")
        measure(load)


if __name__ == "__main__":
    main()
