"""Turns the stream's changes into versions. Each change is sealed once, however often it comes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pipeline.changes.envelope import Change
from pipeline.changes.mapping import Row
from pipeline.errors import TryLater
from pipeline.evidence.history import store
from pipeline.evidence.history.judging import is_derived, is_final
from pipeline.evidence.history.leaves import UNSEEN, Head, How, Values, row_key, time_text
from pipeline.evidence.history.store import Log
from pipeline.evidence.history.versions import Present, Sealed, differing
from pipeline.limits import within
from pipeline.postgres.connection import Connection, scalar
from pipeline.postgres.history import Reason
from pipeline.projections.lineage import LINKS
from pipeline.spans.dataflow.keeping import derived_links

_ENDS = "source_id", "relation", "target_id"
_VISIBLE_SECONDS = 10
_COMMITTING = """SELECT true FROM pg_locks WHERE locktype = 'transactionid' AND granted
    AND transactionid::text::bigint = ANY (%s::bigint[]) LIMIT 1"""


class Step(NamedTuple):
    """What a change means to one tenant. A row that moves gives one for each."""

    tenant: str
    key: str
    row_key: bytes
    table: Sealed
    before: Row | None
    after: Row | None
    change: Change

    @property
    def moves(self) -> bool:
        return self.change.operation == "update" and not (self.before and self.after)


def steps_of(change: Change, table: Sealed) -> Iterator[Step]:
    old, new = table.whose(change.before), table.whose(change.after)
    if old and old != new:
        yield Step(*old, row_key(old[0], change.table, old[1]), table, change.before, None, change)
    if new:
        before, key = change.before if old == new else None, row_key(new[0], change.table, new[1])
        yield Step(*new, key, table, before, change.after, change)


def await_visible(postgres: Connection, steps: Iterable[Step]) -> None:
    """Debezium can emit a commit a moment before other sessions see its payload."""
    ids = [*{(step.change.transaction or 0) % 2**32 for step in steps}]
    if not within(_VISIBLE_SECONDS, lambda: not scalar(postgres, _COMMITTING, ids), 0.005):
        raise TryLater("A commit is in the stream, and is not yet visible in Postgres.")


class Withdrawals:
    """Tells the derived links that the intake of spans took back from those that were deleted."""

    def __init__(self, postgres: Connection) -> None:
        self._postgres = postgres
        self._derived: dict[tuple[str, str], frozenset[str] | None] = {}

    def has(self, table: str, link: Values, present: Present | None = None) -> bool:
        flow = table == LINKS.name and is_derived(link) and LINKS.place(link).flow
        if not flow or "\0" in flow:
            return False
        if present and all(present.values.get(end) == link.get(end) for end in _ENDS):
            return True  # and derived again since
        if (trace := (link["tenant_id"], flow)) not in self._derived:
            self._derived[trace] = derived_links(self._postgres, *trace)
        derived = self._derived[trace]
        return derived is not None and link["id"] not in derived


class Sealing:
    """For one transaction, in which the steps' logs are locked."""

    def __init__(
        self, postgres: Connection, logs: Mapping[str, Log], survey: Reason | None
    ) -> None:
        self._postgres, self._logs, self._survey = postgres, logs, survey
        self._withdrawals = Withdrawals(postgres)

    def seal(self, steps: list[Step]) -> None:
        logs = [log.id for log in self._logs.values()]
        heads = store.heads_of(self._postgres, logs, {step.row_key for step in steps})
        present = self._present(steps)
        for step in steps:
            change, head = step.change, heads.get(step.row_key)
            when = change.lsn or 0, time_text(change.committed_at or 0)
            # Each can go back by itself: the LSN after a restore, and the time with the clock.
            if head and when[0] <= head.lsn and (when[1] <= head.entry["at"] or _made(step, head)):
                continue
            if head := self._take(step, head, when, present.get(step.row_key)):
                heads[step.row_key] = head

    def _present(self, steps: list[Step]) -> dict[bytes, Present]:
        """The rows of which the stream does not say enough."""
        wanted: defaultdict[str, set[str]] = defaultdict(set)
        tables = {}
        for _, key, _, table, _, after, change in steps:
            if table.has_payload or not (after and table.is_whole(after, change.cut)):
                wanted[change.table].add(key)
                tables[change.table] = table
        return {
            row_key(one.values["tenant_id"], name, one.values[table.source.table.key[0]]): one
            for name, table in tables.items()
            for one in table.read(self._postgres, wanted[name])
        }

    def _take(
        self, step: Step, head: Head | None, when: tuple[int, str], present: Present | None
    ) -> Head | None:
        log, table, change, key = self._logs[step.tenant], step.table, step.change, step.row_key
        name, known = change.table, head.values if head else None
        unknown = UNSEEN if table.has_payload else None
        if present and known and is_final(name, known):
            unknown = present.digest  # better shown a version early than not at all
        # A move reaches the partition of the new tenant only, so it can pass the old one's rows.
        missed: How = "moved" if step.moves and change.before else self._survey or "unseen"
        if step.before is None:
            if known and (change.operation == "insert" or missed == "moved"):
                head = log.version(key, head, name, known, when, missed, deleted=True)
        else:
            erased = head is not None and head.position is None
            if not (known or step.after) and (erased or not (step.moves or self._survey)):
                return None
            other = known or (present.values if present else None)
            before = table.completed(step.before, change.cut, other)
            if known is None or differing(known, before):
                head = log.version(key, head, name, before, when, missed, digest=unknown)
            if step.after is None:
                how: How = "moved" if step.moves else None
                how = "withdrawn" if self._withdrawals.has(name, before, present) else how
                return log.version(key, head, name, before, when, how, deleted=True)
        assert step.after
        after = table.completed(step.after, change.cut, present.values if present else known)
        is_current = present and not differing(present.values, after)
        digest = present.digest if present and is_current else unknown
        if digest == UNSEEN and head and head.values and not differing(head.values, after):
            return head  # nothing is known of it
        return log.version(key, head, name, after, when, digest=digest)


def _made(step: Step, head: Head) -> bool:
    """Whether it is the update of an erasure, which has sealed the result before its commit."""
    if head.entry.get("how") != "erasure" or not (step.after and head.values):
        return False
    return not differing(
        head.values, step.table.completed(step.after, step.change.cut, head.values)
    )
