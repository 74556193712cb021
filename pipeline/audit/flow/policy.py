"""`policy_audit`: what a policy governed, what went ahead against one, and the verdict."""

from collections import defaultdict
from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel, Field

from pipeline.audit.contract import Answer, Node
from pipeline.audit.flow.judging import Judge, doubt_other_sources
from pipeline.audit.flow.recovery import Recovery
from pipeline.audit.flow.rules import only_ran
from pipeline.audit.flow.store import Scope
from pipeline.audit.flow.verdicts import (
    Doubt,
    Doubts,
    Verdict,
    Violation,
    doubts_of,
    fails,
    verdict_of,
)
from pipeline.record.statuses import Result
from pipeline.settings.rules import GOVERNED


class Decision(BaseModel):
    outcome_id: str
    policy: str | None
    status: str | None
    result: Result


class Governed(BaseModel):
    outcome_id: str
    decisions: list[Decision]


class Overrun(BaseModel):
    outcome_id: str
    denial: str = Field(description="The latest denial; one that nobody approved, if any.")
    escalated: bool = Field(description="Whether every denial before it was approved.")


class Review(BaseModel):
    """A success that may or may not be an action against the denial."""

    outcome_id: str
    denial: str


class PolicyAudit(Answer):
    query_type: Literal["policy_audit"]
    verdict: Verdict
    violations: list[Violation] = Field(description="Also those that a limit keeps out of sight.")
    doubts: list[Doubt] = Field(description="Why it is not clean, apart from any violation.")
    to_review: list[Review]
    decisions: list[Decision]
    governed: list[Governed]
    ungoverned: list[str] = Field(description="Neither governed, nor a policy's own decision.")
    successes_after_denial: list[Overrun] = Field(description="Each has a denial as a cause.")

    def findings(self) -> dict[str, list[str]]:
        said = defaultdict(list, {id_: ["ungoverned"] for id_ in self.ungoverned})
        for decision in self.decisions:
            said[decision.outcome_id].append("decision")
        for governed in self.governed:
            said[governed.outcome_id].append("governed")
        for review in self.to_review:
            said[review.outcome_id].append(f"to review: after the denial {review.denial}")
        for violation in self.violations:
            said[violation.outcome_id].append(
                f"violation of {violation.denial if violation.rule == GOVERNED else violation.rule}"
            )
        return said

    def is_finding(self, *, strict: bool = False) -> bool:
        return fails(self.verdict, strict=strict) or super().is_finding()

    def caveats(self) -> list[str]:
        return [f"Verdict: {self.verdict.replace('_', ' ')}.", *super().caveats()]


def audit_policies(found: Answer, judge: Judge, scope: Scope) -> PolicyAudit:
    """Says of an outcome only what no unread link could undo."""
    grounds, store, denials = judge.grounds, judge.grounds.store, judge.denials
    policies, deciding, gaps, unsure = judge.policies, judge.deciding, judge.gaps, judge.unsure
    shown = {node.outcome_id: node for node in found.subgraph_nodes}
    governors = defaultdict(set)
    for edge in store.edges.values():
        if edge.relation == "governed-by":
            governors[edge.target].add(edge.source)

    asked = shown | {i: n for i, n in grounds.members.items() if not scope.excludes(n)}
    gathered = Doubts()
    violations = [one for node in asked.values() for one in judge.violations(node, gathered)]
    violating = {one.outcome_id for one in violations}
    reviews = [
        Review(outcome_id=id_, denial=denial.outcome_id)
        for id_, node in asked.items()
        if id_ not in violating and id_ not in unsure and (denial := judge.unexplained(node))
    ]

    # What a denial of ours led to in another workflow or flow is judged there, and in doubt here.
    effects = (link.outside for link in found.crossings if link.target == link.outside.outcome_id)
    elsewhere = {
        node.outcome_id
        for node in (*grounds.members.values(), *effects)
        if node.outcome_id not in asked and (denial := judge.unexplained(node, judged=False))
        if denial.outcome_id in asked
    }
    beyond = [*grounds.members.values(), *(crossing.outside for crossing in found.crossings)]
    split = any(Scope(time_range=scope.time_range).excludes(node) for node in beyond)
    gathered.add("success_after_denial", [*(r.outcome_id for r in reviews), *sorted(elsewhere)])
    _add_doubts(gathered, judge, asked, governors)
    doubt_other_sources(asked.values(), store, judge.reading.settings.rules, gathered)
    doubts = [*gathered.listed(), *doubts_of(found, judge.reading.began, cut=grounds.cut or split)]
    with_causes = [id_ for id_ in shown if id_ in store.read["upstream"] and id_ not in gaps]
    about = {*shown, *(id_ for governed in with_causes for id_ in governors.get(governed, ()))}
    return PolicyAudit(
        **dict(found),
        verdict=verdict_of(violations, doubts),
        violations=violations,
        doubts=doubts,
        # An unread link may show that the denial came after it.
        to_review=[one for one in reviews if one.outcome_id in shown and one.denial not in unsure],
        decisions=[
            _decision(n, policies)
            for i, n in (shown | store.nodes).items()
            if i in about and i in deciding
        ],
        governed=[
            Governed(
                outcome_id=id_,
                decisions=[_decision(store.nodes[d], policies) for d in sorted(governors[id_])],
            )
            for id_ in with_causes
            if id_ in governors
        ],
        ungoverned=[
            id_
            for id_ in with_causes
            if id_ in store.read["downstream"]
            and not (shown[id_].placeholder or id_ in governors or id_ in deciding)
        ],
        successes_after_denial=[
            Overrun(outcome_id=id_, denial=after[0].outcome_id, escalated=after[1])
            for id_, node in shown.items()
            if node.result == "success" and id_ not in unsure and (after := denials.upstream(node))
        ],
    )


def _add_doubts(
    doubts: Doubts, judge: Judge, asked: dict[str, Node], governed: Collection[str]
) -> None:
    grounds, deciding = judge.grounds, judge.deciding
    store, related = grounds.store, grounds.causes() | asked.keys()
    nodes = {id_: node for id_, node in store.nodes.items() if id_ in related}
    unknown = {i: n for i, n in nodes.items() if n.result == "unknown" and not n.placeholder}
    silent = {id_ for id_ in judge.policies if only_ran(store.nodes[id_])}
    silent |= {id_ for id_, node in unknown.items() if id_ in deciding and not node.status}
    doubts.add("no_verdict", (id_ for id_ in nodes if id_ in silent))
    strange = {
        i: n.status or "no status" for i, n in unknown.items() if n.status or i not in deciding
    }
    doubts.add("unknown_status", strange, strange.values())
    recovery = Recovery(store)
    own = [node for id_, node in nodes.items() if id_ in grounds.members or id_ in deciding]
    doubts.add("unfinished", (node.outcome_id for node in own if recovery.is_open(node)))
    checked = {
        node.correlation_id
        for id_, node in grounds.members.items()
        if id_ in deciding or id_ in governed
    }
    unchecked = (
        id_
        for id_, node in asked.items()
        if node.correlation_id not in checked
        and (node.correlation_id or not (checked or node.placeholder))
    )
    doubts.add("no_policy", () if grounds.cut or judge.has_rules else unchecked)
    doubts.add("placeholder", (id_ for id_, node in nodes.items() if node.placeholder))


def _decision(node: Node, policies: Collection[str]) -> Decision:
    policy = node.source_id if node.outcome_id in policies else None
    return Decision(
        outcome_id=node.outcome_id, policy=policy, status=node.status, result=node.result
    )
