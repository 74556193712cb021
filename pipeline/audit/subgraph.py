"""Reads one tenant's outcomes and links, a level at a time, so that each is visited once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, LiteralString

from neo4j import Transaction

from pipeline.audit.contract import MAX_TEXT, Bound, Crossing, Edge, Limit, Node, TimeRange
from pipeline.changes.times import to_datetime
from pipeline.graph.connection import scalar
from pipeline.graph.cypher import any_type, microseconds
from pipeline.projections.lineage import LINK
from pipeline.settings import Result, result_of

_IDS: tuple[LiteralString, ...] = (
    "outcome_id",
    "correlation_id",
    "causation_id",
    "source_type",
    "source_id",
    "status",
    "workflow_id",
)
# A node that is not the caller's row shows nothing but its id, exactly like a placeholder.
_NODE = f"""CASE WHEN n.tenant_id = $tenant THEN [
    {microseconds("n.created_at")}, {microseconds("n.ended_at")},
    left(toStringOrNull(n.summary), $text + 1),
    {", ".join(f"toStringOrNull(n.{name})" for name in _IDS)}
] ELSE toStringOrNull(n.outcome_id) END"""
_ONE = f"""MATCH (n:Outcome {{outcome_id: $id}})
    WHERE n.tenant_id = $tenant
        OR EXISTS {{ (n)-[:{any_type(LINK)} {{tenant_id: $tenant}}]-(:Outcome) }}
    RETURN {_NODE}"""
_IN_WORKFLOW = """($workflow IS NULL OR n.workflow_id = $workflow
    OR n.source_type = 'workflow' AND n.source_id = $workflow)"""
_IN_TIME = """(n.created_at IS NULL OR ($start IS NULL OR n.created_at >= $start)
    AND ($end IS NULL OR n.created_at < $end))"""
_LISTED = f"WITH n ORDER BY n.created_at, n.outcome_id LIMIT $limit RETURN collect({_NODE})"
_OF_FLOW = f"""MATCH (n:Outcome) USING INDEX n:Outcome(correlation_id)
    WHERE n.correlation_id = $flow AND n.tenant_id = $tenant AND {_IN_WORKFLOW} AND {_IN_TIME}
    {_LISTED}"""
_OF_WORKFLOW = f"""MATCH (n:Outcome) USING INDEX n:Outcome(tenant_id)
    WHERE n.tenant_id = $tenant AND {_IN_WORKFLOW} AND {_IN_TIME} {_LISTED}"""


def _level(pattern: LiteralString) -> LiteralString:
    # The hint keeps the planner from starting at all of the tenant's edges.
    return f"""UNWIND $ids AS id
        MATCH {pattern} USING INDEX near:Outcome(outcome_id)
        WHERE near.outcome_id = id AND r.tenant_id = $tenant AND n:Outcome
            AND r.link_id IS :: STRING NOT NULL AND n.outcome_id IS :: STRING NOT NULL
        WITH id, r, n ORDER BY r.link_id LIMIT $limit
        RETURN collect([id, n.outcome_id, CASE WHEN NOT n.outcome_id IN $ids THEN {_NODE} END,
            type(r), r.link_id, toStringOrNull(r.correlation_id),
            left(toStringOrNull(r.context), $text + 1), {microseconds("r.created_at")}])"""


_LEVEL = {
    "upstream": _level(f"(near:Outcome)<-[r:{any_type(LINK)}]-(n)"),
    "downstream": _level(f"(near:Outcome)-[r:{any_type(LINK)}]->(n)"),
    "escalated": _level("(near:Outcome)-[r:`escalated-to`]->(n)"),
}


@dataclass(frozen=True)
class Scope:
    """An outcome that has no flow, workflow or time passes that filter."""

    flow: str | None = None
    workflow: str | None = None
    time_range: TimeRange | None = None

    def excludes(self, node: Node) -> Bound | None:
        if self.flow is not None and node.correlation_id not in (None, self.flow):
            return "flow"
        if self.workflow is not None:
            workflows = {node.workflow_id, node.by("workflow")} - {None}
            if workflows and self.workflow not in workflows:
                return "workflow"
        if self.time_range and node.created_at and not self.time_range.holds(node.created_at):
            return "time"
        return None


class Subgraph:
    def __init__(
        self, tx: Transaction, tenant: str, results: Mapping[str, Result], max_edges: int
    ) -> None:
        self.nodes: dict[str, Node] = {}
        self.edges: dict[str, Edge] = {}
        self.crossings: dict[str, Crossing] = {}
        self.cut: set[Limit] = set()
        self._tx = tx
        self._given = {"tenant": tenant, "text": MAX_TEXT}
        self._results = results
        self._max_edges = max_edges

    def find(self, outcome_id: str) -> Node | None:
        found = scalar(self._tx, _ONE, id=outcome_id, **self._given)
        return None if found is None else self._node(found, depth=0)

    def members(self, scope: Scope) -> list[Node]:
        """The rows of a flow, or without one of a workflow, earliest first."""
        times = scope.time_range or TimeRange()
        found = scalar(
            self._tx,
            _OF_WORKFLOW if scope.flow is None else _OF_FLOW,
            flow=scope.flow,
            workflow=scope.workflow,
            start=times.start,
            end=times.end,
            limit=self._max_edges + 1,
            **self._given,
        )
        if len(found) > self._max_edges:
            self.cut.add("nodes")
        nodes = (self._node(values, depth=0) for values in found[: self._max_edges])
        return [node for node in nodes if node.outcome_id]

    def walk(
        self,
        starts: Iterable[Node],
        direction: Literal["upstream", "downstream", "escalated"],
        scope: Scope,
        depth: int,
    ) -> None:
        seen = {node.outcome_id: node for node in starts}
        self.nodes |= seen
        frontier, level = list(seen), 1
        while frontier and "edges" not in self.cut:
            links = scalar(
                self._tx, _LEVEL[direction], ids=frontier, limit=self._max_edges + 1, **self._given
            )
            frontier = []
            for near, far, values, *link in links:
                if link[1] not in self.edges and len(self.edges) + len(self.crossings) >= (
                    self._max_edges
                ):
                    self.cut.add("edges")
                    break
                edge = self._edge(*((far, near) if direction == "upstream" else (near, far)), *link)
                if far not in seen:
                    distance = seen[near].depth + 1
                    node = self.nodes.get(far) or self._node(values, distance)
                    if far not in self.nodes and (bound := scope.excludes(node)):
                        crossing = Crossing(**dict(edge), leaves=bound, outside=node)
                        self.crossings[edge.link_id] = crossing
                        continue
                    if level > depth:
                        self.cut.add("depth")
                        continue
                    node.depth = min(node.depth, distance)
                    seen[far] = self.nodes[far] = node
                    frontier.append(far)
                self.edges[edge.link_id] = edge
            level += 1

    def _node(self, values: list[Any] | str, depth: int) -> Node:
        if isinstance(values, str):
            return Node(outcome_id=values, placeholder=True, depth=depth)
        created_at, ended_at, summary, *ids = values
        named = dict(zip(_IDS, ids, strict=True))
        return Node(
            **named | {"outcome_id": named["outcome_id"] or ""},
            depth=depth,
            result=result_of(named["status"], self._results),
            summary=self._text(summary),
            created_at=as_time(created_at),
            ended_at=as_time(ended_at),
        )

    def _edge(self, source: str, target: str, *link: Any) -> Edge:
        relation, link_id, flow, context, created_at = link
        return Edge(
            link_id=link_id,
            source=source,
            target=target,
            relation=relation,
            correlation_id=flow,
            context=self._text(context),
            created_at=as_time(created_at),
        )

    def _text(self, text: str | None) -> str | None:
        if text is not None and len(text) > MAX_TEXT:
            self.cut.add("text")
            return text[:MAX_TEXT]
        return text


def as_time(microseconds: object) -> datetime | None:
    return to_datetime(microseconds) if type(microseconds) is int else None
