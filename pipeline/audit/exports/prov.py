"""W3C PROV-JSON. An outcome is an activity, a link a communication, and its source an agent."""

import json
from datetime import datetime
from typing import Any
from urllib.parse import quote

from pipeline.audit.contract import Answer, Node

_ATTRIBUTES = ("correlation_id", "causation_id", "workflow_id", "status", "result", "summary")


def to_prov(answer: Answer) -> str:
    outside = {link.outside.outcome_id: link.outside for link in answer.crossings}
    nodes = [*answer.subgraph_nodes, *outside.values()]
    sourced = [node for node in nodes if node.source_id]
    said = answer.findings() | {id_: ["outside the question"] for id_ in outside}
    base = f"urn:lineage:tenant:{_name(answer.tenant_id)}"
    document = {
        "prefix": {"lineage": "urn:lineage:term:"}
        | {kind: f"{base}:{kind}:" for kind in ("outcome", "link", "source", "answer")},
        "entity": {
            f"answer:{answer.query_type}": _present(
                {
                    "lineage:complete_through": answer.complete_through or "unknown",
                    "lineage:truncated": answer.truncated,
                    "lineage:explanation": " ".join(answer.told()) or None,
                    "lineage:caveat": answer.caveats(),
                }
            )
        },
        "activity": {_outcome(n.outcome_id): _activity(n, said.get(n.outcome_id)) for n in nodes},
        "agent": {
            _source(node): {
                "prov:label": node.who,
                "prov:type": {"$": "prov:SoftwareAgent", "type": "xsd:QName"},
            }
            for node in sourced
        },
        "wasAssociatedWith": {
            f"_:by{number}": {"prov:activity": _outcome(n.outcome_id), "prov:agent": _source(n)}
            for number, n in enumerate(sourced)
        },
        "wasInformedBy": {
            f"link:{_name(edge.link_id)}": _present(
                {
                    "prov:informant": _outcome(edge.source),
                    "prov:informed": _outcome(edge.target),
                    "prov:type": {"$": f"lineage:{edge.relation}", "type": "xsd:QName"},
                    "lineage:evidence": edge.evidence,
                    "lineage:context": edge.context,
                }
            )
            for edge in [*answer.edges, *answer.crossings]
        },
    }
    return json.dumps(document, indent=2, default=datetime.isoformat) + "\n"


def _activity(node: Node, findings: list[str] | None) -> dict[str, Any]:
    return _present(
        {
            "prov:label": node.outcome_id,
            "prov:startTime": node.created_at,
            "prov:endTime": node.ended_at,
            "lineage:placeholder": node.placeholder or None,
            "lineage:finding": findings,
        }
        | {f"lineage:{name}": getattr(node, name) for name in _ATTRIBUTES}
    )


def _present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _outcome(outcome_id: str) -> str:
    return f"outcome:{_name(outcome_id)}"


def _source(node: Node) -> str:
    return f"source:{_name(node.source_type or '')}/{_name(node.source_id or '')}"


def _name(text: str) -> str:
    return quote(text, safe="")
