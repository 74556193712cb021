"""The one way to ask, behind the command line, HTTP and Python."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from neo4j import Transaction

from pipeline.audit.across import dependencies, escalation, flows
from pipeline.audit.across.dependencies import Dependencies, Entry
from pipeline.audit.across.escalation import Escalation
from pipeline.audit.across.flows import Flows
from pipeline.audit.contract import (
    MAX_EDGES,
    MAX_LETTERS,
    Answer,
    AuditRequest,
    Direction,
    Honest,
    Limit,
    Node,
    OpenLetter,
    Options,
    QueryType,
)
from pipeline.audit.flow import grounds
from pipeline.audit.flow.details import Details, details
from pipeline.audit.flow.explanation import Explanation, explain
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.order import in_order
from pipeline.audit.flow.policy import PolicyAudit, audit_policies
from pipeline.audit.flow.recovery import FlowResult, Recovery
from pipeline.audit.flow.reliance import is_agents_run, main_event
from pipeline.audit.flow.store import Scope, Store
from pipeline.audit.flow.subgraph import Subgraph
from pipeline.audit.flow.summary import RunSummary, summarise
from pipeline.audit.flow.trace import Trace, trace
from pipeline.bookkeeping import letters
from pipeline.bookkeeping.freshness import reading_fresh
from pipeline.bookkeeping.letter_states import LetterStates
from pipeline.bookkeeping.letters import Letter
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.errors import NotFound, PipelineError
from pipeline.graph.connection import Graph
from pipeline.projections.lineage import OUTCOMES
from pipeline.projections.registry import AGENTS
from pipeline.settings import Settings
from pipeline.telemetry import metrics

AnyAnswer = Trace | Explanation | PolicyAudit | RunSummary
A = TypeVar("A", bound=Answer)

_DEFAULTS = Options()
_LETTERS_READ = 10_000


@dataclass
class _Reading:
    tx: Transaction
    honest: Honest
    store: Store
    letters: list[Letter] = field(default_factory=list)  # the answer lists only the first


class Auditor:
    """Answers for one tenant. Each is read in one READ transaction, under the query timeout.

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

    def flows(
        self,
        search: str | None = None,
        *,
        cursor: str | None = None,
        limit: int = flows.LISTED,
        wait: float | None = None,
        failed: bool = False,
        recovered: bool = False,
    ) -> Flows:
        with self._reading("flows", wait) as reading:
            wanted: dict[FlowResult, bool] = {"failed": failed, "recovered": recovered}
            only = [result for result, asked in wanted.items() if asked]
            found = flows.recent_flows(
                reading.tx, self.tenant, self._settings, search, cursor, limit + 1, only
            )
            more = len(found) > limit
            return Flows(
                **_cut(reading, "flows", more),
                flows=found[:limit],
                next_cursor=flows.cursor_after(found[limit - 1]) if more else None,
            )

    def details(self, outcome_id: str, *, wait: float | None = None) -> Details:
        """The only answer that also reads Postgres."""
        with self._reading("details", wait) as reading:
            (node,) = self._starts(reading, Scope(), outcome_id, _DEFAULTS, whole=False)
        return details(self._settings, reading.honest, node)

    def escalation(self, *, wait: float | None = None) -> Escalation:
        terminals = self._settings.escalation_terminals
        with self._reading("escalation", wait) as reading:
            names, hops = escalation.read_registry(reading.tx, self.tenant, MAX_EDGES)
            self._note_letters(reading, table=AGENTS.name)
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
                raise self._missing(reading, f"{entry.type} {entry.id} in its registry")
            dependents, replacements = (
                dependencies.follow(reading.tx, query, self.tenant, entry, MAX_EDGES)
                for query in (dependencies.DEPENDENTS, dependencies.REPLACEMENTS)
            )
            names = [entry.id, *(found.id for found in dependents + replacements)]
            self._note_letters(reading, outcomes=names)
            return Dependencies(
                **_cut(reading, "nodes", MAX_EDGES in (len(dependents), len(replacements))),
                entry=entry,
                dependents=dependents,
                replacements=replacements,
            )

    def _trace(self, reading: _Reading, scope: Scope, id_: str | None, options: Options) -> Trace:
        starts = self._starts(reading, scope, id_, options, whole=id_ is None)
        direction = "both" if id_ is None else options.direction
        graph = _walk(reading, starts, scope, options, direction)
        return _measured(
            trace(self._shown(reading, graph, "lineage_trace", scope, id_, options), direction)
        )

    def _explain(
        self, reading: _Reading, scope: Scope, id_: str | None, options: Options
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
        self, reading: _Reading, scope: Scope, id_: str | None, options: Options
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
        self, reading: _Reading, scope: Scope, id_: str | None, options: Options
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
        lettered = {outcome for letter in reading.letters for outcome in letter.outcomes[-1:]}
        reading.tx.commit()  # judging a large workflow must not count against the query's time
        return _measured(audit_policies(found, read, scope, lettered, self._settings.policies))

    def _starts(
        self, reading: _Reading, scope: Scope, id_: str | None, options: Options, *, whole: bool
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
                self._note_letters(reading, outcomes=[id_])
                raise self._missing(reading, f"outcome {id_}{_within(followed)}")
            starts = [node]
        if whole and not (starts := reading.store.members(scope, options.max_edges)):
            self._note_letters(reading, flow=scope.flow)
            raise self._missing(reading, f"outcomes{_within(scope)}")
        return starts

    def _shown(
        self,
        reading: _Reading,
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
        table = OUTCOMES.name if judged and scope.flow is None else None
        outcomes = [*(reading.store.nodes if judged else graph.nodes)]
        self._note_letters(reading, flow=scope.flow, outcomes=outcomes, table=table)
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
    def _reading(self, query: str, wait: float | None) -> Iterator[_Reading]:
        caught_up = None
        if wait is not None:
            caught_up = bool(wait_until_projected(self._settings, self._graph, timeout=wait))
        with (
            metrics.QUERY_SECONDS.labels(query).time(),
            reading_fresh(self._graph, self._settings.query_timeout) as opened,
        ):
            freshness, tx = opened
            honest = Honest(
                tenant_id=self.tenant,
                complete_through=freshness.complete_through,
                read_through=freshness.read_through,
                caught_up=caught_up,
            )
            yield _Reading(tx, honest, Store(tx, self.tenant, self._settings))

    def _note_letters(self, reading: _Reading, **concerning: Any) -> None:
        found = letters.concerning(reading.tx, self.tenant, _LETTERS_READ, **concerning)
        listed = reading.letters = self._undismissed(found)
        reading.honest.dead_letters = [
            OpenLetter.model_validate(letter, from_attributes=True)
            for letter in listed[:MAX_LETTERS]
        ]
        cut = len(listed) > MAX_LETTERS or len(found) == _LETTERS_READ
        reading.honest.truncated_by = ["dead_letters"] if cut else []

    def _undismissed(self, found: list[Letter]) -> list[Letter]:
        """Dismissals are in Postgres. Without it, it is safer to list them all."""
        if found:
            with suppress(PipelineError):
                states = LetterStates.read(self._settings)
                return [letter for letter in found if states.of(letter) == "open"]
        return found

    def _missing(self, reading: _Reading, what: str) -> NotFound:
        hint = "If it is new, ask again and wait."
        if not (reading.honest.complete_through or reading.honest.read_through):
            hint = "The graph is still being filled, or its data was lost: see `lineage status`."
        if reading.honest.dead_letters:
            letter = reading.honest.dead_letters[0]
            hint = f"A row of it could not be projected: {letter.reason} (dead letter {letter.id})"
        return NotFound(f"The tenant {self.tenant} has no {what}. {hint}")


def _followed(scope: Scope, options: Options) -> Scope:
    return replace(scope, flow=None) if options.all_flows else scope


def _walk(
    reading: _Reading,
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


def _cut(reading: _Reading, limit: Limit, reached: bool) -> dict[str, Any]:
    if reached:
        reading.honest.truncated_by.append(limit)
    return dict(reading.honest)


def _measured(answer: A) -> A:
    metrics.QUERY_NODES.labels(answer.query_type).observe(len(answer.subgraph_nodes))
    for limit in answer.truncated_by:
        metrics.QUERY_TRUNCATED.labels(answer.query_type, limit).inc()
    return answer
