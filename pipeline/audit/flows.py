"""A tenant's recent flows, which is how people get to an id."""

import re
from collections.abc import Mapping
from datetime import datetime

from neo4j import Transaction
from pydantic import BaseModel

from pipeline.audit.contract import Honest
from pipeline.audit.subgraph import as_time
from pipeline.changes.times import EARLIEST, to_microseconds
from pipeline.errors import CannotRun
from pipeline.graph.cypher import microseconds
from pipeline.settings import Result, result_of

LISTED = 50
MOST_LISTED = 500
CURSOR = r"^-?[0-9]{1,18}:"

_RECENT = f"""MATCH (n:Outcome) USING INDEX n:Outcome(tenant_id)
    WHERE n.tenant_id = $tenant AND n.correlation_id > ''
        AND ($text IS NULL OR any(value IN [n.correlation_id, n.outcome_id, n.workflow_id,
            n.source_id, n.status, n.summary] WHERE toLower(toStringOrNull(value)) CONTAINS $text))
    WITH n.correlation_id AS flow, max(n.created_at) AS latest
    WITH flow, latest, coalesce({microseconds("latest")}, $never) AS place
    WHERE ($before IS NULL OR place < $before OR place = $before AND flow > $after)
        AND CASE WHEN $failures IS NULL THEN true ELSE EXISTS {{
            MATCH (f:Outcome) USING INDEX f:Outcome(correlation_id)
            WHERE f.correlation_id = flow AND f.tenant_id = $tenant AND f.status IN $failures
        }} END
    WITH flow, latest, place ORDER BY place DESC, flow LIMIT $limit
    CALL (flow) {{
        MATCH (n:Outcome) USING INDEX n:Outcome(correlation_id)
        WHERE n.correlation_id = flow AND n.tenant_id = $tenant
        WITH n ORDER BY n.created_at, n.outcome_id
        RETURN count(n) AS outcomes, min(n.created_at) AS started,
            collect(toStringOrNull(n.status)) AS statuses,
            min(toStringOrNull(n.workflow_id)) AS workflow,
            collect(left(toStringOrNull(n.summary), 200))[0] AS summary
    }}
    RETURN flow, workflow, summary, outcomes, {microseconds("started")}, {microseconds("latest")},
        COLLECT {{ UNWIND statuses AS status WITH status, count(*) AS n RETURN [status, n] }}"""

_STATUSES = """MATCH (n:Outcome) USING INDEX n:Outcome(tenant_id)
    WHERE n.tenant_id = $tenant AND n.status IS :: STRING NOT NULL RETURN DISTINCT n.status"""


class Flow(BaseModel):
    correlation_id: str
    workflow_id: str | None
    summary: str | None  # of its earliest outcome that has one
    outcomes: int
    failures: int
    denials: int
    started_at: datetime | None
    latest_at: datetime | None  # when its latest matching outcome was created


class Flows(Honest):
    flows: list[Flow]
    next_cursor: str | None  # for the earlier ones, if there are any


def cursor_after(flow: Flow) -> str:
    return f"{to_microseconds(flow.latest_at or EARLIEST)}:{flow.correlation_id}"


def _place(cursor: str) -> tuple[int, str]:
    if not re.match(CURSOR, cursor):
        raise CannotRun("That is no cursor. Pass the next_cursor of an earlier list.")
    time, _, flow = cursor.partition(":")
    return int(time), flow


def recent_flows(
    tx: Transaction,
    tenant: str,
    results: Mapping[str, Result],
    search: str | None,
    cursor: str | None,
    limit: int,
    *,
    failed: bool = False,
) -> list[Flow]:
    """Latest first. `search` is looked for in the outcomes' ids, sources, statuses, summaries."""
    text = (search or "").strip().lower() or None
    before, after = _place(cursor) if cursor else (None, None)
    failures = None
    if failed:  # as they are spelled, since Cypher cannot fold case as we do
        seen = tx.run(_STATUSES, tenant=tenant)
        failures = [status for (status,) in seen if result_of(status, results) == "failure"]
    given = {"text": text, "before": before, "after": after, "failures": failures}
    flows = []
    for flow, workflow, summary, outcomes, started, latest, statuses in tx.run(
        _RECENT, given, tenant=tenant, never=EARLIEST, limit=limit
    ):
        meant = [(result_of(status, results), count) for status, count in statuses]
        flows.append(
            Flow(
                correlation_id=flow,
                workflow_id=workflow,
                summary=summary,
                outcomes=outcomes,
                failures=sum(count for result, count in meant if result == "failure"),
                denials=sum(count for result, count in meant if result == "denial"),
                started_at=as_time(started),
                latest_at=as_time(latest),
            )
        )
    return flows
