"""What the pictures of an answer and of the escalation map show."""

from pipeline.audit.across.escalation import AgentPath, Escalation, Hop
from pipeline.audit.contract import Answer, Edge, Evidence, Node
from pipeline.audit.exports.sketch import Sketch, sketch
from pipeline.audit.exports.svg import Arrow, Card, Stroke, draw
from pipeline.audit.flow.reliance import name_of
from pipeline.audit.flow.story import Story
from pipeline.audit.flow.wording import saying
from pipeline.text import clip, plural

_RELATION_TONES = {"governed-by": "policy", "escalated-to": "escalation"}
_STATE_TONES = {"terminal": "success", "walked": "success", "sound": "unknown", "broken": "failure"}
_STROKES: dict[Evidence, Stroke] = {"declared": "solid", "observed": "dashed", "inferred": "dotted"}
_LEGEND = "A solid link is declared, a dashed one observed, and a dotted one inferred."
_MOST_SENTENCES = 60


def to_svg(answer: Answer, *, captioned: bool = True) -> str:
    drawn, brief = sketch(answer), isinstance(answer, Story)
    lit = {id_ for pair in drawn.lit for id_ in pair}
    cards = [_outcome(node, drawn, id_ in lit, brief) for id_, node in drawn.nodes.items()]
    arrows = [_link(edge, drawn, brief) for edge in drawn.edges]
    legend = [_LEGEND] * any(arrow.stroke != "solid" for arrow in arrows)
    caption = [*caption_of(answer, drawn), *legend] if captioned else []
    return draw(cards, arrows, caption, drawn.left_out)


def caption_of(answer: Answer, drawn: Sketch) -> list[str]:
    said, told = answer.findings(), answer.told()
    about = answer.entity_id or answer.correlation_id or answer.workflow_id or ""
    flow = answer.entity_id and answer.correlation_id
    within = f" in the flow {clip(flow, 60)}" if flow else ""
    if (more := len(told) - _MOST_SENTENCES) > 0:
        told = [
            *told[:_MOST_SENTENCES],
            f"The JSON and the CSV have {plural(more, 'more sentence')}.",
        ]
    return [
        f"{answer.query_type} of {clip(about, 60)}{within}, for {clip(answer.tenant_id, 40)}",
        *told,
        *(
            f"The first failure is {clip(id_, 60)}. {clip(node.summary or '', 80)}".strip()
            for id_, node in drawn.nodes.items()
            if "first failure" in said.get(id_, ())
        ),
        *answer.caveats(),
        *[f"Not drawn: {plural(drawn.left_out, 'outcome')}."] * bool(drawn.left_out),
    ]


def escalation_map(found: Escalation, *, captioned: bool = True) -> str:
    cards = {agent.agent_id: _agent(agent) for agent in found.agents}
    for id_ in (id_ for hop in found.hops for id_ in (hop.source, hop.target)):
        badge = "terminal" if id_ in found.terminals else ""
        cards.setdefault(id_, Card(id_, id_, badge, "Not in the registry", "", "absent"))
    arrows = [_hop(hop) for hop in found.hops]
    title = f"escalation paths, for {clip(found.tenant_id, 40)}"
    return draw([*cards.values()], arrows, [title, *found.caveats()] if captioned else [])


def _outcome(node: Node, drawn: Sketch, lit: bool, brief: bool) -> Card:
    id_, more = node.outcome_id, drawn.beyond[node.outcome_id]
    if node.placeholder:
        return Card(id_, id_, "no row", "Named by a link only", "", "absent", lit, more)
    title, outside = name_of(node), drawn.outside.get(id_)
    badge, tone = (f"other {outside}", "absent") if outside else (node.status or "", node.result)
    if brief:
        body, foot = _joined(node.source_type, saying(node)), ""
    else:
        body, foot = node.summary or "", _joined(node.source_type, None if title == id_ else id_)
    return Card(id_, title, badge, body, foot, tone, lit, more)


def _joined(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def _link(edge: Edge, drawn: Sketch, brief: bool) -> Arrow:
    lit = (edge.source, edge.target) in drawn.lit
    tone = "lit" if lit else _RELATION_TONES.get(edge.relation, "plain")
    found_by = edge.via if edge.relation not in _RELATION_TONES else ""
    label = clip(found_by, 20) or edge.relation if brief else edge.label
    return Arrow(edge.source, edge.target, label, tone, _STROKES[edge.evidence])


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
        return Arrow(hop.source, hop.target, f"undeclared, {used}", "policy", "dashed")
    if hop.observed_count:
        return Arrow(hop.source, hop.target, used, "escalation")
    return Arrow(hop.source, hop.target, "never used")
