"""A Mermaid flowchart. Users' text appears only inside labels, as letters or character codes."""

import re

from pipeline.audit.contract import Answer, Node
from pipeline.audit.exports.svg import TONES
from pipeline.text import clip, plain


def to_mermaid(answer: Answer) -> str:
    outside = {link.outside.outcome_id: link.outside for link in answer.crossings}
    nodes = [*answer.subgraph_nodes, *outside.values()]
    names = {node.outcome_id: f"n{number}" for number, node in enumerate(nodes)}
    lines = ["flowchart TD"]
    for node in nodes:
        tone = "absent" if node.placeholder or node.outcome_id in outside else node.result
        lines.append(f'  {names[node.outcome_id]}["{_label(node)}"]:::{tone}')
    for arrow, links in ("-->", answer.edges), ("-.->", answer.crossings):
        lines += [f'  {names[e.source]} {arrow}|"{e.label}"| {names[e.target]}' for e in links]
    lines.append(f'  about["{"<br/>".join(map(_escaped, answer.caveats()))}"]:::absent')
    lines += [
        f"  classDef {tone} fill:{fill},stroke:{stroke},color:#1b2230"
        for tone, (stroke, fill) in TONES.items()
    ]
    return "\n".join(lines) + "\n"


def _label(node: Node) -> str:
    parts = (node.outcome_id, node.who, "no row" if node.placeholder else node.status)
    return "<br/>".join(_escaped(clip(part, 80)) for part in parts if part)


def _escaped(text: str) -> str:
    return re.sub(r"[^\w ,]|_", lambda found: f"#{ord(found[0])};", plain(text))
