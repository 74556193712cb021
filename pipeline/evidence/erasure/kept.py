"""Our tables that keep something of a tenant's outcomes, and that are not published."""

from collections.abc import Iterable, Sequence

from psycopg import sql

from pipeline.evidence.scopes import Scope
from pipeline.postgres.connection import Connection, scalar


def holding(postgres: Connection, scope: Scope, names: Sequence[str]) -> list[sql.Identifier]:
    """Those with rows of the tenant, so that a table that is not in use needs no more rights.

    They come with one migration, which may not have been applied.
    """
    first = f"lineage.{names[0]}"
    if scope.user is not None or not scalar(postgres, "SELECT to_regclass(%s)", first):
        return []
    tables = [sql.Identifier("lineage", name) for name in names]
    query = sql.SQL("SELECT FROM {} WHERE tenant_id = {} LIMIT 1")
    return [one for one in tables if postgres.execute(query.format(one, scope.tenant)).rowcount]


def require_delete(postgres: Connection, tables: Iterable[sql.Identifier]) -> None:
    for table in tables:
        postgres.execute(sql.SQL("DELETE FROM {} WHERE false").format(table))
