"""The messages that a receiver has yet to accept."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from pipeline.postgres.connection import Connection
from pipeline.settings import Settings
from pipeline.webhooks.messages import Message

_LONGEST_PAUSE = 600  # seconds between two attempts at one message

_ADD = f"""INSERT INTO lineage.outbox (pipeline, webhook, {", ".join(Message._fields)})
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s)"""
# A withdrawal never passes what it withdraws.
_NEXT = """SELECT place, id, tenant_id, event, body FROM lineage.outbox o
    WHERE pipeline = %s AND webhook = %s AND due <= now() AND NOT EXISTS (
        SELECT FROM lineage.outbox e
        WHERE e.finding = o.finding AND e.webhook = o.webhook AND e.place < o.place)
    ORDER BY due, place LIMIT 1"""
_BACKLOG = """SELECT webhook, count(*), min(created_at),
        (array_agg(last_error ORDER BY due DESC) FILTER (WHERE last_error IS NOT NULL))[1]
    FROM lineage.outbox WHERE pipeline = %s GROUP BY webhook"""


class Pending(NamedTuple):
    place: int
    id: str
    tenant_id: str
    event: str
    body: str


class Backlog(BaseModel):
    undelivered: int = 0
    oldest: datetime | None = None
    last_error: str | None = None


def add(connection: Connection, settings: Settings, messages: list[Message]) -> None:
    rows = (
        (settings.name, hook.name, *message)
        for message in messages
        for hook in settings.webhooks
        if hook.wants(message.tenant_id, message.event)
    )
    connection.cursor().executemany(_ADD.encode(), rows)


def next_for(connection: Connection, pipeline: str, webhook: str) -> Pending | None:
    found = connection.execute(_NEXT, (pipeline, webhook)).fetchone()
    return Pending(*found) if found else None


def remove(connection: Connection, message: Pending) -> None:
    connection.execute("DELETE FROM lineage.outbox WHERE place = %s", (message.place,))


def retry_later(connection: Connection, message: Pending, error: str) -> None:
    connection.execute(
        """UPDATE lineage.outbox SET attempts = attempts + 1, last_error = %s,
            due = now() + least(2 ^ least(attempts, 20), %s) * interval '1 s' WHERE place = %s""",
        (error, _LONGEST_PAUSE, message.place),
    )


def counts(connection: Connection, pipeline: str) -> dict[str, int]:
    query = "SELECT webhook, count(*) FROM lineage.outbox WHERE pipeline = %s GROUP BY webhook"
    return dict(connection.execute(query, (pipeline,)).fetchall())


def backlogs(connection: Connection, pipeline: str) -> dict[str, Backlog]:
    return {
        name: Backlog(undelivered=count, oldest=oldest, last_error=error)
        for name, count, oldest, error in connection.execute(_BACKLOG, (pipeline,))
    }


def drop_orphans(connection: Connection, settings: Settings) -> None:
    """Those of a webhook that is set no more. It may be set again within a week."""
    connection.execute(
        """DELETE FROM lineage.outbox WHERE pipeline = %s AND webhook <> ALL (%s::text[])
        AND created_at < now() - interval '7 days'""",
        (settings.name, [hook.name for hook in settings.webhooks]),
    )
