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
    for table in _holding(postgres, scope):
        where = [sql.SQL("t.tenant_id = {}").format(scope.tenant)]
        if scope.flow is not None:
            where.append(sql.SQL("t.flow = {}").format(scope.flow))
        if outcomes and not scope.whole:
            flows = sql.SQL("SELECT {} AS flow FROM {} WHERE {}").format(
                _flow(outcomes), outcomes.identifier, scope.of_tenant(outcomes)
            )
            if scope.flow is not None and outcomes.types["correlation_id"] == "uuid":
                where[-1] = sql.SQL("t.flow = {}").format(scope.flow.replace("-", ""))
            where.append(
                sql.SQL("NOT EXISTS (SELECT FROM ({}) o WHERE o.flow = t.flow)").format(flows)
            )
        postgres.execute(
            sql.SQL("DELETE FROM {} t WHERE {}").format(table, sql.SQL(" AND ").join(where))
        )


def _flow(outcomes: SourceTable) -> sql.Composable:
    """A trace's id, which a uuid column spells with hyphens."""
    flow = outcomes.as_text("correlation_id")
    is_uuid = outcomes.types["correlation_id"] == "uuid"
    return sql.SQL("replace({}, '-', '')").format(flow) if is_uuid else flow


def _holding(postgres: Connection, scope: Scope) -> list[sql.Identifier]:
    """The tables with rows of the tenant, so that a pipeline without spans needs no more rights."""
    if scope.user is not None or not scalar(postgres, "SELECT to_regclass('lineage.traces')"):
        return []
    tables = [sql.Identifier("lineage", name) for name in _TABLES[: 2 if scope.whole else 1]]
    query = sql.SQL("SELECT FROM {} WHERE tenant_id = {} LIMIT 1")
    return [one for one in tables if postgres.execute(query.format(one, scope.tenant)).rowcount]
