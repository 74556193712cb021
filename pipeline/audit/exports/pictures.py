"""What the pictures of an answer and of the escalation map show."""

from pipeline.audit.across.escalation import AgentPath, Escalation, Hop
from pipeline.audit.contract import Answer, Edge, Node
from pipeline.audit.exports.svg import Arrow, Card, draw
from pipeline.text import clip

_RELATION_TONES = {"governed-by": "policy", "escalated-to": "escalation"}
_STATE_TONES = {"terminal": "success", "walked": "success", "sound": "unknown", "broken": "failure"}


def to_svg(answer: Answer, *, captioned: bool = True) -> str:
    nearest_first = sorted(answer.subgraph_nodes, key=lambda node: node.depth)
    outside = {link.outside.outcome_id: link for link in answer.crossings}
    cards = [_outcome(node) for node in nearest_first]
    cards += [_outcome(link.outside, f"other {link.leaves}") for link in outside.values()]
    arrows = [_link(edge, dashed=False) for edge in answer.edges]
    arrows += [_link(edge, dashed=True) for edge in answer.crossings]
    said = answer.findings()
    about = answer.entity_id or answer.correlation_id or answer.workflow_id or ""
    flow = answer.entity_id and answer.correlation_id
    within = f" in the flow {clip(flow, 60)}" if flow else ""
    caption = [
        f"{answer.query_type} of {clip(about, 60)}{within}, for {clip(answer.tenant_id, 40)}"
    ]
    caption += [
        f"The first failure is {clip(node.outcome_id, 60)}. {clip(node.summary or '', 80)}".strip()
        for node in nearest_first
        if "first failure" in said.get(node.outcome_id, ())
    ]
    return draw(cards, arrows, [*caption, *answer.caveats()] if captioned else [])


def escalation_map(found: Escalation, *, captioned: bool = True) -> str:
    cards = {agent.agent_id: _agent(agent) for agent in found.agents}
    for id_ in (id_ for hop in found.hops for id_ in (hop.source, hop.target)):
        badge = "terminal" if id_ in found.terminals else ""
        cards.setdefault(id_, Card(id_, id_, badge, "Not in the registry", "", "absent"))
    arrows = [_hop(hop) for hop in found.hops]
    title = f"escalation paths, for {clip(found.tenant_id, 40)}"
    return draw([*cards.values()], arrows, [title, *found.caveats()] if captioned else [])


def _outcome(node: Node, outside: str | None = None) -> Card:
    id_ = node.outcome_id
    if node.placeholder:
        return Card(id_, id_, "no row", "Named by a link only", "", "absent")
    title = node.source_id or id_
    foot = " · ".join(part for part in (node.source_type, title != id_ and id_) if part)
    tone = "absent" if outside else node.result
    return Card(id_, title, outside or node.status or "", node.summary or "", foot, tone)


def _link(edge: Edge, *, dashed: bool) -> Arrow:
    tone = _RELATION_TONES.get(edge.relation, "plain")
    return Arrow(edge.source, edge.target, edge.label, tone, dashed)


def _agent(agent: AgentPath) -> Card:
    body = {
        "terminal": "Has the last word",
        "walked": "Sound, and has been walked",
        "sound": "Sound, but never walked",
        "broken": f"Its path ends in a {agent.problem}",
    }[agent.state]
    id_ = agent.agent_id
    foot = id_ if agent.name else ""
    return Card(id_, agent.name or id_, agent.state, body, foot, _STATE_TONES[agent.state])


def _hop(hop: Hop) -> Arrow:
    used = f"used {hop.observed_count:,}\N{MULTIPLICATION SIGN}"
    if not hop.declared:
        return Arrow(hop.source, hop.target, f"undeclared, {used}", "policy", dashed=True)
    if hop.observed_count:
        return Arrow(hop.source, hop.target, used, "escalation")
    return Arrow(hop.source, hop.target, "never used")
