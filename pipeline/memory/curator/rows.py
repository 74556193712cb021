"""One transaction on one tenant's memory rows."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, LiteralString
from uuid import UUID

from psycopg import errors, sql
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb

from pipeline.changes import keys
from pipeline.errors import BadInput, NotFound, TryLater
from pipeline.memory.arguments import subject_of
from pipeline.postgres import erasures
from pipeline.postgres.connection import Connection, scalar

Row = dict[str, Any]

RETRY_WINDOW = timedelta(seconds=60)

_IDS = UUID("5d0f3c1e-7a48-4b6e-9c21-83e4f6a0b7d9")
_JSON = {"attributes", "metadata", "metrics", "arguments", "result", "stats"}
_LOCK_SPACE = 0x6D656D


class Rows:
    """Tables go by their names without `memory_`. Every statement names the tenant."""

    def __init__(self, connection: Connection, tenant: str, now: datetime) -> None:
        self._cursor = connection.cursor(row_factory=dict_row)
        self.tenant = tenant
        self.now = now

    def query(self, statement: LiteralString, **parameters: Any) -> list[Row]:
        return self._cursor.execute(statement, parameters | {"tenant": self.tenant}).fetchall()

    def find(self, table: str, **where: Any) -> Row | None:
        """The latest row with these values."""
        head = sql.SQL("SELECT * FROM {} WHERE {} ORDER BY {} DESC LIMIT 1")
        order = sql.Identifier("id" if table == "mentions" else "created_at")
        condition, values = self._where(where)
        return self._cursor.execute(head.format(_table(table), condition, order), values).fetchone()

    def need(self, table: str, field: str, id_: UUID) -> Row:
        if row := self.find(table, id=id_):
            return row
        raise NotFound(f"{field}: the tenant has no {id_} among its {table.replace('_', ' ')}.")

    def known(self, table: str, field: str, id_: UUID | None) -> UUID | None:
        return id_ and self.need(table, field, id_)["id"]

    def insert(self, table: str, **values: Any) -> Row:
        given = {name: value for name, value in values.items() if value is not None}
        if table != "mentions":
            given.setdefault("created_at", self.now)
        if table in ("conversations", "entities", "relations", "same_as"):
            given["updated_at"] = self.now
        given["tenant_id"] = self.tenant
        statement = sql.SQL("INSERT INTO {} ({}) VALUES ({}) RETURNING *").format(
            _table(table),
            sql.SQL(", ").join(map(sql.Identifier, given)),
            sql.SQL(", ").join(sql.Placeholder() * len(given)),
        )
        return self._cursor.execute(statement, _adapted(given)).fetchall()[0]

    def change(self, table: str, row: Row, **values: Any) -> None:
        """None leaves a value as it is. Nothing is written if nothing differs."""
        given = {name: value for name, value in values.items() if value is not None}
        changed = {name: value for name, value in given.items() if _differs(row[name], value)}
        if changed:
            touched = {"updated_at": self.now} if "updated_at" in row else {}
            self.set(table, row, **changed | touched)

    def owner(self, user_identifier: str | None, shared: bool, **parts: Row | None) -> str | None:
        """Whose a new row is: the named user's, or else the one's whose rows it is made from.

        `parts` are those rows, by the field that names each.
        """
        user = self.user(user_identifier)
        for field, row in parts.items():
            if row and (theirs := row["user_id"]):
                if user not in (None, theirs):
                    raise BadInput(f"{field}: is another user's.")
                user = theirs
        return None if shared else user

    def delete(self, table: str, **where: Any) -> int:
        condition, values = self._where(where)
        statement = sql.SQL("DELETE FROM {} WHERE {}").format(_table(table), condition)
        return self._cursor.execute(statement, values).rowcount

    def note_erasure(self) -> None:
        """Before setup has made the table there is no need: its migration counts as an erasure."""
        if erasures.installed(self._cursor.connection):
            erasures.note(self._cursor.connection)

    def user(self, user_identifier: str | None) -> str | None:
        """The subject's id. Its row is made on first sight."""
        if user_identifier is None:
            return None
        subject = subject_of(self.tenant, user_identifier)
        if not self.find("users", user_id=subject):
            self.insert("users", user_id=subject)
        return subject

    def id_for(self, table: str, *parts: object) -> UUID:
        return uuid.uuid5(_IDS, keys.join(self.tenant, table, *map(str, parts)))

    def repeated(
        self, table: str, request: bytes, key: str | None, user: str | None, /, **among: Any
    ) -> tuple[Row | None, UUID]:
        """The row of an earlier try of this call, if any, and the id for a new one.

        Each user has keys of their own. Without one it has to be recent, and the latest of
        those that `among` selects.
        """
        if key is not None:
            plain = self.id_for(table, key)  # that of a row which had no user when it was stored
            id_ = self.id_for(table, key, user) if user else plain
            if row := self.find(table, id=id_):
                if row["request"] != request:
                    raise BadInput("key: was used before, for a call with other content.")
            elif user:
                row = self.find(table, id=plain, request=request)
            return row, id_
        row = self.find(table, **(among or {"request": request}))
        again = row and row["request"] == request and self.now - row["created_at"] < RETRY_WINDOW
        return row if again else None, uuid.uuid4()

    def set(self, table: str, row: Row, **values: Any) -> None:
        key = "user_id" if table == "users" else "id"
        condition, where = self._where({key: row[key]})
        settings = sql.SQL(", ").join(sql.SQL("{} = %s").format(sql.Identifier(n)) for n in values)
        statement = sql.SQL("UPDATE {} SET {} WHERE {}").format(_table(table), settings, condition)
        self._cursor.execute(statement, [*_adapted(values), *where])
        row.update(values)

    def _where(self, where: Row) -> tuple[sql.Composable, list[Any]]:
        where = where | {"tenant_id": self.tenant}
        parts = (
            sql.SQL("{} IS NULL" if value is None else "{} = %s").format(sql.Identifier(name))
            for name, value in where.items()
        )
        return sql.SQL(" AND ").join(parts), [one for one in where.values() if one is not None]


@contextmanager
def transaction(connection: Connection, tenant: str) -> Iterator[Rows]:
    """A tenant's writers take turns, so that looking and then writing is safe."""
    try:
        with connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '4s'")
            connection.execute(
                "SELECT pg_advisory_xact_lock(%s, hashtext(%s))", (_LOCK_SPACE, tenant)
            )
            yield Rows(connection, tenant, scalar(connection, "SELECT clock_timestamp()"))
    except errors.LockNotAvailable:
        raise TryLater("Another transaction holds this tenant's memory rows.") from None
    except errors.CheckViolation as error:
        rule = error.diag.constraint_name or ""
        if "_is_after_" in rule:
            later, earlier = rule.split("_is_after_")
            raise BadInput(f"{later}: must not be before {earlier}.") from None
        raise BadInput(f"With what is stored already, a value is too large ({rule}).") from None


def fingerprint(*content: object) -> bytes:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).digest()


def _table(name: str) -> sql.Identifier:
    return sql.Identifier("lineage", f"memory_{name}")


def _adapted(values: Row) -> list[Any]:
    return [Jsonb(value) if name in _JSON else value for name, value in values.items()]


def _differs(stored: object, given: object) -> bool:
    """To Python, 1 equals true inside JSON."""
    if isinstance(given, dict):
        return fingerprint(stored) != fingerprint(given)
    return stored != given
