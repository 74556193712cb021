"""All that the page shows of one flow. It is read once, so that no two parts disagree."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from pipeline.audit.contract import (
    DEPTH,
    MAX_EDGES,
    STRICT,
    AllFlows,
    Answer,
    Depth,
    Direction,
    Id,
    Node,
    Options,
)
from pipeline.audit.flow.details import Details, details
from pipeline.audit.flow.explanation import Explanation
from pipeline.audit.flow.order import in_order
from pipeline.audit.flow.paths import Paths
from pipeline.audit.flow.policy import Decision, Governed, PolicyAudit, Review
from pipeline.audit.flow.queries import Queries
from pipeline.audit.flow.recovery import PEOPLE, PLUMBING, FlowResult, Recovery
from pipeline.audit.flow.reliance import Input, is_agents_run, name_of
from pipeline.audit.flow.store import NO_FLOW, Scope, Store
from pipeline.audit.flow.summary import RunSummary
from pipeline.audit.flow.verdicts import Doubt, Verdict, Violation
from pipeline.audit.flow.wording import BY_NAME
from pipeline.audit.reading import Reading

QUERIES = 3  # whose work a story does, and whose time it may take
_ANY_DEPTH = 10_000


class Viewing(BaseModel):
    model_config = STRICT

    flow: Id | None = None
    outcome: Id | None = Field(None, description="The one to explain. Its own flow is shown.")
    start: Id | None = Field(None, description="Show only this outcome's causes or effects.")
    direction: Direction = "both"
    depth: Depth = DEPTH
    all_flows: AllFlows = False
    plumbing: bool = Field(False, description="Unfold a framework's own steps.")
    whole: bool = Field(False, description="Draw all of a large flow.")

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not (self.flow or self.outcome):
            raise ValueError("Give flow or outcome")
        return self


class About(BaseModel):
    """The flow as a whole, whatever part of it is shown."""

    correlation_id: str | None = Field(description="Null for an outcome that has no flow.")
    summary: str | None
    result: FlowResult | None
    outcome_count: int
    by_result: dict[str, int]
    by_agent: dict[str, int]
    started_at: datetime | None
    duration_seconds: float | None
    first_failure: str | None
    retried: list[str]
    critical_path: list[str]
    decisions: list[Decision]
    governed: list[Governed]


class Story(Explanation):
    """An explanation in names, with its flow and that flow's verdict."""

    flow: About
    verdict: Verdict
    violations: list[Violation]
    doubts: list[Doubt]
    to_review: list[Review]
    cyclic: bool
    details: Details | None
    names: dict[str, str] = Field(description="Of each outcome that it mentions, by id.")
    lit: list[list[str]] = Field(description="The paths of the explained outcome's violations.")
    folded: list[str] = Field(description="The plumbing that a picture leaves out.")
    whole: bool = Field(exclude=True)

    def findings(self) -> dict[str, list[str]]:
        said = super().findings()
        for one in self.violations:
            said.setdefault(one.outcome_id, []).append(f"violation of {one.rule}")
        for review in self.to_review:
            said.setdefault(review.outcome_id, []).append("to review")
        return said

    def told(self) -> list[str]:
        broken = [f"Violation of {one.rule}: {one.reason}" for one in self.violations]
        return [*super().told(), *broken, *(f"In doubt: {one.reason}" for one in self.doubts)]

    def caveats(self) -> list[str]:
        return [f"Verdict: {self.verdict.replace('_', ' ')}.", *super().caveats()]


def story(reading: Reading, asked: Viewing, max_edges: int = MAX_EDGES) -> Story:
    shown = Options(
        depth=asked.depth, all_flows=asked.all_flows, direction=asked.direction, max_edges=max_edges
    )
    own, members = _flow_of(reading, asked)
    audit = own.audit(members)()
    # A link may have led to a row that was committed after the members were read.
    known, flow = {node.outcome_id for node in members}, own.scope.flow or None
    late = [n for n in audit.subgraph_nodes if n.outcome_id not in known]
    members += [node for node in late if flow and node.correlation_id == flow]
    summary = own.summary(members)

    subject = asked.outcome or asked.start or _main_event(reading.store, own, summary, audit)
    # Within its flow all is read already, so no depth need cut the explanation.
    far = shown if asked.all_flows else shown.model_copy(update={"depth": _ANY_DEPTH})
    why = replace(own, options=far, entity_id=subject).explanation(BY_NAME)
    graph = replace(own, options=shown, entity_id=asked.start).trace(members)

    lit = [one.path for one in audit.violations if one.outcome_id == subject]
    only_effects = asked.start and asked.direction == "downstream"
    # Of a flow that no answer holds whole, it shows the part around the subject.
    part = why if {"edges", "nodes"} & {*graph.truncated_by} and not asked.start else graph
    picture = _with_paths(reading.store, part, [[subject], *([] if only_effects else lit)])
    spared = {subject, asked.start, *(path[0] for path in lit)}
    has_details = reading.settings.has_postgres and not why.outcome.placeholder
    facts = details(reading, why.outcome) if has_details else None
    limits = {limit for one in (graph, why, summary, reading.honest) for limit in one.truncated_by}
    return Story(
        **dict(why)
        | picture
        | {
            "relied_on": _relied_on(why),
            "truncated_by": sorted(limits - {"branches"}),
            "dead_letters": audit.dead_letters,
            "amendments": graph.amendments if asked.all_flows else audit.amendments,
        },
        flow=_about(flow, reading.store, summary, audit),
        verdict=audit.verdict,
        violations=audit.violations,
        doubts=audit.doubts,
        to_review=audit.to_review,
        cyclic=graph.cyclic,
        details=facts,
        names={id_: name_of(node) for id_, node in reading.store.nodes.items()},
        lit=lit,
        folded=[] if asked.plumbing else _plumbing(reading.store, picture, spared),
        whole=asked.whole,
    )


def _flow_of(reading: Reading, asked: Viewing) -> tuple[Queries, list[Node]]:
    flow, store = asked.flow, reading.store
    if named := asked.outcome or asked.start:
        node = Queries(reading, Scope(), Options(), named).entity()
        if node.placeholder and not flow:  # it is shown beside a row that a link joins it to
            links = [
                *store.links("downstream", [named], 100),
                *store.links("upstream", [named], 100),
            ]
            ends = (store.nodes[id_] for link in links for id_ in (link.source, link.target))
            node = next((one for one in ends if not one.placeholder), node)
        if not (flow := node.correlation_id or flow):
            if node.placeholder:
                raise reading.missing(f"row for the outcome {named}")
            return Queries(reading, Scope(NO_FLOW), Options()), [node]
    own = Queries(reading, Scope(flow), Options())
    return own, own.members()


def _main_event(store: Store, own: Queries, summary: RunSummary, audit: PolicyAudit) -> str:
    """A violation, else where the flow failed, else what it waits for, else its last act."""
    if audit.violations:
        return audit.violations[0].outcome_id
    if not is_agents_run(summary):
        rows = [node for node in summary.subgraph_nodes if not node.placeholder]
        recovery = Recovery(store)
        if standing := recovery.standing(rows):
            return recovery.innermost(standing[-1]).outcome_id
        if waiting := next(filter(recovery.waits, rows), None):
            return waiting.outcome_id
        last = store.nodes[own.subject_of(summary)]
        acts = [node for node in rows if node.source_type == "tool"]
        if acts and last.source_type in ("model", "workflow"):  # these only sum it up
            return acts[-1].outcome_id
    return own.subject_of(summary)


def _with_paths(store: Store, graph: Answer, paths: list[list[str]]) -> dict[str, Any]:
    """A violation's path may begin in another flow, and is shown all the same."""
    nodes = {node.outcome_id: node for node in graph.subgraph_nodes}
    edges = {edge.link_id: edge for edge in graph.edges}
    for path in paths:
        nodes |= {id_: store.nodes[id_] for id_ in path}
        for cause, effect in pairwise(path):
            edges |= {e.link_id: e for e in store.into.get(effect, ()) if e.source == cause}
    ordered = in_order(nodes.values(), [(edge.source, edge.target) for edge in edges.values()])
    return {
        "subgraph_nodes": ordered,
        "edges": [*edges.values()],
        "crossings": [link for link in graph.crossings if link.link_id not in edges],
        "placeholders": [node.outcome_id for node in ordered if node.placeholder],
    }


def _plumbing(store: Store, picture: dict[str, Any], spared: set[str | None]) -> list[str]:
    """Plumbing that failed of itself, waits, was governed or escalated is part of the story."""
    telling = (e for e in store.edges.values() if e.relation in ("governed-by", "escalated-to"))
    spared |= {id_ for edge in telling for id_ in (edge.source, edge.target)}
    recovery = Recovery(store)
    return [
        node.outcome_id
        for node in picture["subgraph_nodes"]
        if node.source_type == PLUMBING and node.outcome_id not in spared
        if not (node.result == "failure" and recovery.is_origin(node)) and not recovery.waits(node)
    ]


def _relied_on(why: Explanation) -> list[Input]:
    """With what was linked to it by hand, and every check and approval among its causes."""
    found = {one.outcome.outcome_id: one for one in why.relied_on}
    for step in *why.contributed, *why.policies:
        if step.effect == why.outcome and step.evidence == "declared":
            own = Input(outcome=step.cause, via=step.relation, evidence=step.evidence)
            found.setdefault(step.cause.outcome_id, own)
    subject, into = why.outcome.outcome_id, defaultdict(list)
    for edge in why.edges:
        into[edge.target].append((edge.source, edge.evidence))
    back = Paths([subject], into.__getitem__)
    causes = {*back.reached()} - {subject, *found}
    asked = {step.effect.outcome_id for step in why.escalations}
    for node in why.subgraph_nodes:
        decides = node.source_type in ("policy", *PEOPLE) or node.outcome_id in asked
        if decides and node.outcome_id in causes:
            evidence = back.to(node.outcome_id).evidence
            found[node.outcome_id] = Input(outcome=node, via="check", evidence=evidence)
    return [*found.values()]


def _about(flow: str | None, store: Store, summary: RunSummary, audit: PolicyAudit) -> About:
    failure = summary.first_failure
    rows = [node for node in summary.subgraph_nodes if node.correlation_id == flow]
    return About.model_validate(
        dict(summary)
        | {
            "correlation_id": flow,
            "summary": next((node.summary for node in rows if node.summary), None),
            "first_failure": failure and failure.outcome.outcome_id,
            "critical_path": [
                id_ for id_ in summary.critical_path if store.nodes[id_].source_type != PLUMBING
            ],
            "decisions": audit.decisions,
            "governed": audit.governed,
        }
    )
