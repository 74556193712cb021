"""Erases what watching has kept of some outcomes, and the messages that were not yet sent."""

from collections.abc import Collection

from psycopg import sql

from pipeline.evidence.scopes import Scope
from pipeline.postgres.connection import Connection, scalar


def require_rights(postgres: Connection, scope: Scope) -> None:
    for table in _holding(postgres, scope):
        postgres.execute(sql.SQL("DELETE FROM {} WHERE false").format(table))


def erase(postgres: Connection, scope: Scope, outcomes: Collection[str]) -> None:
    query = sql.SQL(
        "DELETE FROM {} WHERE tenant_id = %s AND (%s OR flow = %s OR outcome_id = ANY (%s::text[]))"
    )
    flow = scope.flow if scope.before is None else None
    for table in _holding(postgres, scope):
        ids = [] if scope.whole else [*outcomes]
        postgres.execute(query.format(table), (scope.tenant, scope.whole, flow, ids))


def _holding(postgres: Connection, scope: Scope) -> list[sql.Identifier]:
    """The tables with rows of the tenant, so that one who watches nothing needs no right."""
    if scope.user is not None or not scalar(postgres, "SELECT to_regclass('lineage.findings')"):
        return []
    tables = [sql.Identifier("lineage", name) for name in ("findings", "outbox")]
    query = sql.SQL("SELECT FROM {} WHERE tenant_id = {} LIMIT 1")
    return [one for one in tables if postgres.execute(query.format(one, scope.tenant)).rowcount]
