"""Puts spans into the tables. One that is there already is a repeat, an end or another attempt."""

from dataclasses import dataclass, field

import psycopg

from pipeline.changes.mapping import Row
from pipeline.changes.times import to_microseconds
from pipeline.postgres import rows
from pipeline.postgres.connection import Connection
from pipeline.record.statuses import result_of
from pipeline.spans.dataflow.keeping import Keeping
from pipeline.spans.inserting import Inserter
from pipeline.spans.translation import SpanRows

_TURNS = 12  # bounds the work on versions of one span
_TIMES = "created_at", "ended_at"
_UNSTORABLE = (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.RaiseException)


@dataclass
class Receipt:
    flows: set[str] = field(default_factory=set)
    rejected: list[str] = field(default_factory=list)  # why, for each such span
    left_out: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Storing:
    outcomes: Inserter
    links: Inserter

    def store(
        self, connection: Connection, spans: list[SpanRows], receipt: Receipt, *, derives: bool
    ) -> None:
        """If the table refuses a span, it is sought by halves, and the others are stored."""
        try:
            with connection.transaction():
                stored, rejected = self._all(connection, spans, receipt.left_out)
                if derives and stored:
                    self._derive(connection, stored, receipt.left_out)
            receipt.rejected += rejected
            receipt.flows.update(span.flow for span in stored)
        except _UNSTORABLE as error:
            if len(spans) == 1:
                receipt.rejected.append(f"The table refuses it: {error.diag.message_primary}.")
                return
            for half in spans[: len(spans) // 2], spans[len(spans) // 2 :]:
                self.store(connection, half, receipt, derives=derives)

    def _derive(self, connection: Connection, spans: list[SpanRows], left_out: set[str]) -> None:
        try:
            with connection.transaction():
                Keeping(connection, spans[0].tenant, self.outcomes, self.links).add(spans, left_out)
        except (*_UNSTORABLE, psycopg.ProgrammingError) as error:
            left_out.add(not_derived(error))

    def _all(
        self, connection: Connection, spans: list[SpanRows], left_out: set[str]
    ) -> tuple[list[SpanRows], list[str]]:
        """Returns those that are in the table now, and why the others are not."""
        kept, rejected, links = [], [], []
        for _ in range(_TURNS):
            if not spans:
                break
            first = {span.id: span for span in reversed(spans)}
            # A primary key that also holds a time would take an id twice.
            there = {} if self.outcomes.source.unique else self._stored(connection, {*first})
            unseen = [span.outcome for id_, span in first.items() if id_ not in there]
            new = self.outcomes.insert(connection, unseen, left_out)
            stored = self._stored(connection, {span.id for span in spans} - new)
            spans, turn, changed = [], spans, set()
            for span in turn:
                if span.id in new and first[span.id] is span:
                    links += span.links
                    kept.append(span)
                elif span.id in new or span.id in changed:
                    spans.append(span)
                elif (found := stored.get(span.id, {})).get("tenant_id") != span.tenant:
                    rejected.append(f"The outcome id {span.id} is taken.")
                elif self._adds_nothing(span, found):
                    links += span.own_links
                    kept.append(span)
                elif not _unfinished(found):
                    spans.append(span.beside(finishes=False))
                elif self.outcomes.finish(connection, span.outcome, found["status"]):
                    links += span.own_links
                    kept.append(span)
                    changed.add(span.id)
                else:
                    spans.append(span.beside(finishes=True))
        self.links.insert(connection, links, left_out)
        return kept, rejected + ["Too many different spans have this id."] * len(spans)

    def _stored(self, connection: Connection, ids: set[str]) -> dict[str, Row]:
        found = rows.read(connection, self.outcomes.source, ids) if ids else ()
        return {row["outcome_id"]: row for row in found}

    def _adds_nothing(self, span: SpanRows, stored: Row) -> bool:
        if _unfinished(new := span.outcome):
            return True
        if _unfinished(stored):
            return False
        reread = span.by_settings and all(
            new[name] and to_microseconds(new[name]) == stored.get(name) for name in _TIMES
        )
        names = ("source_id", "summary") if reread else ("source_id", "summary", "status")
        said = self.outcomes.unmapping.read_back(new, names)
        return all(stored.get(name) == value for name, value in said.items())


def not_derived(error: psycopg.Error) -> str:
    return (
        f"No data flow is derived: {error.diag.message_primary}. Run `lineage setup`, grant what "
        "docs/security.md lists for spans, and send them again."
    )


def _unfinished(outcome: Row) -> bool:
    return result_of(outcome.get("status")) == "unfinished"
