"""Seals what the stream has not shown: at the beginning, after a gap, and after a truncate or DDL.

It notes the rows that differ from the log in one snapshot, and lets the stream pass a later mark.
Those that have got no new version by then are sealed as they were.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

from psycopg import sql

from pipeline.evidence.history import comparing, leaves, store
from pipeline.evidence.history.comparing import Difference, Heads
from pipeline.evidence.history.leaves import Head, How
from pipeline.evidence.history.sealing import Withdrawals
from pipeline.evidence.history.store import Log
from pipeline.evidence.history.versions import Sealed
from pipeline.postgres import marks, rows
from pipeline.postgres.connection import Connection, connect
from pipeline.postgres.history import Reason
from pipeline.reconcile.comparison import chunks
from pipeline.settings import Settings

_VERSIONS = sql.SQL(
    """SELECT position, entry, erasable FROM lineage.history_leaves WHERE row_key IS NOT NULL
    ORDER BY log, position"""
)


@contextmanager
def snapshot(settings: Settings) -> Iterator[Connection]:
    with connect(settings) as postgres:
        postgres.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield postgres


@contextmanager
def logs_of(
    postgres: Connection, tenants: set[str], reason: Reason | None
) -> Iterator[dict[str, Log]]:
    """A log that begins within a gap says so, as the others did when it was noticed."""
    with store.locked(postgres, tenants) as logs:
        for log in logs.values():
            if reason == "gap" and not log.tree.size:
                log.note("gap", why="The stream had a gap when this tenant began.")
        yield logs


class Survey:
    def __init__(self, settings: Settings, postgres: Connection, reason: Reason) -> None:
        self._settings, self._postgres, self._reason = settings, postgres, reason
        self._ends = ExitStack()
        self._heads: Heads | None = None
        # The stream catches up first, which leaves few differences.
        self.stamp = self._awaited = marks.stamp(postgres, settings.name)

    def advance(self, through: int, tables: Mapping[str, Sealed], beat: Callable[[], None]) -> bool:
        """Returns whether it is done. `through` is the stamp that all partitions have passed."""
        if through < self._awaited:
            return False
        if self._heads is None:
            self._compare(tables, beat)
            self._awaited = marks.stamp(self._postgres, self._settings.name)
            return False
        for some in chunks(self._heads.differences()):
            self._seal(some, tables)
            beat()
        return True

    def _compare(self, tables: Mapping[str, Sealed], beat: Callable[[], None]) -> None:
        self._heads = heads = Heads(self._ends.enter_context(comparing.scratch()))
        self._when = store.now(self._postgres)
        with snapshot(self._settings) as postgres:
            with closing(rows.stream(postgres, _VERSIONS)) as stored:
                for some in chunks(stored, 500):
                    for position, text, erasable in some:
                        if entry := store.version_in(text):
                            head = Head(position, 0, entry, erasable)
                            heads.put(leaves.row_key_in(entry), head, text)
                    beat()
            heads.compare(postgres, tables, None, lambda *_: beat())

    def _seal(self, differences: list[Difference], tables: Mapping[str, Sealed]) -> None:
        tenants = {one.values["tenant_id"] for one in differences}
        with logs_of(self._postgres, tenants, self._reason) as logs:
            withdrawals = Withdrawals(self._postgres)
            ids, since = [log.id for log in logs.values()], self._when[1]
            for one in comparing.standing(self._postgres, ids, tables, differences, since):
                how: How = self._reason
                if how != "unseen" and not one.present and withdrawals.has(one.table, one.values):
                    how = "withdrawn"
                logs[one.values["tenant_id"]].version(
                    *(one.row_key, one.head, one.table, one.values, self._when, how),
                    digest=one.present.digest if one.present else None,
                    deleted=one.present is None,
                )

    def close(self) -> None:
        self._ends.close()
