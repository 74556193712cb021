"""`lineage check`: the compliance checklist, against the live registry, graph and settings."""

import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any, LiteralString

from neo4j import Transaction
from pydantic import BaseModel, ValidationError, computed_field

from pipeline.admin import dead_letters
from pipeline.admin.checklist import EVIDENCE, Agent, Point, point, registry_points
from pipeline.bookkeeping import workers
from pipeline.bookkeeping.freshness import reading_fresh
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.changes import keys
from pipeline.errors import CannotRun
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.graph.cypher import any_type, owned
from pipeline.memory import bridges
from pipeline.postgres.connection import connect
from pipeline.projections.lineage import LINK, LINKS
from pipeline.projections.memory.building import MEMORY
from pipeline.projections.memory.journal import JOURNAL
from pipeline.projections.registry import AGENTS, ENTRY
from pipeline.reconcile.report import Report
from pipeline.reconcile.sides import Progress, no_progress
from pipeline.reconcile.verify import verify
from pipeline.settings import Settings

_SCAN_SECONDS = 3600
_REQUIRED = [
    "Outcome.outcome_id",
    "Outcome.correlation_id",
    "Outcome.causation_id",
    "Agent.agent_id",
]
_BETWEEN: LiteralString = """MATCH (a:Outcome)-[r]->(b:Outcome)
    WHERE ($tenant IS NULL OR $tenant IN [r.tenant_id, a.tenant_id, b.tenant_id])"""
_OWN: LiteralString = f"{_BETWEEN} AND coalesce(r.tenant_id = $tenant, true)"
_HAS_ROWS: LiteralString = f"""RETURN EXISTS {{ (:Outcome {{tenant_id: $tenant}}) }}
    OR EXISTS {{ (:{ENTRY.label} {{tenant_id: $tenant}}) }}
    OR EXISTS {{ (:{MEMORY.label} {{tenant_id: $tenant}}) }}
    OR EXISTS {{ (n:{JOURNAL.label} {{tenant_id: $tenant}}) WHERE {owned(JOURNAL, "n")} }}
    AS found"""
# One tenant's report may be handed to it, so it names only what its own rows name.
_ENDS: LiteralString = """type(r), [n IN [a, b] |
    CASE WHEN $tenant IS NULL OR $tenant IN [r.tenant_id, n.tenant_id] THEN n.outcome_id
    ELSE 'an outcome that is not shown' END]"""
_KEY_HAS_TENANT: LiteralString = "($tenant IS NULL OR split(toStringOrNull(key), ':')[1] = $tenant)"


class Compliance(BaseModel):
    tenant: str | None
    complete_through: datetime | None
    caught_up: bool  # whether the graph had all that was committed when the check began
    points: list[Point]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return self.caught_up and all(point.status != "fail" for point in self.points)


def check(
    settings: Settings,
    *,
    tenant: str | None = None,
    compare: bool = True,
    timeout: float = 60,
    progress: Progress = no_progress,
) -> Compliance:
    """`compare` runs a whole verify, which is the only proof that Postgres came first."""
    listening = _bridges(settings, tenant)
    with Graph(settings) as graph:
        progress("waiting for the graph", 0)
        caught_up = not workers.absent(settings) and bool(
            wait_until_projected(settings, graph, timeout=timeout)
        )
        if not (tenant is None or listening or graph.read(_HAS_ROWS, tenant=tenant)[0]["found"]):
            raise CannotRun(f"The graph has no outcome or agent of the tenant {tenant}. Check it.")
        report = verify(settings, tenant=tenant, progress=progress) if compare else None
        if report and not (report.unsettled or report.counts.keys() - {"schema"}):
            caught_up = True  # a graph that equals the rows needs no worker
        points = [_postgres_first(report)]
        letters = list(dead_letters.select(settings, graph, dead_letters.Selection(tenant=tenant)))
        missing = {one.place for one in schema.missing(graph)}
        with reading_fresh(graph, _SCAN_SECONDS) as (freshness, tx):
            through = freshness.complete_through
            agents, unread = _agents(tx, tenant)
            unread += [letter.key or "?" for letter in letters if letter.table == AGENTS.name]
            gaps = f"The agent {unread[0]} cannot be read from the graph." if unread else None
            has_api_key = bool(os.environ.get("MEMORY_API_KEY"))
            points += registry_points(agents, gaps, has_api_key, listening)
            unknown = [
                f"The row {letter.key} of {LINKS.name}: {letter.reason}"
                for letter in letters
                if letter.code == "unknown-relation"
            ]
            points += [
                point(7, "Only the four relations join outcomes", [*_fifth(tx, tenant), *unknown]),
                point(
                    8,
                    "outcome_id is unique; correlation_id, causation_id and agent_id are indexed",
                    (f"{on} has none online." for on in _REQUIRED if on in missing),
                ),
                point(9, "Every node and edge carries its tenant_id", _untenanted(tx, tenant)),
                point(11, "No link reaches another tenant's outcome", _crossing(tx, tenant)),
            ]
    points.sort(key=lambda point: point.number)
    if not caught_up:
        unchecked = {"status": "unchecked", "not_seen": "Rows that are not in the graph yet."}
        points = [p.model_copy(update=unchecked) if p.status == "pass" else p for p in points]
    return Compliance(tenant=tenant, complete_through=through, caught_up=caught_up, points=points)


def _bridges(settings: Settings, tenant: str | None) -> list[tuple[str, str]]:
    if not settings.has_postgres:
        return []
    with connect(settings) as postgres:
        return bridges.listening(postgres, tenant)


def _postgres_first(report: Report | None) -> Point:
    title = "All that the graph holds was written to Postgres first"
    if report is None:
        return point(5, title, [], unchecked="The graph was not compared with Postgres.")
    unbacked = ("extra", "different", "duplicate")
    evidence = [
        f"The {found.element} {found.key} is {found.kind}."
        for found in report.findings
        if found.kind in unbacked
    ]
    if (total := sum(report.counts.get(kind, 0) for kind in unbacked)) > len(evidence):
        evidence.insert(0, f"`lineage verify` finds {total:,} that no row supports.")
    lag = " No worker is catching up, so a finding may be lag." * (not report.caught_up)
    busy = f"{report.unsettled:,} row(s) changed at every look." if report.unsettled else None
    not_seen = f"Nodes that are not this pipeline's.{lag}"
    return point(5, title, evidence, unchecked=busy, not_seen=not_seen)


def _agents(tx: Transaction, tenant: str | None) -> tuple[list[Agent], list[str]]:
    agents, damaged = [], []
    for (properties,) in tx.run(
        f"""MATCH (n:{ENTRY.label}:Agent) WHERE {owned(ENTRY, "n")} AND n.placeholder IS NULL
            AND ($tenant IS NULL OR n.tenant_id = $tenant)
        RETURN properties(n) ORDER BY n.{ENTRY.key}""",
        tenant=tenant,
    ):
        try:
            agents.append(Agent.model_validate(properties))
        except ValidationError:
            damaged.append(str(properties.get(ENTRY.key)))
    return agents, damaged


def _some(tx: Transaction, query: LiteralString, tenant: str | None) -> Iterator[list[Any]]:
    found = tx.run(f"{query} LIMIT $limit", tenant=tenant, limit=EVIDENCE + 1)
    return (record.values() for record in found)


def _fifth(tx: Transaction, tenant: str | None) -> Iterator[str]:
    for type_, (a, b) in _some(tx, f"{_OWN} AND NOT r:{any_type(LINK)} RETURN {_ENDS}", tenant):
        yield f"An edge of the type {type_} runs from {a} to {b}."


def _untenanted(tx: Transaction, tenant: str | None) -> Iterator[str]:
    # A placeholder outcome is nobody's by design: a tenant on it could change another's answers.
    outcomes = """MATCH (n:Outcome) WHERE n.tenant_id IS NULL AND n.placeholder IS NULL
        RETURN n.outcome_id"""
    for (key,) in _some(tx, outcomes, tenant):
        if tenant is not None:
            yield "An outcome has no tenant_id. A check of all tenants names it."
            break
        yield f"The node {key} has no tenant_id."
    in_keys = tenant and keys.join(tenant)
    entries = f"""MATCH (n:{ENTRY.label}) WHERE n.tenant_id IS NULL AND {owned(ENTRY, "n")}
        WITH n.{ENTRY.key} AS key WHERE {_KEY_HAS_TENANT} RETURN key"""
    for (key,) in _some(tx, entries, in_keys):
        yield f"The node {key} has no tenant_id."
    for type_, (a, b) in _some(tx, f"{_OWN} AND r.tenant_id IS NULL RETURN {_ENDS}", tenant):
        yield f"The {type_} edge from {a} to {b} has no tenant_id."
    for kind in MEMORY, JOURNAL:
        damaged = f"""MATCH (n:{kind.label}) WHERE {owned(kind, "n")}
            WITH n, n.{kind.key} AS key WHERE {_KEY_HAS_TENANT} AND (n.tenant_id IS NULL
                OR EXISTS {{ (n)-[r]->(m) WHERE {owned(kind, "m")} AND r.tenant_id IS NULL }})
            RETURN key"""
        for (key,) in _some(tx, damaged, in_keys):
            yield f"The node {key}, or an edge from it, has no tenant_id."


def _crossing(tx: Transaction, tenant: str | None) -> Iterator[str]:
    query = f"""{_BETWEEN} AND (a.tenant_id <> r.tenant_id OR b.tenant_id <> r.tenant_id)
        WITH r, CASE WHEN a.tenant_id <> r.tenant_id THEN a ELSE b END AS n
        RETURN r.link_id, r.tenant_id, n.outcome_id, n.tenant_id"""
    for link, ours, outcome, theirs in _some(tx, query, tenant):
        if tenant is None:
            yield f"The link {link} of {ours} reaches the outcome {outcome} of {theirs}."
        elif ours == tenant:
            yield f"The link {link} reaches {outcome}, which is another tenant's outcome."
        else:
            yield "A link of another tenant reaches an outcome of this one."
