"""Erases what the intake of spans keeps and does not publish: fingerprints, and a user's facts."""

from psycopg import sql

from pipeline.evidence.erasure import kept
from pipeline.evidence.scopes import Scope
from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.postgres.source import SourceTable

_TABLES = "traces", "fingerprint_keys"
_PERSONAL = ["user", "session", "documents", "attributes", "events", "message"]


def require_rights(postgres: Connection, scope: Scope) -> None:
    kept.require_delete(postgres, _holding(postgres, scope))


def erase(postgres: Connection, scope: Scope, outcomes: SourceTable | None) -> None:
    """Once the outcomes are deleted. A trace that has none left goes, however it lost them."""
    if tables := _holding(postgres, scope):
        where = [sql.SQL("t.tenant_id = {}").format(scope.tenant)]
        if outcomes and not scope.whole:
            where += _emptied(scope, outcomes)
        for table in tables:
            delete = sql.SQL("DELETE FROM {} t WHERE {}")
            postgres.execute(delete.format(table, sql.SQL(" AND ").join(where)))


def count_of_user(
    postgres: Connection, scope: Scope, outcomes: SourceTable | None, *more: sql.Composable
) -> int:
    if outcomes and (where := _of_user(postgres, scope, outcomes)):
        return _count(postgres, outcomes, sql.SQL(" AND ").join([where, *more]))
    return 0


def erase_user(postgres: Connection, scope: Scope, outcomes: SourceTable | None) -> list[str]:
    """What the agents did stays on record, but nothing that tells for whom. Returns their ids."""
    where = outcomes and _of_user(postgres, scope, outcomes)
    if outcomes and where and _count(postgres, outcomes, where):  # or it needs no right to update
        query = sql.SQL(
            """WITH blanked AS (UPDATE {table} SET payload = payload::jsonb - {keys}::text[]
                WHERE {where} RETURNING {flow} AS flow, {id} AS id),
            gone AS (DELETE FROM lineage.traces WHERE tenant_id = {tenant}
                AND flow IN (SELECT replace(flow, '-', '') FROM blanked))
            SELECT id FROM blanked"""
        )
        blanked = postgres.execute(
            query.format(
                table=outcomes.identifier,
                keys=_PERSONAL,
                where=where,
                flow=outcomes.as_text("correlation_id"),
                id=outcomes.as_text("outcome_id"),
                tenant=scope.tenant,
            )
        )
        return [id_ for (id_,) in blanked]
    return []


def _count(postgres: Connection, outcomes: SourceTable, where: sql.Composable) -> int:
    query = sql.SQL("SELECT count(*) FROM {} WHERE {}").format(outcomes.identifier, where)
    return int(postgres.execute(query).fetchall()[0][0])


def _of_user(postgres: Connection, scope: Scope, outcomes: SourceTable) -> sql.Composable | None:
    """The spans that name the user, and those in their flows that name nobody."""
    if scope.user is None or "correlation_id" not in outcomes.types:
        return None
    if catalog.column_types(postgres, outcomes.oid).get("payload", [""])[0] not in (
        "json",
        "jsonb",
    ):
        return None
    spans = scope.of_tenant(outcomes, sql.SQL("payload ->> 'span_id' IS NOT NULL"))
    return sql.SQL(
        """{spans} AND coalesce(payload ->> 'user', {user}) = {user}
        AND {flow} IN (SELECT {flow} FROM {table} WHERE {spans} AND payload ->> 'user' = {user})"""
    ).format(
        spans=spans,
        user=scope.user,
        flow=outcomes.as_text("correlation_id"),
        table=outcomes.identifier,
    )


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
    return kept.holding(postgres, scope, _TABLES[: 2 if scope.whole else 1])
