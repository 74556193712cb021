"""The bridge's listeners report here, so that `lineage check` sees them from any machine."""

from uuid import UUID

from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.projections.memory import FAMILY

REPORT_SECONDS = 10
_GONE_SECONDS = 60


def report(connection: Connection, id_: UUID, tenant: str, address: str) -> None:
    connection.execute(
        """WITH gone AS (DELETE FROM lineage.memory_bridges
            WHERE seen_at < now() - interval '1 day' AND id <> %s)
        INSERT INTO lineage.memory_bridges (id, tenant_id, address) VALUES (%s, %s, %s)
        ON CONFLICT (id) DO UPDATE SET seen_at = now()""",
        (id_, id_, tenant, address),
    )


def withdraw(connection: Connection, id_: UUID) -> None:
    connection.execute("DELETE FROM lineage.memory_bridges WHERE id = %s", (id_,))


def listening(connection: Connection, tenant: str | None) -> list[tuple[str, str]]:
    """The tenant and the address of each."""
    if not catalog.has(connection, FAMILY):
        return []
    return connection.execute(
        """SELECT tenant_id, address FROM lineage.memory_bridges
        WHERE seen_at > now() - make_interval(secs => %s) AND coalesce(tenant_id = %s, true)
        ORDER BY 1, 2""",
        (_GONE_SECONDS, tenant),
    ).fetchall()
