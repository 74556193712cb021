"""How long a tenant's rows are kept: when they expire, their least period, and legal holds."""

import secrets
from datetime import datetime, timedelta
from typing import Any

from psycopg.rows import class_row
from pydantic import BaseModel, ConfigDict

from pipeline.errors import CannotRun, NotFound
from pipeline.evidence.history import store
from pipeline.evidence.scopes import Scope
from pipeline.postgres import history
from pipeline.postgres.connection import Connection, scalar
from pipeline.telemetry.access import log_access

_PERIODS = (
    "SELECT expire_after, keep_at_least, expired_at FROM lineage.retention WHERE tenant_id = %s"
)
_SET = """INSERT INTO lineage.retention VALUES (%s, %s, %s) ON CONFLICT (tenant_id) DO UPDATE
    SET (expire_after, keep_at_least, expired_at)
        = (excluded.expire_after, excluded.keep_at_least, NULL)"""
_AMENDED = """FROM lineage.history_amendments
    WHERE log = (SELECT id FROM lineage.history_logs WHERE tenant_sha256 = %s)"""


class Hold(BaseModel):
    id: str
    flow: str | None
    reason: str
    placed_by: str
    placed_at: datetime


class Retention(BaseModel):
    """In JSON, the periods are seconds."""

    model_config = ConfigDict(ser_json_timedelta="float")

    tenant_id: str
    expire_after: timedelta | None = None
    keep_at_least: timedelta | None = None
    expired_at: datetime | None = None
    holds: list[Hold] = []


def installed(postgres: Connection) -> bool:
    return bool(scalar(postgres, "SELECT to_regclass('lineage.retention')"))


def read(postgres: Connection, tenant: str) -> Retention:
    if not installed(postgres):
        return Retention(tenant_id=tenant)
    expire, least, expired = postgres.execute(_PERIODS, (tenant,)).fetchone() or (None,) * 3
    with postgres.cursor(row_factory=class_row(Hold)) as cursor:
        query = "SELECT * FROM lineage.holds WHERE tenant_id = %s ORDER BY placed_at, id"
        holds = cursor.execute(query, (tenant,)).fetchall()
    return Retention(
        tenant_id=tenant, expire_after=expire, keep_at_least=least, expired_at=expired, holds=holds
    )


def require_order(wanted: Retention) -> None:
    expire, least = wanted.expire_after, wanted.keep_at_least
    if expire and least and expire < least:
        raise CannotRun(
            f"Rows would expire after {spelled(expire)}, and have to be kept for {spelled(least)}."
        )


def set_periods(postgres: Connection, wanted: Retention) -> None:
    tenant = wanted.tenant_id
    with postgres.transaction():
        postgres.execute(_SET, (tenant, wanted.expire_after, wanted.keep_at_least))
        periods = {"expire_after": wanted.expire_after, "keep_at_least": wanted.keep_at_least}
        said = {name: period and spelled(period) for name, period in periods.items()}
        _note(postgres, tenant, "retention", None, **said)


def hold(postgres: Connection, tenant: str, flow: str | None, reason: str) -> str:
    id_ = secrets.token_hex(6)
    with postgres.transaction():
        postgres.execute(
            "INSERT INTO lineage.holds VALUES (%s, %s, %s, %s)", (id_, tenant, flow, reason)
        )
        _note(postgres, tenant, "hold", {"flow": flow, "reason": reason}, hold=id_)
    return id_


def release(postgres: Connection, tenant: str, id_: str, reason: str) -> None:
    with postgres.transaction():
        query = "DELETE FROM lineage.holds WHERE tenant_id = %s AND id = %s RETURNING flow"
        if (found := postgres.execute(query, (tenant, id_)).fetchone()) is None:
            raise NotFound(f"{tenant} has no such hold. `lineage retention show` has their ids.")
        _note(postgres, tenant, "release", {"flow": found[0], "reason": reason}, hold=id_)


def remove(postgres: Connection, tenant: str) -> None:
    """With the tenant. One that has none needs no right for it."""
    if installed(postgres) and postgres.execute(_PERIODS, (tenant,)).fetchone():
        postgres.execute("DELETE FROM lineage.retention WHERE tenant_id = %s", (tenant,))


def _note(
    postgres: Connection, tenant: str, kind: str, words: dict[str, Any] | None, **facts: Any
) -> None:
    if history.kept(postgres):
        store.note(postgres, tenant, kind, words, **facts)
    log_access(kind, tenant, flow=words and words["flow"], **facts)


def amended_since(postgres: Connection, tenant: str, time: datetime) -> set[str | None]:
    """The flows with a row that was this young, before it was changed or deleted."""
    if not has_history(postgres):
        return set()
    query = f"SELECT DISTINCT flow {_AMENDED} AND dated >= %s"
    return {flow for (flow,) in postgres.execute(query, (history.tenant_key(tenant), time))}


def has_remains(postgres: Connection, scope: Scope) -> bool:
    """Whether history may hold old rows that Postgres has lost already."""
    query = f"SELECT true {_AMENDED} AND dated < %s LIMIT 1"
    key = history.tenant_key(scope.tenant)
    return has_history(postgres) and bool(scalar(postgres, query, key, scope.before))


def has_history(postgres: Connection) -> bool:
    state = history.state(postgres)
    return bool(state and state.pipeline)


def spelled(period: timedelta) -> str:
    for unit, seconds in ("d", 86_400), ("h", 3_600), ("min", 60):
        if period.total_seconds() % seconds == 0:
            return f"{period.total_seconds() / seconds:.0f}{unit}"
    return f"{period.total_seconds():g}s"
