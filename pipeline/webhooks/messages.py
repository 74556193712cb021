"""What a webhook says, and its signature as Standard Webhooks has it."""

import base64
import hmac
import html
import time
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from pipeline.text import clip, plain

if TYPE_CHECKING:
    from pipeline.webhooks.findings import Finding

_WITHDRAWN = {
    "violation": "Withdrawn: by what has come since, {outcome} did not break {rule}",
    "failure": "Withdrawn: the failure of {outcome} no longer stands",
    "waiting": "Answered: {outcome} no longer waits",
}


class Message(NamedTuple):
    id: str
    finding: str
    tenant_id: str
    event: str
    flow: str | None
    outcome_id: str
    body: str


def about(finding: "Finding", data: dict[str, Any] | None, now: datetime) -> Message:
    """Without `data` it is withdrawn."""
    named = {"outcome_id": finding.outcome_id, "correlation_id": finding.flow}
    named |= {"rule": finding.rule} if finding.rule else {}
    if data is None:
        said = _WITHDRAWN[finding.event].format(
            outcome=_code(finding.outcome_id), rule=_code(finding.rule)
        )
    else:
        said = _found(finding.event, data)
    flow = f", flow {_code(finding.flow)}" if finding.flow else ""
    text = f"{said} (tenant {_code(finding.tenant_id)}{flow})"
    type_ = f"{finding.event}.{'withdrawn' if data is None else 'found'}"
    data = {"finding": finding.id, "tenant_id": finding.tenant_id} | named | (data or {})
    id_ = finding.id if finding.told == 1 else f"{finding.id}-{finding.told}"
    where = finding.tenant_id, finding.event, finding.flow, finding.outcome_id
    return Message(id_, finding.id, *where, body(type_, now, text, data))


def body(type_: str, now: datetime, text: str, data: dict[str, Any]) -> str:
    whole = {"type": type_, "timestamp": now, "text": text, "data": data}
    return orjson.dumps(whole, option=orjson.OPT_UTC_Z).decode()


def headers(key: bytes, id_: str, body: str) -> dict[str, str]:
    """For one attempt."""
    now = str(int(time.time()))
    signature = hmac.digest(key, f"{id_}.{now}.{body}".encode(), "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": id_,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _found(event: str, data: dict[str, Any]) -> str:
    if event == "violation":
        return f"Violation of {_code(data['rule'])}: {_code(data['reason'])}"
    if event == "failure":
        source = _code(data["source_id"] or data["outcome_id"])
        return f"A flow failed at {source}, with the status {_code(data['status'])}"
    by = f" from {_code(data['asked_by'])}" if data["asked_by"] else ""
    of = f" to {_code(data['asked_of'])}" if data["asked_of"] else ""
    since = f" since {data['since'][:19].replace('T', ' ')} UTC" if data["since"] else ""
    return f"A question{by}{of} has had no answer{since}"


def _code(text: str | None) -> str:
    """So that no chat tool takes a user's text for a mention, a link or markup."""
    return "`" + html.escape(clip(plain(text), 400).replace("`", "'"), quote=False) + "`"
