"""A tenant's recent flows, which is how people get to an id."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any

from neo4j import Transaction
from pydantic import BaseModel

from pipeline.audit.contract import Honest
from pipeline.audit.flow import grounds
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.recovery import FlowResult, Recovery
from pipeline.audit.flow.store import Store, as_time
from pipeline.changes.times import EARLIEST, to_microseconds
from pipeline.errors import CannotRun
from pipeline.graph.cypher import microseconds
from pipeline.record.statuses import Result, result_of
from pipeline.settings import Settings

LISTED = 50
MOST_LISTED = 500
CURSOR = r"^-?[0-9]{1,18}:"
_JUDGED_AT_ONCE = 2_000  # outcomes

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
    result: FlowResult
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
    settings: Settings,
    search: str | None,
    cursor: str | None,
    limit: int,
    only: Collection[FlowResult] = (),
) -> list[Flow]:
    """Latest first. `search` is looked for in the outcomes' ids, sources, statuses, summaries.

    `only` may name `failed` and `recovered`.
    """
    text = (search or "").strip().lower() or None
    results, failures = settings.results, None
    if only:  # as they are spelled, since Cypher cannot fold case as we do
        seen = tx.run(_STATUSES, tenant=tenant)
        failures = [status for (status,) in seen if result_of(status, results) == "failure"]
    flows: list[Flow] = []
    size = limit
    while True:
        before, after = _place(cursor) if cursor else (None, None)
        given = {"text": text, "before": before, "after": after, "failures": failures}
        rows = tx.run(_RECENT, given, tenant=tenant, never=EARLIEST, limit=size).values()
        page = [_flow(results, *row) for row in rows]
        for some in _in_doubt(page):
            _judge(Store(tx, tenant, settings), some)
        flows += [flow for flow in page if flow.result in only or not only]
        if len(flows) >= limit or len(page) < size:
            return flows[:limit]
        cursor, size = cursor_after(page[-1]), size * 4


def _flow(results: Mapping[str, Result], *row: Any) -> Flow:
    flow, workflow, summary, outcomes, started, latest, statuses = row
    counts: Counter[Result] = Counter()
    for status, count in statuses:
        counts[result_of(status, results)] += count
    plain = not counts.keys() & {"failure", "unfinished", "paused"}
    return Flow(
        correlation_id=flow,
        workflow_id=workflow,
        summary=summary,
        result="finished" if plain else "unfinished",
        outcomes=outcomes,
        failures=counts["failure"],
        denials=counts["denial"],
        started_at=as_time(started),
        latest_at=as_time(latest),
    )


def _in_doubt(flows: list[Flow]) -> Iterator[dict[str, Flow]]:
    """Those whose result takes their links to tell, as many at a time as can be read."""
    some: dict[str, Flow] = {}
    size = 0
    for flow in flows:
        if flow.result != "finished":
            if some and size + flow.outcomes > _JUDGED_AT_ONCE:
                yield some
                some, size = {}, 0
            some[flow.correlation_id], size = flow, size + flow.outcomes
    if some:
        yield some


def _judge(store: Store, flows: dict[str, Flow]) -> None:
    members, by_flow = store.of_flows(flows, grounds.LIMIT), defaultdict(list)
    Grounds(store).add_flows(members, are_whole=True)
    for node in members:
        by_flow[node.correlation_id].append(node)
    recovery = Recovery(store)
    for name, flow in flows.items():
        whole = len(by_flow[name]) >= flow.outcomes
        flow.result = recovery.result(by_flow[name]) if whole or not flow.failures else "failed"
