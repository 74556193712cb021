"""A flow as one line of a list."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, LiteralString

from pydantic import BaseModel, Field

from pipeline.audit.across.matching import UNANSWERED
from pipeline.audit.across.scanning import TIME, time_of
from pipeline.audit.contract import Node, Properties
from pipeline.audit.flow import grounds
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.recovery import OPEN, FlowResult, Recovery
from pipeline.audit.flow.store import Store, as_time, shown
from pipeline.audit.flow.verdicts import Verdict
from pipeline.audit.reading import Reading
from pipeline.projections.configuration import properties_of
from pipeline.projections.lineage import OUTCOMES
from pipeline.record.statuses import Result, result_of

Key = tuple[str | None, str | None]  # a flow's id, or else that of an outcome without a flow

_JUDGED_AT_ONCE = 2_000  # outcomes
_SUMMARY = 200
_AGENTS = 10

KEY: LiteralString = """CASE WHEN n.correlation_id > '' THEN [n.correlation_id, null]
    ELSE [null, n.outcome_id] END"""
MEMBERS: LiteralString = """CALL (key) {
        MATCH (n:Outcome) USING INDEX n:Outcome(correlation_id) WHERE n.correlation_id = key[0]
        RETURN n UNION ALL
        MATCH (n:Outcome) USING INDEX n:Outcome(outcome_id) WHERE n.outcome_id = key[1] RETURN n
    } WITH key, n WHERE n.tenant_id = $tenant WITH key, collect(n) AS members"""
_DESCRIBED = f"""UNWIND $keys AS key {MEMBERS}
    UNWIND members AS n WITH key, n ORDER BY n.created_at, n.outcome_id
    WITH key, collect(n) AS members, min(toStringOrNull(n.workflow_id)) AS workflow,
        head(collect(left(toStringOrNull(n.summary), {_SUMMARY}))) AS summary,
        collect(DISTINCT CASE n.source_type WHEN 'agent' THEN toStringOrNull(n.source_id) END)
            AS agents,
        last(collect(CASE n.source_type WHEN 'tool' THEN toStringOrNull(n.source_id) END)) AS tool,
        min({TIME}) AS began, max({TIME}) AS last_began, max({time_of("ended_at")}) AS ended
    RETURN collect([key, workflow, summary, agents[..{_AGENTS}], tool, [began, last_began, ended],
        [n IN members | toStringOrNull(n.status)], any(n IN members WHERE {UNANSWERED}),
        [name IN $properties | [n IN members WHERE n[name] IS NOT NULL | n[name]][0]]])"""


class Flow(BaseModel):
    correlation_id: str | None = Field(description="Null for an outcome that has no flow.")
    outcome_id: str | None = Field(
        None, description="Of such an outcome, or the one whose id was searched for."
    )
    workflow_id: str | None
    summary: str | None = Field(description="Of its earliest outcome that has one.")
    result: FlowResult
    verdict: Verdict | None = Field(
        None, description="If asked for, and the flow is not too large."
    )
    agents: list[str] = Field(description=f"The first {_AGENTS}, in order of time.")
    last_tool: str | None
    outcomes: int
    failures: int
    denials: int
    started_at: datetime | None
    duration_seconds: float | None
    latest_at: datetime | None = Field(
        description="Of its latest outcome that meets the first filter."
    )
    properties: Properties = Field({}, description="Each from its earliest outcome that has it.")


def key_of(node: Node) -> Key:
    return (node.correlation_id, None) if node.correlation_id else (None, node.outcome_id)


def described(reading: Reading, latest: Mapping[Key, int | None]) -> list[Flow | None]:
    """In their order. None stands for one that has been deleted meanwhile."""
    if not latest:
        return []
    names = [*properties_of(reading.settings, OUTCOMES)]
    flows: dict[Key, Flow] = {}
    for (flow, lone), *row, values in reading.ask(_DESCRIBED, keys=[*latest], properties=names):
        flows[flow, lone] = Flow(
            correlation_id=flow,
            outcome_id=lone,
            latest_at=as_time(latest[flow, lone]),
            properties=shown(names, values, _SUMMARY),
            **_counted(reading.settings.results, *row),
        )
    for some in _in_doubt(flows):
        _judge(reading.new_store(), some)
    return [flows.get(key) for key in latest]


def _counted(results: Mapping[str, Result], *row: Any) -> dict[str, Any]:
    workflow, summary, agents, tool, times, statuses, unanswered = row
    known = [time for time in times if time is not None]
    counts: Counter[Result] = Counter()
    for status, count in Counter(statuses).items():
        counts[result_of(status, results)] += count
    plain = not (unanswered or counts.keys() & {"failure", *OPEN})
    return {
        "workflow_id": workflow,
        "summary": summary,
        "result": "finished" if plain else "unfinished",
        "outcomes": len(statuses),
        "failures": counts["failure"],
        "denials": counts["denial"],
        "agents": agents,
        "last_tool": tool,
        "started_at": as_time(times[0]),
        "duration_seconds": (max(known) - min(known)) / 1e6 if known else None,
    }


def _in_doubt(flows: dict[Key, Flow]) -> Iterator[dict[Key, Flow]]:
    """Those whose result takes their links to tell, as many at a time as can be read."""
    some: dict[Key, Flow] = {}
    size = 0
    for key, flow in flows.items():
        if flow.result != "finished":
            if some and size + flow.outcomes > _JUDGED_AT_ONCE:
                yield some
                some, size = {}, 0
            some[key], size = flow, size + flow.outcomes
    if some:
        yield some


def _judge(store: Store, flows: dict[Key, Flow]) -> None:
    members = store.of_flows([flow for flow, _ in flows if flow], grounds.LIMIT)
    members += store.of_ids([lone for _, lone in flows if lone])
    Grounds(store).add_flows(members, are_whole=True)
    by_key: dict[Key, list[Node]] = defaultdict(list)
    for node in members:
        by_key[key_of(node)].append(node)
    recovery = Recovery(store)
    for key, flow in flows.items():
        whole = len(by_key[key]) >= flow.outcomes
        flow.result = recovery.result(by_key[key]) if whole or not flow.failures else "failed"
