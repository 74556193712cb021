"""`run_summary`: a flow at a glance."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from pipeline.audit.contract import Answer, Node
from pipeline.audit.flow.order import ALWAYS, first_failure, following, ranks, reach
from pipeline.audit.flow.recovery import FlowResult, Recovery
from pipeline.audit.flow.subgraph import Subgraph


class Failure(BaseModel):
    outcome: Node
    affected: list[str] = Field(description="All that is downstream of it in the flow.")


class RunSummary(Answer):
    """Placeholders are in no count. An outcome finishes at `ended_at`, or else `created_at`."""

    query_type: Literal["run_summary"]
    result: FlowResult | None = Field(description="Of the whole flow; null if it is too large.")
    outcome_count: int
    by_status: dict[str, int] = Field(description="Outcomes without a status are left out.")
    by_result: dict[str, int]
    by_agent: dict[str, int]
    started_at: datetime | None
    ended_at: datetime | None
    duration_seconds: float | None
    roots: list[str]
    ends: list[str]
    critical_path: list[str] = Field(
        description="Through the outcome that finished last, each way by those that finished last."
    )
    first_failure: Failure | None = Field(description="Of those that no retry overcame.")
    retried: list[str] = Field(description="The failures that a retry overcame.")

    def findings(self) -> dict[str, list[str]]:
        said = {id_: ["critical path"] for id_ in self.critical_path}
        for id_ in self.retried:
            said.setdefault(id_, []).append("retried")
        if self.first_failure:
            said.setdefault(self.first_failure.outcome.outcome_id, []).append("first failure")
            for id_ in self.first_failure.affected:
                said.setdefault(id_, []).append("affected")
        return said


def summarise(
    found: Answer, graph: Subgraph, recovery: Recovery, result: FlowResult | None
) -> RunSummary:
    nodes = {node.outcome_id: node for node in found.subgraph_nodes}
    rows = [node for node in nodes.values() if not node.placeholder]
    links = [(edge.source, edge.target) for edge in found.edges if edge.source != edge.target]
    effects, causes = following(links), following((b, a) for a, b in links)
    rank = ranks(nodes, links)
    ends = [id_ for id_ in nodes if not effects.get(id_) and graph.shows_all("downstream", id_)]

    def lateness(id_: str) -> tuple[datetime, int]:
        return nodes[id_].finished_at or ALWAYS, rank[id_]

    def onward(start: str, links: Mapping[str, list[str]], sign: int) -> list[str]:
        path = [start]
        while steps := [
            i for i in links.get(path[-1], ()) if sign * (rank[i] - rank[path[-1]]) > 0
        ]:
            path.append(max(sorted(steps), key=lateness))
        return path

    # A parent can outlive its children, so the last to finish need not be an end.
    last = max((node.outcome_id for node in rows), key=lateness)
    critical_path = onward(last, causes, -1)[::-1] + onward(last, effects, 1)[1:]

    failure = None
    if first := first_failure((n for n in rows if n.outcome_id not in recovery.retried), rank):
        first = recovery.innermost(first)  # they may have ended together
        affected = reach([first.outcome_id], effects).keys() - {first.outcome_id}
        failure = Failure(outcome=first, affected=[id_ for id_ in nodes if id_ in affected])

    times = [time for node in rows for time in (node.created_at, node.ended_at) if time]
    return RunSummary(
        **dict(found),
        result=result,
        outcome_count=len(rows),
        by_status=_counts(node.status for node in rows),
        by_result=_counts(node.result for node in rows),
        by_agent=_counts(node.by("agent") for node in rows),
        started_at=min(times, default=None),
        ended_at=max(times, default=None),
        duration_seconds=(max(times) - min(times)).total_seconds() if times else None,
        roots=[id_ for id_ in nodes if not causes.get(id_) and graph.shows_all("upstream", id_)],
        ends=ends,
        critical_path=critical_path,
        first_failure=failure,
        retried=[id_ for id_ in nodes if id_ in recovery.retried],
    )


def _counts(values: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(value for value in values if value is not None).most_common())
