"""`details`: what Postgres has of one span beyond what the graph holds."""

from typing import Any

import orjson
from pydantic import Field

from pipeline.audit.contract import Honest, Node
from pipeline.audit.reading import Reading

CHARACTERS = 100_000  # of each text
_FACTS: dict[str, type] = {
    **dict.fromkeys(("service", "version", "session", "user", "error_type", "handed_to"), str),
    **dict.fromkeys(("input_tokens", "output_tokens"), int),
}


class Details(Honest):
    """All but `outcome` is null for an outcome that was no span."""

    outcome: Node
    service: str | None = None
    version: str | None = None
    session: str | None = None
    user: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    error_type: str | None = None
    handed_to: str | None = None
    documents: list[str] | None = Field(None, description="The ids of those that it retrieved.")
    content_shown: bool = Field(description="Whether LINEAGE_OTLP_CONTENT is on.")
    input: str | None = None
    output: str | None = None
    error: str | None = None

    def caveats(self) -> list[str]:
        cut = f"Truncated: a text is cut at {CHARACTERS:,} characters."
        return [
            cut if line.startswith("Truncated: a summary") else line for line in super().caveats()
        ]


def details(reading: Reading, node: Node) -> Details:
    """A payload that an application wrote is its own affair, so only a span's is looked into."""
    settings, honest = reading.settings, reading.honest
    payload = reading.payloads.whole(node.outcome_id)
    found: dict[str, Any] = {}
    if isinstance(payload, dict) and {"span_id", "attributes"} <= payload.keys():
        found = {name: payload[name] for name, t in _FACTS.items() if type(payload.get(name)) is t}
        if isinstance(documents := payload.get("documents"), list):
            found["documents"] = [str(one) for one in documents]
        texts = _texts(payload) if settings.otlp_content else {}
        found |= {name: text[:CHARACTERS] for name, text in texts.items() if text}
        if any(len(text) > CHARACTERS for text in texts.values()):
            honest.truncated_by.append("text")
    return Details(**dict(honest), outcome=node, content_shown=settings.otlp_content, **found)


def _texts(payload: dict[str, Any]) -> dict[str, str]:
    attributes = payload["attributes"] if isinstance(payload["attributes"], dict) else {}
    found = {}
    for side in "input", "output":
        at = str(payload.get(f"{side}_at"))
        spread = {k.removeprefix(at): v for k, v in attributes.items() if k.startswith(at)}
        if value := attributes.get(at, spread):
            found[side] = value if isinstance(value, str) else orjson.dumps(value).decode()
    events = payload.get("events") or ()
    raised = (one.get("attributes", {}).get("exception.message") for one in events)
    return found | {"error": str(payload.get("message") or next(filter(None, raised), ""))}
