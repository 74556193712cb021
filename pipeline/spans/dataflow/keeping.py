"""Keeps each trace's clues in Postgres, and its derived links equal to what the clues give.

Spans come in any order, so a link that an earlier request gave may have to be withdrawn.
"""

import hashlib
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import orjson
from psycopg import sql

from pipeline.changes.mapping import Row
from pipeline.changes.times import to_datetime
from pipeline.postgres import rows
from pipeline.postgres.connection import Connection, scalar
from pipeline.spans.dataflow import linking, settling
from pipeline.spans.dataflow.clues import Clue
from pipeline.spans.dataflow.places import SESSION_REACH, Flow
from pipeline.spans.inserting import Inserter
from pipeline.spans.translation import SpanRows, link_row, unseen_id

SPANS_IN_TRACE = 50_000
_FORMAT = 1
_LOCKS = 0x7370616E
_MARGIN = 10  # further traces, so that the earliest within reach is joined as it always was

_KEY = "SELECT lineage.fingerprint_salt() || key FROM lineage.fingerprint_keys WHERE tenant_id = %s"
_READ = "SELECT flow, clues FROM lineage.traces WHERE tenant_id = %s AND flow = ANY (%s::text[])"
_AROUND = """SELECT flow, later FROM unnest(%(sessions)s::bigint[], %(from)s::bigint[],
        %(to)s::bigint[]) asked (session, first, last),
    LATERAL (
        (SELECT flow, false AS later FROM lineage.trace_sessions s WHERE tenant_id = %(tenant)s
            AND s.session = asked.session AND began < first ORDER BY began DESC LIMIT %(back)s)
        UNION ALL (SELECT flow, true FROM lineage.trace_sessions s WHERE tenant_id = %(tenant)s
            AND s.session = asked.session AND began BETWEEN first AND last)
        UNION ALL (SELECT flow, true FROM lineage.trace_sessions s WHERE tenant_id = %(tenant)s
            AND s.session = asked.session AND began > last ORDER BY began LIMIT %(on)s)) near"""
_WRITE = """INSERT INTO lineage.traces (tenant_id, flow, identifiers, clues)
    SELECT %s, flow, identifiers::bigint[], clues
    FROM unnest(%b::text[], %b::text[], %b::bytea[]) given (flow, identifiers, clues)
    ON CONFLICT (tenant_id, flow)
    DO UPDATE SET identifiers = excluded.identifiers, clues = excluded.clues"""
_WRITE_SESSIONS = """INSERT INTO lineage.trace_sessions AS s (tenant_id, flow, session, began)
    SELECT %s, * FROM unnest(%b::text[], %s::bigint[], %s::bigint[])
    ON CONFLICT (tenant_id, flow, session)
    DO UPDATE SET began = excluded.began WHERE s.began <> excluded.began"""


def stored_key(connection: Connection, tenant: str) -> bytes:
    """Empty if the tenant has sent no span."""
    found = scalar(connection, _KEY, tenant)
    return b"" if found is None else hashlib.sha256(found).digest()


def tenant_key(connection: Connection, tenant: str) -> bytes:
    if not (found := stored_key(connection, tenant)):
        insert = "INSERT INTO lineage.fingerprint_keys VALUES (%s, %s) ON CONFLICT DO NOTHING"
        connection.execute(insert, (tenant, secrets.token_bytes(32)))
    return found or stored_key(connection, tenant)


def unpacked(blob: bytes) -> tuple[dict[str, Clue], list[str]]:
    """A trace's clues, and the ids of its derived links."""
    _, clues, links = orjson.loads(blob)
    return {one[0]: Clue(*one) for one in clues}, links


def derived_links(connection: Connection, tenant: str, flow: str) -> frozenset[str] | None:
    """The ids of those that a trace has now, or None if there is no such trace."""
    found = connection.execute(_READ, (tenant, [flow]), binary=True).fetchone()
    return frozenset(unpacked(found[1])[1]) if found else None


@dataclass(slots=True)
class _Stored:
    blob: bytes = b""
    links: frozenset[str] = frozenset()


class Keeping:
    """For one transaction of one tenant."""

    def __init__(
        self, connection: Connection, tenant: str, outcomes: Inserter, links: Inserter
    ) -> None:
        self._connection, self._tenant = connection, tenant
        self._outcomes, self._links = outcomes, links
        self._flows: dict[str, Flow] = {}
        self._stored: dict[str, _Stored] = {}

    def add(self, spans: Collection[SpanRows], left_out: set[str]) -> None:
        """These are in the table of outcomes already."""
        lock = "SELECT pg_advisory_xact_lock(%s, hashtext(%s))"
        self._connection.execute(lock, (_LOCKS, self._tenant))
        touched = {span.flow for span in spans}
        self._load(touched)
        moments = {name: [flow.began] for name, flow in self._flows.items()}
        for span in spans:
            self._merge(span, left_out)
        for name in touched:
            moments.setdefault(name, []).append(self._flows[name].began)

        # Later traces of a session may rely on these, and may be in other sessions too.
        following = self._load_around(moments, SESSION_REACH) - touched
        self._load_around({name: [self._flows[name].began] for name in following}, 0)

        self._settle(touched, spans, left_out)
        fresh = {span.id for span in spans}
        self._write(touched | following, fresh, left_out)
        self._write_sessions(touched)

    def _settle(self, flows: set[str], spans: Collection[SpanRows], left_out: set[str]) -> None:
        stored_so = {span.id for span in spans if span.outcome["status"] != settling.PENDING}
        for name in flows:
            for id_, status in settling.settle(self._flows[name].clues).items():
                if id_ not in stored_so and not self._outcomes.set_status(
                    self._connection, id_, settling.PENDING, status
                ):
                    label = self._outcomes.source.label
                    left_out.add(f"A span stays pending: its status in {label} cannot be updated.")

    def _merge(self, span: SpanRows, left_out: set[str]) -> None:
        clue = span.clue
        if (flow := self._flows.get(span.flow)) is None:
            flow = self._flows[span.flow] = Flow(span.flow, {})
        if (old := flow.clues.get(clue.id)) is None and len(flow.clues) >= SPANS_IN_TRACE:
            left_out.add(f"Data flow is derived for up to {SPANS_IN_TRACE:,} spans of a trace.")
        elif old is None or clue.end >= old.end:
            flow.clues[clue.id] = clue

    def _load(self, names: Iterable[str]) -> None:
        if wanted := [name for name in names if name not in self._flows]:
            found = self._connection.execute(_READ, (self._tenant, wanted), binary=True)
            for name, blob in found:
                clues, links = unpacked(blob)
                self._flows[name] = Flow(name, clues)
                self._stored[name] = _Stored(blob, frozenset(links))

    def _load_around(self, moments: dict[str, list[int]], on: int) -> set[str]:
        """The traces that share a session with these. Returns those that are not earlier."""
        spans: dict[int, list[int]] = {}
        for name, times in moments.items():
            for session in self._flows[name].sessions:
                spans.setdefault(session, []).extend(times)
        if not spans:
            return set()
        given = {
            "tenant": self._tenant,
            "sessions": [*spans],
            "from": [min(times) for times in spans.values()],
            "to": [max(times) for times in spans.values()],
            "back": SESSION_REACH + _MARGIN,
            "on": on,
        }
        found = self._connection.execute(_AROUND, given).fetchall()
        self._load(name for name, _ in found)
        return {name for name, later in found if later and name in self._flows}

    def _write(self, names: set[str], fresh: set[str], left_out: set[str]) -> None:
        derived = linking.derive(self._flows)
        new: list[Row] = []
        gone: list[str] = []
        changed: list[tuple[str, str, bytes]] = []
        for name in sorted(names):
            flow, stored = self._flows[name], self._stored.get(name, _Stored())
            ids = []
            for source, relation, target, evidence, via, unseen in derived.get(name, ()):
                start = flow.clues[target].start
                how = {"correlation_id": name, "evidence": evidence, "via": via}
                if unseen:
                    source, how["unseen"] = unseen_id(target, source), unseen
                time = to_datetime(start) if start else None
                row = link_row(
                    self._tenant, source, relation, target, how, time, f"{evidence} {via}"
                )
                ids.append(row["id"])
                # The links of an erased span went with it, and it may be sent again.
                if row["id"] not in stored.links or source in fresh or target in fresh:
                    new.append(row)
            gone += stored.links.difference(ids)
            clues = [tuple(flow.clues[id_]) for id_ in sorted(flow.clues)]
            if (blob := orjson.dumps([_FORMAT, clues, sorted(ids)])) != stored.blob:
                changed.append((name, _identifiers(flow), blob))
        if changed:
            self._connection.execute(_WRITE, (self._tenant, *map(list, zip(*changed, strict=True))))
        if new and "context" not in self._links.source.types:
            left_out.add(f"{self._links.source.label} has no context, to say how a link is known.")
            return
        if gone:
            self._withdraw(gone)
        self._links.insert(self._connection, new, left_out)

    def _withdraw(self, ids: list[str]) -> None:
        """A link from an expired outcome stays, so that its effect still shows a cause."""
        links, outcomes = self._links.source, self._outcomes.source
        found = [*rows.read(self._connection, links, ids)]
        causes = {str(link["source_id"]) for link in found}
        there = {str(row["outcome_id"]) for row in rows.read(self._connection, outcomes, causes)}
        ids = [
            str(link["id"])
            for link in found
            if str(link["source_id"]) in there or "unseen" in str(link.get("context"))
        ]
        own = sql.SQL("{} = {}").format(links.as_text("tenant_id"), self._tenant)
        rows.delete(self._connection, links, ids, own)

    def _write_sessions(self, names: set[str]) -> None:
        flows = [self._flows[name] for name in sorted(names)]
        if found := [(flow.id, session, flow.began) for flow in flows for session in flow.sessions]:
            columns = map(list, zip(*found, strict=True))
            self._connection.execute(_WRITE_SESSIONS, (self._tenant, *columns))


def _identifiers(flow: Flow) -> str:
    """As an array that Postgres can index."""
    found = set().union(*(clue.identifiers for clue in flow.clues.values()))
    return "{" + ",".join(map(str, sorted(found))) + "}"
