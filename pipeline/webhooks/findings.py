"""A finding's life in Postgres: it settles, is raised once, and may be withdrawn."""

import random
from collections import defaultdict
from collections.abc import Collection
from dataclasses import astuple, dataclass, replace
from datetime import datetime, timedelta

from psycopg.rows import class_row

from pipeline.audit.across.listing import Key
from pipeline.postgres.connection import Connection
from pipeline.settings import Settings
from pipeline.settings.rules import GOVERNED
from pipeline.webhooks import messages, outbox
from pipeline.webhooks.examining import Examined, Found, finding_id

_DUE_AT_ONCE = 2_000
_AGAIN = "again"  # an event that is told to nobody: its outcome could not be examined
_AGAIN_AFTER = timedelta(minutes=5)

_ABOUT = """SELECT * FROM lineage.findings WHERE pipeline = %s AND tenant_id = %s
    AND (flow = ANY (%s::text[]) OR outcome_id = ANY (%s::text[]))"""
_WRITE = """INSERT INTO lineage.findings VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
    ON CONFLICT (id) DO UPDATE SET (flow, outcome_id, stands, due, told)
        = (excluded.flow, excluded.outcome_id, excluded.stands, excluded.due, excluded.told)"""


@dataclass(frozen=True)
class Finding:
    """A row of lineage.findings."""

    id: str
    pipeline: str
    tenant_id: str
    event: str
    rule: str | None
    flow: str | None
    outcome_id: str
    stands: bool = True
    due: datetime | None = None
    told: int = 0

    @property
    def is_raised(self) -> bool:
        return self.told % 2 == 1


def due(connection: Connection, pipeline: str) -> tuple[datetime, dict[str, set[str]]]:
    """The time, and by tenant the outcomes whose findings have settled by then."""
    found = connection.execute(
        """SELECT now(), tenant_id, outcome_id FROM (SELECT) one LEFT JOIN (
            SELECT * FROM lineage.findings WHERE pipeline = %s AND due <= now()
            ORDER BY due LIMIT %s
        ) settled ON true""",
        (pipeline, _DUE_AT_ONCE),
    ).fetchall()
    outcomes = defaultdict(set)
    for _, tenant, id_ in found:
        if tenant is not None:
            outcomes[tenant].add(id_)
    return found[0][0], outcomes


def about(
    connection: Connection, pipeline: str, tenant: str, flows: Collection[Key], ids: Collection[str]
) -> list[Finding]:
    named = [flow for flow, _ in flows if flow], [*ids, *(lone for _, lone in flows if lone)]
    with connection.cursor(row_factory=class_row(Finding)) as cursor:
        return cursor.execute(_ABOUT, (pipeline, tenant, *named)).fetchall()


def standing_violations(connection: Connection, pipeline: str) -> dict[str, int]:
    query = """SELECT rule, count(*) FROM lineage.findings
        WHERE pipeline = %s AND stands AND rule IS NOT NULL GROUP BY rule"""
    return dict(connection.execute(query, (pipeline,)).fetchall())


@dataclass(frozen=True)
class Round:
    """One look at a tenant's flows. The graph had all that was committed before `began`."""

    settings: Settings
    tenant: str
    began: datetime
    stored: list[Finding]
    examined: Examined
    gone: set[str]  # the stored findings' outcomes that have no row any more
    again: Collection[str] = ()  # outcomes whose flows could not be examined

    def save(self, connection: Connection, now: datetime) -> None:
        """Within the transaction that also moves our place in the log."""
        found = {one.id: one for one in self.examined.found}
        stored = {one.id: one for one in self.stored}
        written, deleted, told = [], [], []
        for id_ in stored | found:
            old = stored.get(id_)
            new = (
                self._holding(found[id_], old, now)
                if id_ in found
                else self._not_found(stored[id_])
            )
            if new is None:
                deleted.append(id_)
            elif new != old:
                written.append(new)
                if new.told > (old.told if old else 0):
                    told.append(messages.about(new, found[id_].data if id_ in found else None, now))
        connection.execute("DELETE FROM lineage.findings WHERE id = ANY (%s::text[])", (deleted,))
        connection.cursor().executemany(_WRITE, map(astuple, written))
        outbox.add(connection, self.settings, told)
        if self.again:
            put_off(connection, self.settings.name, self.tenant, self.again, now)

    def _holding(self, found: Found, old: Finding | None, now: datetime) -> Finding:
        where = self.settings.name, self.tenant, found.event, found.rule, found.flow
        new = Finding(found.id, *where, found.outcome_id, told=old.told if old else 0)
        if new.is_raised:
            return new
        if old and old.due and old.due <= self.began:
            return replace(new, told=new.told + 1)
        settled = now + self.settings.settling_time * found.patience
        if found.event == "waiting":
            settled = max(settled, min(found.since or now, now) + self.settings.waiting_time)
        return replace(new, due=min(settled, old.due) if old and old.due else settled)

    def _not_found(self, old: Finding) -> Finding | None:
        """Only what is shown not to hold is withdrawn. An erased outcome takes its own along."""
        if old.outcome_id in self.gone:
            return None
        if (old.flow or None, None if old.flow else old.outcome_id) in self.examined.failed:
            return replace(old, due=_later(self.began)) if old.due else old
        if not old.told:
            return None
        if not old.is_raised:
            return replace(old, stands=False, due=None)
        if not self._was_looked_for(old):
            return old
        return replace(old, stands=False, told=old.told + 1)

    def _was_looked_for(self, old: Finding) -> bool:
        if old.outcome_id in self.examined.undecided:
            return False
        if old.rule is None:
            return any(hook.wants(self.tenant, old.event) for hook in self.settings.webhooks)
        if old.rule == GOVERNED:
            return old.outcome_id not in self.examined.folded
        return any(rule.name == old.rule for rule in self.settings.rules)


def put_off(
    connection: Connection, pipeline: str, tenant: str, ids: Collection[str], now: datetime
) -> None:
    """These are examined again later, so that they hold up no others."""
    connection.execute(
        """UPDATE lineage.findings SET due = %s WHERE pipeline = %s AND tenant_id = %s
        AND due <= %s AND outcome_id = ANY (%s::text[])""",
        (_later(now), pipeline, tenant, now, [*ids]),
    )
    reminders = (
        Finding(
            finding_id(pipeline, tenant, _AGAIN, id_), pipeline, tenant, _AGAIN, None, None, id_
        )
        for id_ in ids
    )
    rows = (astuple(replace(one, due=_later(now))) for one in reminders)
    connection.cursor().executemany(_WRITE, rows)


def _later(now: datetime) -> datetime:
    """At random, so that what failed together comes back apart."""
    return now + _AGAIN_AFTER * random.uniform(1, 2)
