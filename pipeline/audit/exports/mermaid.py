"""A Mermaid flowchart. Users' text appears only inside labels, as letters or character codes."""

import re

from pipeline.audit.contract import Answer, Node
from pipeline.audit.exports.pictures import caption_of
from pipeline.audit.exports.sketch import sketch
from pipeline.audit.exports.svg import ARROWS, TONES
from pipeline.text import clip, plain


def to_mermaid(answer: Answer) -> str:
    drawn = sketch(answer)
    names = {id_: f"n{number}" for number, id_ in enumerate(drawn.nodes)}
    lines = ["flowchart TD"]
    for id_, node in drawn.nodes.items():
        tone = "absent" if node.placeholder or id_ in drawn.outside else node.result
        lines.append(f'  {names[id_]}["{_label(node)}"]:::{tone}')
    for number, edge in enumerate(drawn.edges):
        arrow = "-->" if edge.evidence == "declared" else "-.->"
        lines.append(f'  {names[edge.source]} {arrow}|"{edge.label}"| {names[edge.target]}')
        if (edge.source, edge.target) in drawn.lit:
            lines.append(f"  linkStyle {number} stroke:{ARROWS['lit']},stroke-width:3px")
    lines.append(f'  about["{"<br/>".join(map(_escaped, caption_of(answer, drawn)))}"]:::absent')
    lines += [
        f"  classDef {tone} fill:{fill},stroke:{stroke},color:#1b2230"
        for tone, (stroke, fill) in TONES.items()
    ]
    return "\n".join(lines) + "\n"


def _label(node: Node) -> str:
    status = "no row" if node.placeholder else node.status
    parts = node.who, status, node.summary, node.outcome_id
    return "<br/>".join(_escaped(clip(part, 80)) for part in parts if part)


def _escaped(text: str) -> str:
    return re.sub(r"[^\w ,]|_", lambda found: f"#{ord(found[0])};", plain(text))
