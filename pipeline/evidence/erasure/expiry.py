"""Erases a tenant's flows once they are older than its retention period."""

from pipeline.errors import TryLater
from pipeline.evidence import retention
from pipeline.evidence.erasure.forget import forget, preview
from pipeline.evidence.history import waiting
from pipeline.evidence.scopes import Scope
from pipeline.postgres.connection import Connection, scalar
from pipeline.settings import Settings

# Each turn reads the tenant's graph and log, so a long period gets one a day.
_DUE = """SELECT tenant_id FROM lineage.retention WHERE expire_after IS NOT NULL
    AND (expired_at > now() - least(expire_after / 100, '1 day')) IS NOT TRUE
    ORDER BY expired_at NULLS FIRST"""
_DONE = """UPDATE lineage.retention SET expired_at = now()
    WHERE tenant_id = %s AND expire_after = %s"""


def due(postgres: Connection) -> list[str]:
    return [tenant for (tenant,) in postgres.execute(_DUE)] if retention.installed(postgres) else []


def expire(settings: Settings, postgres: Connection, tenant: str) -> None:
    kept = retention.read(postgres, tenant)
    if kept.expire_after is None:
        return
    before = scalar(postgres, "SELECT now()") - kept.expire_after
    scope = Scope(tenant, before=before, is_expiry=True)
    is_held = any(hold.flow is None for hold in kept.holds)
    if not is_held and (preview(settings, scope).rows or retention.has_remains(postgres, scope)):
        # A change that is not sealed yet could be what made a row look old.
        if why := waiting.catch_up(settings):
            raise TryLater(f"History has to catch up first. {why}")
        forget(settings, scope)
    postgres.execute(_DONE, (tenant, kept.expire_after))
