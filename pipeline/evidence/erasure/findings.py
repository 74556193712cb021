"""Erases what watching has kept of some outcomes, and the messages that were not yet sent."""

from collections.abc import Collection

from psycopg import sql

from pipeline.evidence.erasure import kept
from pipeline.evidence.scopes import Scope
from pipeline.postgres.connection import Connection


def require_rights(postgres: Connection, scope: Scope) -> None:
    kept.require_delete(postgres, _holding(postgres, scope))


def erase(postgres: Connection, scope: Scope, outcomes: Collection[str]) -> None:
    query = sql.SQL(
        "DELETE FROM {} WHERE tenant_id = %s AND (%s OR flow = %s OR outcome_id = ANY (%s::text[]))"
    )
    flow = scope.flow if scope.before is None else None
    for table in _holding(postgres, scope):
        ids = [] if scope.whole else [*outcomes]
        postgres.execute(query.format(table), (scope.tenant, scope.whole, flow, ids))


def _holding(postgres: Connection, scope: Scope) -> list[sql.Identifier]:
    return kept.holding(postgres, scope, ("findings", "outbox"))
