"""The reads of `make bench`: questions about flows of 100 outcomes, and a plain MATCH."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psycopg

from benchmarks import audit
from benchmarks.figures import Figures
from benchmarks.workload import Workload
from pipeline.audit import Auditor, AuditRequest
from pipeline.audit.contract import QueryType
from pipeline.graph.connection import Graph

_FLOWS, _RUNS = 20, 150
_MATCH = "A plain MATCH (ms)"


@contextmanager
def prepared(load: Workload) -> Iterator[Callable[[Figures], None]]:
    """Adds the flows to a running pipeline. What it gives adds each read's median to a table."""
    shape = audit.lanes(7, 14)
    with psycopg.connect(load.url) as postgres:
        audit.record(postgres, "read", shape, _FLOWS)
    load.command("wait")
    with Graph(load.settings) as graph:
        auditor = Auditor(load.settings, graph, audit.TENANT)

        def asking(kind: QueryType, *, whole: bool = False) -> Callable[[str], int]:
            def ask(flow: str) -> int:
                end = None if whole else f"{flow}/end"
                request = AuditRequest(query_type=kind, correlation_id=flow, entity_id=end)
                return len(auditor.answer(request).subgraph_nodes)

            return ask

        # Each gives the number of outcomes or flows that it found, and must find that many.
        ways: dict[str, tuple[Callable[[str], int], int]] = {
            "A trace of 100 outcomes (ms)": (asking("lineage_trace"), 100),
            _MATCH: (lambda flow: audit.by_paths(graph, flow, f"{flow}/end"), 100),
            "Their explanation (ms)": (asking("decision_explanation"), 100),
            "Their policy audit (ms)": (asking("policy_audit", whole=True), 100),
            "A page of 20 flows (ms)": (lambda _: len(auditor.flows(limit=20).flows), 20),
        }

        def measure(figures: Figures) -> None:
            for name, (way, wanted) in ways.items():

                def once(run: int, way: Callable[[str], int] = way, wanted: int = wanted) -> None:
                    if (found := way(f"read/{run % _FLOWS}")) != wanted:
                        raise SystemExit(f"A read found {found} of {wanted}.")

                beside = [_MATCH] * name.startswith("A trace")
                figures.add(name, statistics.median(audit.repeat(once, _RUNS, 3)), *beside)

        yield measure
