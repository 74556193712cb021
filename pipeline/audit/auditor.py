"""The one way to ask, behind the command line, HTTP and Python."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pipeline.audit.across import dependencies, escalation
from pipeline.audit.across.comparison import Comparison, Pair, compare
from pipeline.audit.across.dependencies import Dependencies, Entry
from pipeline.audit.across.escalation import Escalation
from pipeline.audit.across.failures import Counting, Failures, failures
from pipeline.audit.across.flows import FlowFilter, Flows, find_flows
from pipeline.audit.across.impact import Impact, Origin, impact
from pipeline.audit.across.violations import Checking, Violations, violations
from pipeline.audit.across.waiting import Unanswered, Waiting, waiting
from pipeline.audit.contract import (
    MAX_EDGES,
    Answer,
    AuditRequest,
    Direction,
    Honest,
    Limit,
    Node,
    Options,
    QueryType,
)
from pipeline.audit.flow import grounds
from pipeline.audit.flow.details import Details, details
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
from pipeline.audit.reading import Reading, begin
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.errors import BadInput, NotFound
from pipeline.graph.connection import Graph
from pipeline.projections.lineage import OUTCOMES
from pipeline.projections.registry import AGENTS
from pipeline.settings import Settings
from pipeline.telemetry import metrics
from pipeline.text import problems

AnyAnswer = Trace | Explanation | PolicyAudit | RunSummary
A = TypeVar("A", bound=Answer)
H = TypeVar("H", bound=Honest)
M = TypeVar("M", bound=BaseModel)

_DEFAULTS = Options()


class Auditor:
    """Answers for one tenant. Each is read in one READ transaction, under a timeout.

    Raises NotFound for what the tenant does not have, whether or not another tenant has it.
    """

    def __init__(self, settings: Settings, graph: Graph, tenant: str) -> None:
        self._settings = settings
        self._graph = graph
        self.tenant = tenant

    def answer(self, request: AuditRequest, options: Options = _DEFAULTS) -> AnyAnswer:
        kind = request.query_type
        scope = Scope(request.correlation_id, request.workflow_id, request.time_range)
        if kind == "policy_audit" and request.workflow_id is not None:
            scope = replace(scope, flow=None)
        with self._reading(kind, options.wait) as reading:
            if kind == "lineage_trace":
                return self._trace(reading, scope, request.entity_id, options)
            if kind == "decision_explanation":
                return self._explain(reading, scope, request.entity_id, options)
            if kind == "policy_audit":
                return self._audit(reading, scope, request.entity_id, options)
            return _measured(self._summarise(reading, scope, request.entity_id, options))

    def trace(self, outcome_id: str, options: Options = _DEFAULTS) -> Trace:
        """A trace within the outcome's own flow, for a caller that does not know it."""
        with self._reading("lineage_trace", options.wait) as reading:
            node = reading.store.find(outcome_id)
            return self._trace(
                reading, Scope(node.correlation_id if node else None), outcome_id, options
            )

    def flows(self, search: str | None = None, **asked: Any) -> Flows:
        """This and the next five take their command's flags, such as `since`, `limit` or `wait`."""
        return self._across("flows", find_flows, FlowFilter, search=search, **asked)

    def impact(self, **asked: Any) -> Impact:
        return self._across("impact", impact, Origin, **asked)

    def violations(self, **asked: Any) -> Violations:
        return self._across("violations", violations, Checking, **asked)

    def failures(self, **asked: Any) -> Failures:
        return self._across("failures", failures, Counting, **asked)

    def compare(self, flow: str, other: str | None = None, **asked: Any) -> Comparison:
        return self._across("compare", compare, Pair, flow=flow, other=other, **asked)

    def waiting(self, **asked: Any) -> Waiting:
        return self._across("waiting", waiting, Unanswered, **asked)

    def details(self, outcome_id: str, *, wait: float | None = None) -> Details:
        with self._reading("details", wait) as reading:
            (node,) = self._starts(reading, Scope(), outcome_id, _DEFAULTS, whole=False)
            return details(reading, node)

    def escalation(self, *, wait: float | None = None) -> Escalation:
        terminals = self._settings.escalation_terminals
        with self._reading("escalation", wait) as reading:
            names, hops = escalation.read_registry(reading.tx, self.tenant, MAX_EDGES)
            reading.note_letters(tables=[AGENTS.name])
            return Escalation(
                **_cut(reading, "edges", MAX_EDGES in (len(names), len(hops))),
                terminals=sorted(terminals),
                agents=escalation.judge(names, hops, terminals),
                hops=hops,
                undeclared=[hop for hop in hops if not hop.declared],
            )

    def dependencies(self, entry: Entry, *, wait: float | None = None) -> Dependencies:
        with self._reading("dependencies", wait) as reading:
            if not dependencies.exists(reading.tx, self.tenant, entry):
                raise reading.missing(f"{entry.type} {entry.id} in its registry")
            dependents, replacements = (
                dependencies.follow(reading.tx, query, self.tenant, entry, MAX_EDGES)
                for query in (dependencies.DEPENDENTS, dependencies.REPLACEMENTS)
            )
            names = [entry.id, *(found.id for found in dependents + replacements)]
            reading.note_letters(outcomes=names)
            return Dependencies(
                **_cut(reading, "nodes", MAX_EDGES in (len(dependents), len(replacements))),
                entry=entry,
                dependents=dependents,
                replacements=replacements,
            )

    def _across(
        self, name: str, answer: Callable[[Reading, M], H], model: type[M], /, **given: Any
    ) -> H:
        wait = given.pop("wait", None)
        try:
            asked = model(**given)
        except ValidationError as error:
            raise BadInput(problems(error.errors())) from None
        with self._reading(name, wait, self._settings.scan_timeout) as reading:
            return answer(reading, asked)

    def _trace(self, reading: Reading, scope: Scope, id_: str | None, options: Options) -> Trace:
        starts = self._starts(reading, scope, id_, options, whole=id_ is None)
        direction = "both" if id_ is None else options.direction
        graph = _walk(reading, starts, scope, options, direction)
        return _measured(
            trace(self._shown(reading, graph, "lineage_trace", scope, id_, options), direction)
        )

    def _explain(
        self, reading: Reading, scope: Scope, id_: str | None, options: Options
    ) -> Explanation:
        """With no outcome named, it is the one at which the flow ended, or an agent's last act."""
        if id_ is None:
            flow = self._summarise(reading, scope, None, options)
            id_ = next(i for i in reversed(flow.critical_path) if i not in flow.placeholders)
            if is_agents_run(flow):
                id_ = main_event(flow.subgraph_nodes, Recovery(reading.store)).outcome_id
        starts = self._starts(reading, scope, id_, options, whole=False)
        graph = _walk(reading, starts, scope, options, "both", escalations=True)
        found = self._shown(reading, graph, "decision_explanation", scope, id_, options)
        Grounds(reading.store).add_flows(n for n in graph.nodes.values() if n.result == "failure")
        return _measured(explain(found, id_, graph, reading.store))

    def _summarise(
        self, reading: Reading, scope: Scope, id_: str | None, options: Options
    ) -> RunSummary:
        starts = self._starts(reading, scope, id_, options, whole=True)
        graph = _walk(reading, starts, scope, options, "both")
        found = self._shown(reading, graph, "run_summary", scope, id_, options)
        flow = Grounds(reading.store)
        flow.add_flows(starts, are_whole=scope == Scope(scope.flow) and not graph.cut)
        recovery = Recovery(reading.store)
        result = None if flow.cut else recovery.result(flow.members.values())
        return summarise(found, graph, recovery, result)

    def _audit(
        self, reading: Reading, scope: Scope, id_: str | None, options: Options
    ) -> PolicyAudit:
        most = options.model_copy(update={"max_edges": grounds.LIMIT})
        members = self._starts(reading, scope, id_, most, whole=True)
        read = Grounds(reading.store)
        read.add_with_causes(members, are_whole=scope == Scope(scope.flow))
        starts = [node for node in members if node.outcome_id in read.members]
        graph = _walk(reading, starts, scope, options, "both")
        read.add_with_causes(graph.nodes.values())
        if read.cut:
            graph.cut.add("edges" if len(reading.store.edges) > grounds.LIMIT else "nodes")
        found = self._shown(reading, graph, "policy_audit", scope, id_, options)
        reading.tx.commit()  # judging a large workflow must not count against the query's time
        return _measured(audit_policies(found, Judge(reading, read), scope))

    def _starts(
        self, reading: Reading, scope: Scope, id_: str | None, options: Options, *, whole: bool
    ) -> list[Node]:
        """The whole flow or workflow, up to one past the limit, or else the entity."""
        followed = _followed(scope, options)
        starts: list[Node] = []
        if id_ is not None:
            node = reading.store.find(id_)
            if node and (bound := followed.excludes(node)):
                raise NotFound(
                    f"The tenant {self.tenant} has no outcome {id_}{_within(followed)}. "
                    + (
                        f"It is in the flow {node.correlation_id}."
                        if bound == "flow"
                        else f"It has another {bound}."
                    )
                )
            if node is None:
                reading.note_letters(outcomes=[id_])
                raise reading.missing(f"outcome {id_}{_within(followed)}")
            starts = [node]
        if whole and not (starts := reading.store.members(scope, options.max_edges)):
            reading.note_letters(flow=scope.flow)
            raise reading.missing(f"outcomes{_within(scope)}")
        return starts

    def _shown(
        self,
        reading: Reading,
        graph: Subgraph,
        kind: QueryType,
        scope: Scope,
        id_: str | None,
        options: Options,
    ) -> Answer:
        edges = sorted(graph.edges.values(), key=lambda edge: edge.link_id)
        nodes = in_order(graph.nodes.values(), [(edge.source, edge.target) for edge in edges])
        judged = kind == "policy_audit"
        # A letter does not say which workflow its row was of.
        tables = [OUTCOMES.name] if judged and scope.flow is None else []
        outcomes = [*(reading.store.nodes if judged else graph.nodes)]
        reading.note_letters(flow=scope.flow, outcomes=outcomes, tables=tables)
        honest = dict(reading.honest)
        return Answer(
            **honest | {"truncated_by": graph.limits() + honest["truncated_by"]},
            query_type=kind,
            correlation_id=_followed(scope, options).flow,
            workflow_id=scope.workflow,
            entity_id=id_,
            subgraph_nodes=nodes,
            edges=edges,
            crossings=sorted(graph.crossings.values(), key=lambda link: link.link_id),
            placeholders=[node.outcome_id for node in nodes if node.placeholder],
        )

    @contextmanager
    def _reading(self, query: str, wait: float | None, timeout: float = 0) -> Iterator[Reading]:
        settings, caught_up = self._settings, None
        if wait is not None:
            caught_up = bool(wait_until_projected(settings, self._graph, timeout=wait))
        with (
            metrics.QUERY_SECONDS.labels(query).time(),
            begin(settings, self._graph, self.tenant, timeout or settings.query_timeout) as read,
        ):
            read.honest.caught_up = caught_up
            yield read


def _followed(scope: Scope, options: Options) -> Scope:
    return replace(scope, flow=None) if options.all_flows else scope


def _walk(
    reading: Reading,
    starts: list[Node],
    scope: Scope,
    options: Options,
    direction: Direction,
    *,
    escalations: bool = False,
) -> Subgraph:
    graph, followed = Subgraph(reading.store, options.max_edges), _followed(scope, options)
    if len(starts) > options.max_edges:
        starts = starts[: options.max_edges]
        graph.cut.add("nodes")
    for node in starts:
        node.depth = 0
    if direction != "downstream":
        graph.walk(starts, "upstream", followed, options.depth)
    if escalations:
        graph.walk([*graph.nodes.values()], "escalated", followed, options.depth)
    if direction != "upstream":
        graph.walk(starts, "downstream", followed, options.depth)
    return graph


def _within(scope: Scope) -> str:
    parts = [
        scope.flow is not None and f"the flow {scope.flow}",
        scope.workflow is not None and f"the workflow {scope.workflow}",
        scope.time_range is not None and "that time range",
    ]
    return " in " + " and ".join(part for part in parts if part) if any(parts) else ""


def _cut(reading: Reading, limit: Limit, reached: bool) -> dict[str, Any]:
    reading.cut(limit, reached)
    return dict(reading.honest)


def _measured(answer: A) -> A:
    metrics.QUERY_NODES.labels(answer.query_type).observe(len(answer.subgraph_nodes))
    for limit in answer.truncated_by:
        metrics.QUERY_TRUNCATED.labels(answer.query_type, limit).inc()
    return answer
