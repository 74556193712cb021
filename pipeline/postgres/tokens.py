"""Bearer tokens, each for one tenant and one role. Only their hashes are stored."""

import hashlib
import secrets
from datetime import datetime
from typing import Any, Literal, LiteralString

from psycopg.rows import dict_row
from pydantic import BaseModel

from pipeline.postgres.connection import Connection
from pipeline.settings.roles import Role

_COLUMNS: LiteralString = """id, tenant_id, role, note, created_at, expires_at,
    CASE WHEN revoked_at IS NOT NULL THEN 'revoked' WHEN expires_at <= now() THEN 'expired'
        ELSE 'active' END AS state"""


class Token(BaseModel):
    id: str
    tenant_id: str
    role: str
    note: str | None
    created_at: datetime
    expires_at: datetime | None
    state: Literal["active", "expired", "revoked"]


def create(
    connection: Connection,
    pipeline: str,
    tenant: str,
    role: Role,
    *,
    note: str | None = None,
    expires_at: datetime | None = None,
) -> tuple[Token, str]:
    """The token, and its secret, which cannot be had again."""
    id_ = secrets.token_hex(6)
    secret = f"lin_{id_}_{secrets.token_urlsafe(32)}"
    (token,) = _tokens(
        connection,
        f"""INSERT INTO lineage.tokens (id, pipeline, sha256, tenant_id, role, note, expires_at)
        VALUES (%s, %s, %s, %s, %s, %s, %s) RETURNING {_COLUMNS}""",
        (id_, pipeline, _hash(secret), tenant, role.value, note, expires_at),
    )
    return token, secret


def listed(connection: Connection, pipeline: str, tenant: str | None = None) -> list[Token]:
    query = f"""SELECT {_COLUMNS} FROM lineage.tokens
        WHERE pipeline = %s AND tenant_id = coalesce(%s, tenant_id) ORDER BY created_at"""
    return _tokens(connection, query, (pipeline, tenant))


def revoke(connection: Connection, pipeline: str, id_or_secret: str) -> Token | None:
    query = f"""UPDATE lineage.tokens SET revoked_at = coalesce(revoked_at, now())
        WHERE pipeline = %s AND (id = %s OR sha256 = %s) RETURNING {_COLUMNS}"""
    return next(
        iter(_tokens(connection, query, (pipeline, id_or_secret, _hash(id_or_secret)))), None
    )


def remove_all(connection: Connection, pipeline: str, tenant: str) -> list[str]:
    query = "DELETE FROM lineage.tokens WHERE pipeline = %s AND tenant_id = %s RETURNING id"
    return [id_ for (id_,) in connection.execute(query, (pipeline, tenant))]


def find_active(connection: Connection, pipeline: str, secret: str) -> Token | None:
    query = f"SELECT {_COLUMNS} FROM lineage.tokens WHERE pipeline = %s AND sha256 = %s"
    found = _tokens(connection, query, (pipeline, _hash(secret)))
    return next((token for token in found if token.state == "active"), None)


def _tokens(connection: Connection, query: LiteralString, given: tuple[Any, ...]) -> list[Token]:
    with connection.cursor(row_factory=dict_row) as cursor:
        return [Token.model_validate(row) for row in cursor.execute(query, given)]


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
