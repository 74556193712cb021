"""What a span means as lineage. The same span always gives the same rows."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pipeline.changes import keys
from pipeline.changes.mapping import Row
from pipeline.changes.times import to_datetime
from pipeline.limits import ID_CHARACTERS, NAME_CHARACTERS
from pipeline.projections.lineage import RELATIONS
from pipeline.record.statuses import result_of
from pipeline.settings.policies import Policy
from pipeline.spans import decoded
from pipeline.spans.conventions import meaning_of, messages
from pipeline.spans.conventions.meaning import Call, Meaning, first, short
from pipeline.spans.dataflow import settling
from pipeline.spans.dataflow.clues import Clue, Reader, tool_name
from pipeline.spans.decoded import BadSpan, Span
from pipeline.spans.endings import error_type, status_of
from pipeline.spans.payloads import payload_of

OUTCOME_COLUMNS = (
    *("outcome_id", "tenant_id", "correlation_id", "causation_id", "source_type", "source_id"),
    *("status", "workflow_id", "summary", "payload", "created_at", "ended_at"),
)
LINK_COLUMNS = ("id", "tenant_id", "source_id", "target_id", "relation", "context", "created_at")

_TRACE_ID, _SPAN_ID = (re.compile(f"(?!0*$)[0-9a-f]{{{digits}}}") for digits in (32, 16))
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NAMING_CAUSES = {"lineage.governed_by": "governed-by", "lineage.escalated_from": "escalated-to"}


@dataclass(slots=True)
class SpanRows:
    outcome: Row
    causes: list[tuple[str, str]]  # each with its relation
    clue: Clue
    earlier: tuple[str, Row] | None = None  # the row that it stands beside, and how
    attempt: int = 1
    by_settings: bool = (
        False  # its status is a reading of its result, which `[policies]` can change
    )

    @property
    def id(self) -> str:
        return self.clue.id

    @property
    def tenant(self) -> str:
        return str(self.outcome["tenant_id"])

    @property
    def flow(self) -> str:
        return str(self.outcome["correlation_id"])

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
        id_ = _uuid(keys.join(self.id, "again"))
        how = {"finishes": True} if finishes else {"next_attempt": self.attempt + 1}
        outcome, clue = self.outcome | {"outcome_id": id_}, self.clue._replace(id=id_)
        return SpanRows(outcome, self.causes, clue, (self.id, how), self.attempt + 1)

    def _link(self, cause: str, relation: str, context: Row) -> Row:
        context = {"correlation_id": self.flow} | context
        return link_row(self.tenant, cause, relation, self.id, context, self.outcome["created_at"])


def link_row(
    tenant: str, cause: str, relation: str, effect: str, context: Row, time: object, *how: str
) -> Row:
    """A derived link has `how` it is known in its id, so that its row never has to change."""
    return {
        "id": _uuid(keys.join(tenant, cause, relation, effect, *how)),
        "tenant_id": tenant,
        "source_id": cause,
        "target_id": effect,
        "relation": relation,
        "context": context,
        "created_at": time,
    }


class Lineage:
    """Collects one tenant's rows. With `uuids`, the outcomes' ids have to be UUIDs."""

    def __init__(
        self,
        tenant: str,
        *,
        content: bool,
        uuids: bool,
        key: bytes = b"",
        policies: Mapping[str, Policy] | None = None,
    ) -> None:
        self._tenant, self._content, self._uuids = tenant, content, uuids
        self._clues, self._policies = Reader(key), policies or {}
        # Callers choose their spans' ids, so only the tenant keeps two of them apart.
        self._prefix = keys.join(tenant, "")
        self._spans: list[SpanRows] = []
        self._links = 0

    def settled(self) -> list[SpanRows]:
        """All that were added, with the statuses that they tell of each other."""
        found = settling.settle(clues := {span.id: span.clue for span in self._spans})
        for span in self._spans if found else ():
            if span.id in found and span.clue.awaits:
                span.outcome["status"], span.clue = found[span.id], clues[span.id]
        return self._spans

    def add(self, span: Span) -> None:
        own = self._id(span.trace_id, span.span_id, "A span")
        parent = (
            self._id(span.trace_id, span.parent_id, "A span's parent") if span.has_parent else None
        )
        causes = {*self._causes(span), *([(parent, "invoked")] if parent else [])}
        self._links += len(causes)
        decoded.require_within(self._links, decoded.LINKS, "links in a request")

        attributes, meaning = span.attributes, meaning_of(span)
        name = first(attributes, "lineage.source_id") or meaning.name or short(span.origin.service)
        policy = self._policies.get(name or "") if meaning.kind else None
        kind = first(attributes, "lineage.source_type") or (
            "policy" if policy else meaning.kind or "service"
        )
        if meaning.kind == "tool":
            meaning.result, failed = messages.tool_result(meaning.result)
            span.failed = (span.failed or failed) and not meaning.ran
        error = error_type(span) if span.failed or span.events else None
        status = status_of(span, meaning, kind, policy, error)
        result = result_of(status)
        start, end = span.start // 1000, span.end // 1000
        outcome = {
            "outcome_id": own,
            "tenant_id": self._tenant,
            "correlation_id": span.trace_id,
            "causation_id": parent,
            "source_type": kind,
            "source_id": name,
            "status": status,
            "workflow_id": first(attributes, "lineage.workflow_id") or meaning.workflow,
            "summary": first(attributes, "lineage.summary") or span.name[:ID_CHARACTERS],
            "payload": payload_of(span, meaning, error if span.failed else None, self._content),
            "created_at": to_datetime(start) if start else None,
            "ended_at": to_datetime(end) if end else None,
        }
        details = self._clues.details(meaning, kind, name or "")
        awaits = meaning.awaits and status == settling.PENDING
        clue = Clue(own, parent, kind, start, end, result, awaits=awaits, **details)
        read = meaning.result is not None and not (span.failed or "lineage.status" in attributes)
        self._spans.append(added := SpanRows(outcome, [*causes], clue, by_settings=read))
        if meaning.answer:
            self._add_answer(added, meaning.answer)
        for number, call in enumerate(meaning.refused):
            self._add_refused(added, call, number)

    def _add_answer(self, run: SpanRows, status: str) -> None:
        """The person who resumed a graph has no span, but may have approved something."""
        start = run.clue.start
        clue = Clue(_uuid(keys.join(run.id, "answer")), run.id, "human", start, start, "")
        self._add_spanless(run, clue, "resume", status)

    def _add_refused(self, model: SpanRows, call: Call, number: int) -> None:
        """It stands just before the call of the model that was told of it."""
        told, name = model.clue, tool_name(call)
        meaning = Meaning("tool", name, call_id=call.id, arguments=call.arguments)
        details = self._clues.details(meaning, "tool", name)
        details |= {"session": told.session, "user": told.user}
        id_ = _uuid(keys.join(model.id, "refused", str(number)))
        clue = Clue(id_, told.parent, "tool", told.start, told.start, "", **details)
        self._add_spanless(model, clue, name, "rejected")

    def _add_spanless(self, witness: SpanRows, clue: Clue, name: str, status: str) -> None:
        outcome = witness.outcome | {
            "outcome_id": clue.id,
            "causation_id": clue.parent,
            "source_type": clue.kind,
            "source_id": name,
            "status": status,
            "summary": None,
            "payload": None,
            "ended_at": witness.outcome["created_at"],
        }
        causes = [(clue.parent, "invoked")] if clue.parent else []
        self._spans.append(SpanRows(outcome, causes, clue._replace(result=result_of(status))))

    def _causes(self, span: Span) -> Iterator[tuple[str, str]]:
        for link in span.links:
            relation = first(link.attributes, "lineage.relation") or "contributed-to"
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


def unseen_id(model: str, call: str) -> str:
    """For a call whose result this model had, but which sent no span. It never has a row."""
    return _uuid(keys.join(model, "unseen", call))


def _uuid(text: str) -> str:
    digits = hashlib.sha256(text.encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
