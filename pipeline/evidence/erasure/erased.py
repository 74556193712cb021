"""What one erasure covers, as far as Postgres, the graph and the log have shown it."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import orjson
from pydantic_core import from_json

from pipeline.changes.envelope import Change
from pipeline.changes.mapping import Row
from pipeline.changes.marks import MARKS
from pipeline.changes.times import to_microseconds
from pipeline.evidence.scopes import Scope
from pipeline.postgres import rows
from pipeline.projections import ALL_TABLES, registry
from pipeline.projections.checks import identifier, tenant_of
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.projections.memory import MEMORY_TABLES
from pipeline.projections.memory.conversations import USERS
from pipeline.reconcile.comparison import chunks
from pipeline.reconcile.sides import Sides

_TELLING = 8  # characters, from which a name is not in a record by chance


class Erased:
    """The keys are needed because a row's earlier versions may have another flow or tenant."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.keys: defaultdict[str, set[str]] = defaultdict(set)  # by table name

    def covers(self, name: str, row: Row) -> bool:
        """Whether this version of a row is in the scope, going by what it says."""
        scope = self.scope
        if tenant_of(row) != scope.tenant:
            return False
        if scope.whole:
            return True
        if scope.user is not None:
            return name in MEMORY_TABLES and row.get("user_id") == scope.user
        if name == LINKS.name:
            if identifier(row, "source_type") in registry.LABELS:
                return False
            if self.names_an_outcome(LINKS.place(row).outcomes):
                return True
        elif name != OUTCOMES.name:
            return False
        return scope.flow in (None, ALL_TABLES[name].place(row).flow) and self._old_enough(row)

    def _old_enough(self, row: Row) -> bool:
        if self.scope.before is None:
            return True
        with suppress(ValueError):
            return to_microseconds(row.get("created_at")) < to_microseconds(self.scope.before)
        return False

    def names_an_outcome(self, ids: Iterable[str]) -> bool:
        return not self.keys[OUTCOMES.name].isdisjoint(ids)

    def learn(self, changes: Iterable[Change]) -> None:
        """From the log, which also has the rows that went earlier or by a cascade."""
        deleted: defaultdict[int | None, list[tuple[str, str]]] = defaultdict(list)
        user_deleted = set()
        for change in changes:
            table = ALL_TABLES.get(change.table)
            for row in change.before, change.after:
                if not (table and row and (key := table.key_of(row))):
                    continue
                covered = self.covers(table.name, row)
                if covered:
                    self.keys[table.name].add(key)
                # Most of a user's rows do not say whose they are, but go in the same commit.
                of_memory = self.scope.user is not None and table.name in MEMORY_TABLES
                if of_memory and change.after is None and tenant_of(row) == self.scope.tenant:
                    deleted[change.committed_at].append((table.name, key))
                    if covered and table is USERS:
                        user_deleted.add(change.committed_at)
        for moment in user_deleted:
            for name, key in deleted[moment]:
                self.keys[name].add(key)

    def spare_what_exists(self, sides: Sides) -> None:
        """Such a row has left the scope, or was recorded anew."""
        for name, keys in self.keys.items():
            keys.difference_update(existing(sides, name, keys))

    def is_in(self, change: Change) -> bool:
        versions = [row for row in (change.before, change.after) if row]
        if change.table == MARKS:
            return any(self._is_in_repair(row.get("repair")) for row in versions)
        table, keys = ALL_TABLES[change.table], self.keys[change.table]
        return any(table.key_of(row) in keys or self.covers(table.name, row) for row in versions)

    def _is_in_repair(self, request: object) -> bool:
        if not isinstance(request, str):
            return False
        try:
            # The connector may have cut it short.
            repair = from_json(request, allow_partial=True)
        except ValueError:
            return False
        if not isinstance(repair, dict):
            return False
        if self.scope.whole and repair.get("tenant") == self.scope.tenant:
            return True
        return not self.keys[repair.get("table") or ""].isdisjoint(repair.get("keys") or ())

    def may_be_in(self, unreadable: bytes) -> bool:
        def has(name: str) -> bool:
            long = len(name) >= _TELLING
            return orjson.dumps(name) in unreadable or (long and name.encode() in unreadable)

        scope = self.scope
        names = filter(None, (scope.flow, scope.user, *self.keys[OUTCOMES.name]))
        return has(scope.tenant) and (scope.whole or any(map(has, names)))


def existing(sides: Sides, name: str, keys: Iterable[str]) -> set[str]:
    """Those under which Postgres has a row, of any tenant."""
    source = sides.tables.get(name)
    if source is None:
        return set()
    found = (row for some in chunks(keys) for row in rows.read(sides.postgres, source, some))
    return {source.table.key_of(row) or "" for row in found}
