"""Counts the escalations between agents from the rows, to verify the graph's counts."""

from collections.abc import Iterator, Mapping

import psycopg
from psycopg import sql

from pipeline.changes.sent import OURS
from pipeline.changes.values import convert
from pipeline.limits import NAME_CHARACTERS
from pipeline.postgres.connection import Connection
from pipeline.postgres.source import SourceTable
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.projections.registry import Observed, Pair

_QUERY = sql.SQL("""
WITH agents AS NOT MATERIALIZED (
    SELECT {outcome_id} AS id, {outcome_tenant} AS tenant, {agent} AS agent,
        xmin::text::bigint AS version
    FROM {outcomes}
    WHERE {outcome_type} = 'agent' AND {outcome_id} <> ALL ($2::text[])
        -- The planner would expect a bare BETWEEN to leave one row in 200, and loop over them.
        AND CASE WHEN length({agent}) BETWEEN 1 AND {longest} THEN true END
), links AS (
    SELECT {link_tenant} AS tenant, {source} AS source, {target} AS target,
        {time} AS time, xmin::text::bigint AS version
    FROM {links}
    WHERE {relation} = 'escalated-to' AND {link_id} <> ALL ($3::text[])
        AND ($1::text[] IS NULL OR {link_tenant} = ANY ($1::text[]))
)
SELECT l.tenant, a.agent, b.agent, count(*), {times},
    sum(l.version + a.version + b.version)::text
FROM links l
JOIN agents a ON a.id = l.source
JOIN agents b ON b.id = l.target
-- Likewise, it would expect few links to have the tenant of their ends.
WHERE CASE WHEN a.tenant = l.tenant AND b.tenant = l.tenant THEN true END
GROUP BY 1, 2, 3""")


def observed(
    connection: Connection,
    tables: Mapping[str, SourceTable],
    tenants: list[str] | None,
    bad: Mapping[str, list[str]],
) -> Iterator[tuple[Pair, Observed, str]]:
    """Each pair, with a text that changes when its rows do. `bad` has the keys to leave out."""
    outcomes, links = tables.get(OUTCOMES.name), tables.get(LINKS.name)
    if not (outcomes and links and {"source_type", "source_id"} <= outcomes.types.keys()):
        return
    created = links.mapping.source("created_at")
    time: sql.Composable = sql.SQL("NULL::date")
    if "created_at" in links.types:
        time = links.as_text("created_at") if created.path else links.column("created_at")
    query = _QUERY.format(
        outcomes=outcomes.identifier,
        outcome_id=outcomes.as_text("outcome_id"),
        outcome_tenant=outcomes.as_text("tenant_id"),
        outcome_type=outcomes.as_text("source_type"),
        agent=outcomes.as_text("source_id"),
        longest=NAME_CHARACTERS,
        links=links.identifier,
        link_id=links.as_text("id"),
        link_tenant=links.as_text("tenant_id"),
        source=links.as_text("source_id"),
        target=links.as_text("target_id"),
        relation=links.as_text("relation"),
        time=time,
        # Times from inside JSON are text in any spelling, which only we can put in order.
        times=sql.SQL("array_agg(l.time)" if created.path else "ARRAY[max(l.time)::text]"),
    )
    given = [tenants, bad[OUTCOMES.name], bad[LINKS.name]]
    with psycopg.RawCursor(connection) as cursor:
        for *pair, count, times, version in cursor.execute(query, given, prepare=False).fetchall():
            read = (convert("instant", text, created.sent, OURS) for text in times)
            # Some may be NULL, or of a row that has only just turned bad.
            last = max((value for value in read if type(value) is int), default=None)
            yield Pair(*pair), Observed(count, last), version
