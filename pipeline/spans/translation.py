"""What a span means as lineage. The same span always gives the same rows."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pipeline.changes import keys
from pipeline.changes.mapping import Row
from pipeline.changes.times import to_datetime
from pipeline.limits import ID_CHARACTERS, NAME_CHARACTERS
from pipeline.projections.lineage import RELATIONS
from pipeline.record.statuses import result_of
from pipeline.spans import decoded
from pipeline.spans.decoded import Attributes, BadSpan, Span

OUTCOME_COLUMNS = (
    *("outcome_id", "tenant_id", "correlation_id", "causation_id", "source_type", "source_id"),
    *("status", "workflow_id", "summary", "payload", "created_at", "ended_at"),
)
LINK_COLUMNS = ("id", "tenant_id", "source_id", "target_id", "relation", "context", "created_at")

_TRACE_ID, _SPAN_ID = (re.compile(f"(?!0*$)[0-9a-f]{{{digits}}}") for digits in (32, 16))
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NAMING_CAUSES = {"lineage.governed_by": "governed-by", "lineage.escalated_from": "escalated-to"}
# The first of these that a span has says who acted.
_SOURCES = (
    ("gen_ai.tool.name", "tool"),
    ("gen_ai.agent.id", "agent"),
    ("gen_ai.agent.name", "agent"),
    ("gen_ai.request.model", "model"),
    ("gen_ai.workflow.name", "workflow"),
)
# Libraries name things as they like, and a number may be a card's. So only the known is kept.
_HARMLESS = {
    *(name for name, _ in _SOURCES),
    *("error.type", "gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.system"),
    *("gen_ai.conversation.id", "gen_ai.tool.call.id", "gen_ai.tool.type", "gen_ai.response.id"),
    *("gen_ai.response.model", "gen_ai.response.finish_reasons", decoded.LEFT_OUT),
}
_HARMLESS_NUMBER = re.compile(
    r"""(gen_ai|llm|ai)\.usage\.[\w.]*[tT]okens | llm\.token_count\.[a-z_.]+
    | (gen_ai|llm)\.request\.(max_tokens|temperature|top_[pk]|(frequency|presence)_penalty)
    | gen_ai\.request\.choice\.count | http\.(response\.)?status_code | rpc\.grpc\.status_code""",
    re.VERBOSE,
)
# LangGraph raises these to pause a run, or to leave a subgraph.
_SIGNAL = re.compile(r"(?:\w+\.)*(GraphInterrupt|NodeInterrupt|ParentCommand)\b")


@dataclass(frozen=True)
class SpanRows:
    outcome: Row
    causes: list[tuple[str, str]]  # each with its relation
    earlier: tuple[str, Row] | None = None  # the row that it stands beside, and how
    attempt: int = 1

    @property
    def id(self) -> str:
        return str(self.outcome["outcome_id"])

    @property
    def tenant(self) -> str:
        return str(self.outcome["tenant_id"])

    @property
    def own_links(self) -> list[Row]:
        return [self._link(cause, relation, {}) for cause, relation in self.causes]

    @property
    def links(self) -> list[Row]:
        if self.earlier is None:
            return self.own_links
        return [*self.own_links, self._link(self.earlier[0], "contributed-to", self.earlier[1])]

    def beside(self, *, finishes: bool) -> "SpanRows":
        """Under the id of the next attempt."""
        outcome = self.outcome | {"outcome_id": _uuid(keys.join(self.id, "again"))}
        how = {"finishes": True} if finishes else {"next_attempt": self.attempt + 1}
        return replace(self, outcome=outcome, earlier=(self.id, how), attempt=self.attempt + 1)

    def _link(self, cause: str, relation: str, context: Row) -> Row:
        return {
            "id": _uuid(keys.join(self.tenant, cause, relation, self.id)),
            "tenant_id": self.tenant,
            "source_id": cause,
            "target_id": self.id,
            "relation": relation,
            "context": {"correlation_id": self.outcome["correlation_id"]} | context,
            "created_at": self.outcome["created_at"],
        }


class Lineage:
    """Collects one tenant's rows. With `uuids`, the outcomes' ids have to be UUIDs."""

    def __init__(self, tenant: str, *, content: bool, uuids: bool) -> None:
        self._tenant, self._content, self._uuids = tenant, content, uuids
        # Callers choose their spans' ids, so only the tenant keeps two of them apart.
        self._prefix = keys.join(tenant, "")
        self.spans: list[SpanRows] = []
        self._links = 0

    @property
    def outcomes(self) -> list[Row]:
        return [span.outcome for span in self.spans]

    def add(self, span: Span) -> None:
        own = self._id(span.trace_id, span.span_id, "A span")
        has_parent = span.parent_id.strip("0")
        parent = self._id(span.trace_id, span.parent_id, "A span's parent") if has_parent else None
        causes = {*self._causes(span), *([(parent, "invoked")] if parent else [])}
        self._links += len(causes)
        decoded.require_within(self._links, decoded.LINKS, "links in a request")
        attributes = span.attributes
        source_type, source_id = _source(span)
        source_type = _text(attributes, "lineage.source_type") or source_type
        outcome = {
            "outcome_id": own,
            "tenant_id": self._tenant,
            "correlation_id": span.trace_id,
            "causation_id": parent,
            "source_type": source_type,
            "source_id": _text(attributes, "lineage.source_id") or source_id,
            "status": _status(span, source_type),
            "workflow_id": _text(attributes, "lineage.workflow_id")
            or _text(attributes, "gen_ai.workflow.name"),
            "summary": _text(attributes, "lineage.summary") or span.name[:ID_CHARACTERS],
            "payload": self._payload(span),
            "created_at": to_datetime(span.start // 1000) if span.start else None,
            "ended_at": to_datetime(span.end // 1000) if span.end else None,
        }
        self.spans.append(SpanRows(outcome, [*causes]))

    def _causes(self, span: Span) -> Iterator[tuple[str, str]]:
        for link in span.links:
            relation = _text(link.attributes, "lineage.relation") or "contributed-to"
            relation = relation.lower().replace("_", "-")
            if relation not in RELATIONS:
                raise BadSpan(f"lineage.relation must be one of {', '.join(RELATIONS)}.")
            if link.span_id.strip("0"):  # OpenTelemetry allows a link to no span
                yield self._id(link.trace_id, link.span_id, "A link"), relation
        for name, relation in _NAMING_CAUSES.items():
            given = span.attributes.get(name) or []
            for one in given if isinstance(given, list) else [given]:
                yield self._named(span, name, one), relation

    def _named(self, span: Span, attribute: str, given: object) -> str:
        """A span of the same trace, or any outcome."""
        text = given.strip() if isinstance(given, str) else ""
        if _SPAN_ID.fullmatch(span_id := text.lower().removeprefix("0x")):
            return self._id(span.trace_id, span_id, attribute)
        if not (_UUID.fullmatch(text) if self._uuids else 0 < len(text.encode()) <= ID_CHARACTERS):
            raise BadSpan(f"{attribute} must be a span's id in 16 hex digits, or an outcome's id.")
        return text

    def _id(self, trace_id: str, span_id: str, whose: str) -> str:
        if not (_TRACE_ID.fullmatch(trace_id) and _SPAN_ID.fullmatch(span_id)):
            raise BadSpan(f"{whose} needs a trace id of 16 bytes and a span id of 8, not all zero.")
        id_ = f"{self._prefix}{trace_id}:{span_id}"
        return _uuid(id_) if self._uuids or len(self._prefix) > NAME_CHARACTERS else id_

    def _payload(self, span: Span) -> dict[str, Any]:
        payload: dict[str, Any] = {"span_id": span.span_id, "service": _short(span.service)}
        if self._content:
            told = {"attributes": span.attributes, "events": span.events, "message": span.message}
            return payload | told
        kept = {
            name: value
            for name, value in span.attributes.items()
            if name in _HARMLESS
            or (isinstance(value, int | float) and _HARMLESS_NUMBER.fullmatch(name))
        }
        return payload | {"attributes": kept}


def _status(span: Span, source_type: str) -> str | None:
    said = span.attributes.get("lineage.status")
    status = {True: "allowed", False: "denied"}[said] if isinstance(said, bool) else _short(said)
    signal = _signal(span) if span.failed or span.events else None
    if signal and signal != "ParentCommand":
        return "interrupted"
    if span.failed and not signal:  # a denial may be raised, so that stands
        return status if result_of(status) in ("failure", "denial") else "failed"
    if span.start and not span.end:
        return "running"
    # That a policy ran does not say what it decided.
    return status or (None if source_type == "policy" else "success")


def _signal(span: Span) -> str | None:
    raised = [one["attributes"].get("exception.type") for one in span.events]
    for name in *[*filter(None, raised)][-1:], span.attributes.get("error.type"), span.message:
        if isinstance(name, str) and (found := _SIGNAL.match(name[:200])):
            return found[1]
    return None


def _source(span: Span) -> tuple[str, str | None]:
    for name, type_ in _SOURCES:
        if name in span.attributes and (who := _text(span.attributes, name)):
            return type_, who
    return "service", _short(span.service)


def _text(attributes: Attributes, name: str) -> str | None:
    return _short(attributes[name]) if name in attributes else None


def _short(value: object) -> str | None:
    return str(value)[:ID_CHARACTERS].strip() or None if isinstance(value, str | int) else None


def _uuid(text: str) -> str:
    digits = hashlib.sha256(text.encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
