"""What a span means as lineage. The same span always gives the same rows."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from pipeline.changes import keys
from pipeline.changes.mapping import Row
from pipeline.changes.times import to_datetime
from pipeline.limits import ID_CHARACTERS, NAME_CHARACTERS
from pipeline.projections.lineage import RELATIONS
from pipeline.serve.otlp import spans
from pipeline.serve.otlp.spans import Attributes, BadSpan, Span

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
# Libraries put prompts under names of their own, so text is kept only if it is known to be none.
_HARMLESS = {
    *(name for name, _ in _SOURCES),
    *("error.type", "gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.system"),
    *("gen_ai.conversation.id", "gen_ai.tool.call.id", "gen_ai.tool.type", "gen_ai.response.id"),
    *("gen_ai.response.model", "gen_ai.response.finish_reasons"),
}


class Lineage:
    """Collects one tenant's rows. With `uuids`, the outcomes' ids have to be UUIDs."""

    def __init__(self, tenant: str, *, content: bool, uuids: bool) -> None:
        self._tenant, self._content, self._uuids = tenant, content, uuids
        # Callers choose their spans' ids, so only the tenant keeps two of them apart.
        self._prefix = keys.join(tenant, "")
        self.outcomes: list[Row] = []
        self.links: list[Row] = []

    def add(self, span: Span) -> None:
        own = self._id(span.trace_id, span.span_id, "A span")
        has_parent = span.parent_id.strip("0")
        parent = self._id(span.trace_id, span.parent_id, "A span's parent") if has_parent else None
        causes = {*self._causes(span), *([(parent, "invoked")] if parent else [])}
        spans.require_within(len(self.links) + len(causes), spans.LINKS, "links in a request")
        attributes = span.attributes
        began = to_datetime(span.start // 1000) if span.start else None
        source_type, source_id = _source(span)
        self.outcomes.append(
            {
                "outcome_id": own,
                "tenant_id": self._tenant,
                "correlation_id": span.trace_id,
                "causation_id": parent,
                "source_type": _text(attributes, "lineage.source_type") or source_type,
                "source_id": _text(attributes, "lineage.source_id") or source_id,
                "status": _text(attributes, "lineage.status")
                or ("failed" if span.failed else "success"),
                "workflow_id": _text(attributes, "lineage.workflow_id")
                or _text(attributes, "gen_ai.workflow.name"),
                "summary": _text(attributes, "lineage.summary") or span.name[:ID_CHARACTERS],
                "payload": self._payload(span),
                "created_at": began,
                "ended_at": to_datetime(span.end // 1000) if span.end else None,
            }
        )
        self.links += [
            {
                "id": _uuid(keys.join(self._tenant, cause, relation, own)),
                "tenant_id": self._tenant,
                "source_id": cause,
                "target_id": own,
                "relation": relation,
                "context": {"correlation_id": span.trace_id},
                "created_at": began,
            }
            for cause, relation in causes
        ]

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
            k: v for k, v in span.attributes.items() if k in _HARMLESS or isinstance(v, int | float)
        }
        return payload | {"attributes": kept}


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
