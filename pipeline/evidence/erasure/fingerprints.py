"""Erases what the intake of spans keeps beside the rows: fingerprints, and a tenant's key."""

from psycopg import sql

from pipeline.evidence.scopes import Scope
from pipeline.postgres.connection import Connection, scalar
from pipeline.postgres.source import SourceTable

_TABLES = "traces", "fingerprint_keys"


def require_rights(postgres: Connection, scope: Scope) -> None:
    for table in _holding(postgres, scope):
        postgres.execute(sql.SQL("DELETE FROM {} WHERE false").format(table))


def erase(postgres: Connection, scope: Scope, outcomes: SourceTable | None) -> None:
    """Once the outcomes are deleted. A trace that has none left goes, however it lost them."""
    if tables := _holding(postgres, scope):
        where = [sql.SQL("t.tenant_id = {}").format(scope.tenant)]
        if outcomes and not scope.whole:
            where += _emptied(scope, outcomes)
        for table in tables:
            delete = sql.SQL("DELETE FROM {} t WHERE {}")
            postgres.execute(delete.format(table, sql.SQL(" AND ").join(where)))


def _emptied(scope: Scope, outcomes: SourceTable) -> list[sql.Composed]:
    column, flow = outcomes.as_text("correlation_id"), scope.flow
    if outcomes.types["correlation_id"] == "uuid":  # which spells a trace's id with hyphens
        column, flow = (
            sql.SQL("replace({}, '-', '')").format(column),
            flow and flow.replace("-", ""),
        )
    absent = sql.SQL(
        "NOT EXISTS (SELECT FROM (SELECT {} AS flow FROM {} WHERE {}) o WHERE o.flow = t.flow)"
    ).format(column, outcomes.identifier, scope.of_tenant(outcomes))
    return [absent] if flow is None else [absent, sql.SQL("t.flow = {}").format(flow)]


def _holding(postgres: Connection, scope: Scope) -> list[sql.Identifier]:
    """The tables with rows of the tenant, so that a pipeline without spans needs no more rights."""
    if scope.user is not None or not scalar(postgres, "SELECT to_regclass('lineage.traces')"):
        return []
    tables = [sql.Identifier("lineage", name) for name in _TABLES[: 2 if scope.whole else 1]]
    query = sql.SQL("SELECT FROM {} WHERE tenant_id = {} LIMIT 1")
    return [one for one in tables if postgres.execute(query.format(one, scope.tenant)).rowcount]
