"""`policy_audit`: what a policy governed, what went ahead against one, and the verdict."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal

from pydantic import BaseModel, Field

from pipeline.audit.contract import Answer, Node
from pipeline.audit.flow.denials import Denials
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.recovery import Recovery
from pipeline.audit.flow.store import Scope
from pipeline.audit.flow.verdicts import Doubt, Verdict, doubt, doubts_of
from pipeline.record.statuses import Result

_STEPS = ("tool", "agent", "step")


class Decision(BaseModel):
    outcome_id: str
    policy: str | None
    status: str | None
    result: Result


class Governed(BaseModel):
    outcome_id: str
    decisions: list[Decision]


class Violation(BaseModel):
    """A tool that succeeded against a policy, with no approval among its causes."""

    outcome_id: str
    correlation_id: str | None
    denial: str = Field(description="The decision that governed it, and denied or broke.")
    reason: str
    path: list[str] = Field(description="From the decision to the tool.")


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
            said[violation.outcome_id].append(f"violation of {violation.denial}")
        return said

    def is_finding(self, *, strict: bool = False) -> bool:
        passing = ("clean",) if strict else ("clean", "cannot_tell")
        return self.verdict not in passing or super().is_finding()

    def caveats(self) -> list[str]:
        return [f"Verdict: {self.verdict.replace('_', ' ')}.", *super().caveats()]


def audit_policies(
    found: Answer, grounds: Grounds, scope: Scope, lettered: Collection[str], named: Collection[str]
) -> PolicyAudit:
    """Says of an outcome only what no unread link could undo.

    `lettered` are the outcomes whose row, or a link into which, has a dead letter.
    `named` are the sources that `[policies]` makes policies, whatever they were stored as.
    """
    store, shown = grounds.store, {node.outcome_id: node for node in found.subgraph_nodes}
    governing = [edge for edge in store.edges.values() if edge.relation == "governed-by"]
    governors = defaultdict(set)
    for edge in governing:
        governors[edge.target].add(edge.source)
    policies = {
        id_
        for id_, node in store.nodes.items()
        if node.source_type == "policy" or (node.source_id in named and node.source_type in _STEPS)
    }
    deciding = policies | {edge.source for edge in governing}
    # That such a step ran does not say what it decided.
    silent = {
        id_
        for id_ in policies
        if (node := store.nodes[id_]).source_type != "policy" and node.status == "success"
    }
    denials = Denials(store, deciding)

    filling = not (found.complete_through or found.read_through)
    gaps = store.nodes.keys() if filling else lettered
    unsure = grounds.unsure(gaps)
    asked = shown | {i: n for i, n in grounds.members.items() if not scope.excludes(n)}
    successes = [node for node in asked.values() if node.result == "success"]
    violations = {
        node.outcome_id: _violation(node, denial)
        for node in successes
        if node.source_type == "tool" and node.outcome_id not in unsure
        if (denial := denials.overridden(node))
    }
    reviews = [
        Review(outcome_id=node.outcome_id, denial=denial.outcome_id)
        for node in successes
        if node.outcome_id not in policies and node.outcome_id not in violations
        if node.outcome_id not in unsure and (denial := denials.unexplained(node))
    ]

    # What a denial of ours led to in another workflow or flow is judged there, and in doubt here.
    effects = (link.outside for link in found.crossings if link.target == link.outside.outcome_id)
    elsewhere = {
        node.outcome_id
        for node in (*grounds.members.values(), *effects)
        if node.outcome_id not in asked and node.result == "success"
        if node.outcome_id not in policies and (denial := denials.unexplained(node))
        if denial.outcome_id in asked
    }
    beyond = [*grounds.members.values(), *(crossing.outside for crossing in found.crossings)]
    split = any(Scope(time_range=scope.time_range).excludes(node) for node in beyond)
    doubts = [
        *doubt("success_after_denial", [*(one.outcome_id for one in reviews), *sorted(elsewhere)]),
        *_doubts(grounds, asked, deciding, governors, silent),
        *doubts_of(found, cut=grounds.cut or split),
    ]
    with_causes = [id_ for id_ in shown if id_ in store.read["upstream"] and id_ not in gaps]
    about = {*shown, *(id_ for governed in with_causes for id_ in governors.get(governed, ()))}
    return PolicyAudit(
        **dict(found),
        verdict="violation" if violations else "cannot_tell" if doubts else "clean",
        violations=[*violations.values()],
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


def _doubts(
    grounds: Grounds,
    asked: dict[str, Node],
    deciding: Collection[str],
    governed: Collection[str],
    silent: set[str],
) -> Iterator[Doubt]:
    store, related = grounds.store, grounds.causes() | asked.keys()
    nodes = {id_: node for id_, node in store.nodes.items() if id_ in related}
    unknown = {i: n for i, n in nodes.items() if n.result == "unknown" and not n.placeholder}
    silent = silent | {id_ for id_, node in unknown.items() if id_ in deciding and not node.status}
    yield from doubt("no_verdict", (id_ for id_ in nodes if id_ in silent))
    strange = {
        i: n.status or "no status" for i, n in unknown.items() if n.status or i not in deciding
    }
    yield from doubt("unknown_status", strange, strange.values())
    recovery = Recovery(store)
    own = [node for id_, node in nodes.items() if id_ in grounds.members or id_ in deciding]
    yield from doubt("unfinished", (node.outcome_id for node in own if recovery.is_open(node)))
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
    yield from doubt("no_policy", () if grounds.cut else unchecked)
    yield from doubt("placeholder", (id_ for id_, node in nodes.items() if node.placeholder))


def _violation(tool: Node, denial: Node) -> Violation:
    what = "denied it" if denial.result == "denial" else "broke"
    return Violation(
        outcome_id=tool.outcome_id,
        correlation_id=tool.correlation_id,
        denial=denial.outcome_id,
        reason=f"The {tool.who} succeeded, although the policy "
        f"{denial.source_id or denial.outcome_id} {what} and no approval is among its causes.",
        path=[denial.outcome_id, tool.outcome_id],
    )


def _decision(node: Node, policies: Collection[str]) -> Decision:
    policy = node.source_id if node.outcome_id in policies else None
    return Decision(
        outcome_id=node.outcome_id, policy=policy, status=node.status, result=node.result
    )
