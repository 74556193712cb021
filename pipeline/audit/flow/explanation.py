"""`decision_explanation`: why an outcome happened, as data and as sentences."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from pipeline.audit.contract import Answer, Edge, Evidence, Node
from pipeline.audit.flow.order import NEVER, first_failure, following, ranks, reach
from pipeline.audit.flow.recovery import Recovery, encloses
from pipeline.audit.flow.reliance import Input, Reliance, is_agents_run, name_of
from pipeline.audit.flow.store import Store
from pipeline.audit.flow.subgraph import Subgraph
from pipeline.audit.flow.wording import Wording, ending
from pipeline.settings.rules import Rule
from pipeline.text import plural

_MOST_SENTENCES = 200
_MOST_CHECKS = 8
_FEW_STEPS = 3


class Step(BaseModel):
    link_id: str
    relation: str
    evidence: Evidence
    cause: Node
    effect: Node
    direct: bool = Field(description="Whether one of its ends is the outcome that is explained.")
    sentence: str


class Explanation(Answer):
    """Each list is in order of time. A policy's result is that of its step's `cause`."""

    query_type: Literal["decision_explanation"]
    outcome: Node
    root_causes: list[Node] = Field(
        description="Its causes that have none themselves. In an agent's run: where a failure "
        "began, or else what it relied on."
    )
    asked_by: Node | None = Field(None, description="In an agent's run, the agent that it was for.")
    relied_on: list[Input] = Field([], description="The results, documents, memories and checks.")
    first_failure: Node | None = Field(
        None, description="Of it and its causes, the first failure that no retry overcame."
    )
    failed_within: list[Node] = Field(
        [], description="If it failed: the failure that it invoked, that one's, and so on."
    )
    invoked_by: list[Step]
    contributed: list[Step]
    policies: list[Step] = Field(description="Those that governed it, or anything before it.")
    escalations: list[Step] = Field(description="Of it, its causes and its effects.")
    sentences: list[str]

    def findings(self) -> dict[str, list[str]]:
        named: dict[str, Sequence[Node | None]] = {
            "explained": [self.outcome],
            "root cause": self.root_causes,
            "first failure": [self.first_failure],
            "asked for it": [self.asked_by],
            "invoked it": [step.cause for step in self.invoked_by],
            "relied on": [
                *(one.outcome for one in self.relied_on),
                *(step.cause for step in self.contributed),
            ],
            "policy": [step.cause for step in self.policies],
            "escalated to": [step.effect for step in self.escalations],
        }
        said: dict[str, list[str]] = {}
        for finding, nodes in named.items():
            for id_ in {node.outcome_id for node in nodes if node}:
                said.setdefault(id_, []).append(finding)
        return said

    def told(self) -> list[str]:
        return self.sentences


def explain(
    found: Answer,
    subject: str,
    graph: Subgraph,
    store: Store,
    wording: Wording,
    rules: Sequence[Rule],
) -> Explanation:
    recovery = Recovery(store)
    nodes = {node.outcome_id: node for node in found.subgraph_nodes}
    place = {id_: number for number, id_ in enumerate(nodes)}
    before = {subject, *reach([subject], following((e.target, e.source) for e in found.edges))}
    known = {crossing.outside.outcome_id: crossing.outside for crossing in found.crossings} | nodes

    def told(edge: Edge) -> bool:
        if edge.relation == "escalated-to":
            return True
        return edge.target == subject or (edge.relation == "governed-by" and edge.target in before)

    links = sorted(
        filter(told, [*found.edges, *found.crossings]),
        key=lambda e: (place.get(e.target, len(place)), place.get(e.source, -1), e.link_id),
    )
    reliance = Reliance(store, nodes[subject])
    in_run = is_agents_run(found)
    steps = [
        _step(edge, cause, known[edge.target], subject, wording)
        for edge in links
        if (cause := reliance.unfolded(known[edge.source]) if in_run else known[edge.source])
    ]
    end = nodes[subject].finished_at or NEVER
    overcome = {
        id_
        for id_, retry in recovery.retried.items()
        if id_ != subject and (retry.outcome_id in before or (retry.finished_at or NEVER) <= end)
    }
    # What goes back only to failed tries goes back to the try that worked.
    sources, dropped = following((e.target, e.source) for e in found.edges), set[str]()
    earliest = []
    for id_ in nodes:
        if id_ in before and id_ != subject and dropped.issuperset(sources[id_]):
            if id_ in overcome:
                dropped.add(id_)
            else:
                earliest.append(nodes[id_])
    roots = [node for node in earliest if graph.shows_all("upstream", node.outcome_id)]

    rank = ranks(nodes, [(e.source, e.target) for e in found.edges if e.source != e.target])
    suspects = (
        node
        for id_, node in nodes.items()
        if id_ == subject
        or (id_ in before and id_ not in overcome and not encloses(node, nodes[subject]))
    )
    if failure := first_failure(suspects, rank):
        failure = recovery.innermost(failure)
    within = recovery.failed_within(nodes[subject])

    told_first = [
        f"{'It' if number == 0 else 'That'} failed after {wording.named(node)}, which it invoked, "
        f"had failed{wording.quoted(node)}"
        for number, node in enumerate(within)
    ]
    if failure and failure not in (nodes[subject], *within):
        first = wording.named(failure) + wording.quoted(failure)
        told_first.append(f"The first failure among its causes is {first}")
    sure = {node.outcome_id for node in roots}
    # Each of these has a sentence below. An escalation's does not say how its cause ended.
    linked = {step.cause.outcome_id for step in steps if step.relation != "escalated-to"}
    for node in (node for node in earliest if node.outcome_id not in linked):
        start = (
            "It goes back to"
            if node.outcome_id in sure
            else "The earliest cause that was reached is"
        )
        told_first.append(f"{start} {wording.named(node)}{wording.quoted(node)}")

    if in_run:
        failure = within[-1] if within else failure
        roots, sentences = _of_agents_run(found, reliance, within, steps)
    else:
        required = {name for rule in rules for name in rule.requires}
        causes = (n for i, n in nodes.items() if i != subject and i in before)
        checks = [n for n in causes if n.by("policy") or n.source_id in required]
        checks.sort(key=lambda node: node.result == "denial")
        is_whole = len(told_first) + len(steps) <= _MOST_SENTENCES
        named = linked | {node.outcome_id for node in earliest} if is_whole else set()
        came = [
            f"Before it came {wording.named(n)}{wording.quoted(n)}"
            for n in checks[-_MOST_CHECKS:]
            if n.outcome_id not in named
        ]
        is_ruled = any(nodes[subject].source_id in rule.action for rule in rules)
        in_turn = steps
        if not wording.by_id and len(steps) > _FEW_STEPS:  # the page folds all but the first
            in_turn = sorted(steps, key=lambda step: step.cause.result == "success")
        told_all = _story(found, subject, told_first, in_turn, came if checks or is_ruled else None)
        sentences = [wording.headline(nodes[subject]), *told_all]

    def of(relation: str) -> list[Step]:
        return [step for step in steps if step.relation == relation]

    return Explanation(
        **dict(found),
        outcome=nodes[subject],
        root_causes=roots,
        asked_by=reliance.agent if in_run else None,
        relied_on=reliance.inputs,
        first_failure=failure,
        failed_within=within,
        invoked_by=of("invoked"),
        contributed=of("contributed-to"),
        policies=of("governed-by"),
        escalations=of("escalated-to"),
        sentences=sentences,
    )


def _of_agents_run(
    found: Answer, reliance: Reliance, within: list[Node], steps: list[Step]
) -> tuple[list[Node], list[str]]:
    """Its root causes and its sentences. Where nothing failed, no input is blamed."""
    subject = reliance.subject
    told = [f"{name_of(subject)} {ending(subject)}."]
    roots = within[-1:] or [subject] * (subject.result in ("failure", "denial"))
    if within:
        through = "".join(f", within {name_of(node)}" for node in within[-2::-1])
        told.append(f"The failure began in {name_of(within[-1])}{through}.")
    told += reliance.sentences()
    for step in steps[:_MOST_SENTENCES]:
        cause, effect = (f"{name_of(one)} ({one.status})" for one in (step.cause, step.effect))
        if step.relation == "governed-by":
            told.append(f"{cause} governed {name_of(step.effect)}.")
        elif step.relation == "escalated-to":
            who = f"a person ({step.effect.status})" if step.effect.by("human") else effect
            told.append(f"{name_of(step.cause)} was escalated to {who}.")
        elif step.relation == "contributed-to" and step.evidence == "declared":
            told.append(f"It drew on {name_of(step.cause)}.")
    for link in found.crossings:
        begun_there = link.leaves == "flow" and link.source == link.outside.outcome_id
        if begun_there and link.via in ("conversation", "call"):
            told.append(
                f"The conversation began in an earlier flow, {link.outside.correlation_id}. Ask "
                "across all flows to see that too."
            )
            break
    if _is_partial(found):
        told.append("It may have relied on more than this answer sees.")
    inputs = [one.outcome for one in reliance.inputs]
    return roots or inputs or [*filter(None, [reliance.agent])], told


def _is_partial(found: Answer) -> bool:
    cut = bool({"depth", "edges"} & {*found.truncated_by})
    return cut or found.caught_up is False or not (found.complete_through or found.read_through)


def _story(
    found: Answer, subject: str, opening: list[str], steps: list[Step], checks: list[str] | None
) -> list[str]:
    """`checks` is None if no check came before it, and no rule is about it."""
    partial = _is_partial(found)
    # Two links may join the same outcomes, such as a declared and a derived one.
    once = {(s.cause.outcome_id, s.relation, s.effect.outcome_id): s.sentence for s in steps}
    told = [*opening, *once.values()]
    if (more := len(told) - _MOST_SENTENCES) > 0:
        told[_MOST_SENTENCES:] = [f"The data has {plural(more, 'more step')}."]
    if not (opening or any(step.effect.outcome_id == subject for step in steps)):
        told.append(
            "No cause was reached."
            if partial or found.dead_letters
            else "No cause of it is recorded."
        )
    unseen = partial or found.crossings or found.placeholders or found.dead_letters
    proviso = ", as far as this answer sees." if unseen else "."
    relations = {step.relation for step in steps}
    if "governed-by" not in relations:
        none = [f"No policy governed it, or anything before it{proviso}"]
        told += none if checks is None else checks
    if "escalated-to" not in relations:
        told.append(f"Nobody escalated it, its causes or its effects{proviso}")
    return told


def _step(edge: Edge, cause: Node, effect: Node, subject: str, wording: Wording) -> Step:
    return Step(
        link_id=edge.link_id,
        relation=edge.relation,
        evidence=edge.evidence,
        cause=cause,
        effect=effect,
        direct=subject in (edge.source, edge.target),
        sentence=wording.step(edge, cause, effect, subject),
    )
