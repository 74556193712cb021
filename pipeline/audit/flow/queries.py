"""The four queries about one flow: what each reads, and in which order."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pipeline.audit.contract import Answer, Direction, Node, Options, QueryType, TimeRange
from pipeline.audit.flow import grounds
from pipeline.audit.flow.explanation import Explanation, explain
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.judging import Judge
from pipeline.audit.flow.order import in_order
from pipeline.audit.flow.policy import PolicyAudit, audit_policies
from pipeline.audit.flow.recovery import Recovery
from pipeline.audit.flow.reliance import is_agents_run, main_event
from pipeline.audit.flow.store import Scope
from pipeline.audit.flow.subgraph import Subgraph
from pipeline.audit.flow.summary import RunSummary, summarise
from pipeline.audit.flow.trace import Trace, trace
from pipeline.audit.flow.wording import Wording, fitting
from pipeline.audit.reading import Reading
from pipeline.errors import NotFound
from pipeline.projections.lineage import OUTCOMES


@dataclass(frozen=True)
class Queries:
    reading: Reading
    scope: Scope
    options: Options
    entity_id: str | None = None

    def trace(self, members: list[Node] | None = None) -> Trace:
        direction: Direction
        if self.entity_id is None:
            starts, direction = members or self.members(), "both"
        else:
            direction = self.options.direction
            starts = [self._read_around_entity(direction)]
        return trace(self._shown(self._walk(starts, direction), "lineage_trace"), direction)

    def explanation(self, wording: Wording | None = None) -> Explanation:
        if self.entity_id is None:
            subject = self.subject_of(self.summary())
            return replace(self, entity_id=subject).explanation(wording)
        graph = self._walk([self._read_around_entity("both")], "both", escalations=True)
        found = self._shown(graph, "decision_explanation")
        store = self.reading.store
        Grounds(store).add_flows(n for n in graph.nodes.values() if n.result == "failure")
        wording = wording or fitting(graph.nodes[self.entity_id])
        return explain(found, self.entity_id, graph, store, wording, self.reading.settings.rules)

    def subject_of(self, flow: RunSummary) -> str:
        """The outcome at which the flow ended, or an agent's last act."""
        if is_agents_run(flow):
            return main_event(flow.subgraph_nodes, Recovery(self.reading.store)).outcome_id
        return next(id_ for id_ in reversed(flow.critical_path) if id_ not in flow.placeholders)

    def summary(self, members: list[Node] | None = None) -> RunSummary:
        members, store = members or self.members(), self.reading.store
        graph = self._walk(members, "both")
        found = self._shown(graph, "run_summary")
        flow = Grounds(store)
        flow.add_flows(members, are_whole=self._is_whole_flow and not graph.cut)
        recovery = Recovery(store)
        result = None if flow.cut else recovery.result(flow.members.values())
        return summarise(found, graph, recovery, result)

    def audit(self, members: list[Node] | None = None) -> Callable[[], PolicyAudit]:
        """Reads all that it takes. What it returns judges, and needs the graph no more."""
        reading, members = self.reading, members or self.members(grounds.LIMIT)
        read = Grounds(reading.store)
        read.add_with_causes(members, are_whole=self._is_whole_flow)
        graph = self._walk([node for node in members if node.outcome_id in read.members], "both")
        read.add_with_causes(graph.nodes.values())
        if read.cut:
            graph.cut.add("edges" if len(reading.store.edges) > grounds.LIMIT else "nodes")
        found = self._shown(graph, "policy_audit")
        return lambda: audit_policies(found, Judge(reading, read), self.scope)

    def entity(self) -> Node:
        reading, id_, followed = self.reading, self.entity_id or "", self._followed
        node = reading.store.find(id_)
        if node is None:
            reading.note_letters(outcomes=[id_])
            reading.note_amendments(ids=[id_])
            raise reading.missing(f"outcome {id_}{_within(followed)}")
        if bound := followed.excludes(node):
            raise NotFound(
                f"The tenant {reading.tenant} has no outcome {id_}{_within(followed)}. "
                + (
                    f"It is in the flow {node.correlation_id}."
                    if bound == "flow"
                    else f"It has another {bound}."
                )
            )
        return node

    def members(self, limit: int | None = None) -> list[Node]:
        """The whole flow or workflow, up to one past the limit."""
        if self.entity_id is not None:
            self.entity()
        found = self.reading.store.members(self.scope, limit or self.options.max_edges)
        if not found:
            self.reading.note_letters(flow=self.scope.flow)
            self.reading.note_amendments([self.scope.flow])
            raise self.reading.missing(f"outcomes{_within(self.scope)}")
        return found

    def _read_around_entity(self, direction: Direction) -> Node:
        node = self.entity()
        for way in ("upstream", "downstream") if direction == "both" else (direction,):
            self.reading.store.read_ahead(way, node, self.options.max_edges)
        return node

    @property
    def _is_whole_flow(self) -> bool:
        return self.scope == Scope(self.scope.flow)

    @property
    def _followed(self) -> Scope:
        return replace(self.scope, flow=None) if self.options.all_flows else self.scope

    def _walk(
        self, starts: list[Node], direction: Direction, *, escalations: bool = False
    ) -> Subgraph:
        limit, depth = self.options.max_edges, self.options.depth
        graph = Subgraph(self.reading.store, limit)
        if len(starts) > limit:
            starts = starts[:limit]
            graph.cut.add("nodes")
        for node in starts:
            node.depth = 0
        if direction != "downstream":
            graph.walk(starts, "upstream", self._followed, depth)
        if escalations:
            graph.walk([*graph.nodes.values()], "escalated", self._followed, depth)
        if direction != "upstream":
            graph.walk(starts, "downstream", self._followed, depth)
        return graph

    def _shown(self, graph: Subgraph, kind: QueryType) -> Answer:
        reading, scope = self.reading, self.scope
        edges = sorted(graph.edges.values(), key=lambda edge: edge.link_id)
        nodes = in_order(graph.nodes.values(), [(edge.source, edge.target) for edge in edges])
        judged = kind == "policy_audit"
        # A letter does not say which workflow its row was of.
        tables = [OUTCOMES.name] if judged and scope.flow is None else []
        outcomes = [*(reading.store.nodes if judged else graph.nodes)]
        reading.note_letters(flow=scope.flow, outcomes=outcomes, tables=tables)
        if tables:  # nor is it known of a flow that was deleted whole
            times = scope.time_range or TimeRange()
            reading.note_amendments_in(times.start, times.end)
        else:
            reading.note_amendments({scope.flow, *(n.correlation_id for n in nodes)}, outcomes)
        honest = dict(reading.honest)
        return Answer(
            **honest | {"truncated_by": graph.limits() + honest["truncated_by"]},
            query_type=kind,
            correlation_id=self._followed.flow or None,
            workflow_id=scope.workflow,
            entity_id=self.entity_id,
            subgraph_nodes=nodes,
            edges=edges,
            crossings=sorted(graph.crossings.values(), key=lambda link: link.link_id),
            placeholders=[node.outcome_id for node in nodes if node.placeholder],
        )


def _within(scope: Scope) -> str:
    parts = [
        scope.flow is not None and f"the flow {scope.flow}",
        scope.workflow is not None and f"the workflow {scope.workflow}",
        scope.time_range is not None and "that time range",
    ]
    return " in " + " and ".join(part for part in parts if part) if any(parts) else ""
