"""Folds one partition's records into everything that their transaction will do."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from confluent_kafka import Message

from pipeline.bookkeeping.checkpoints import Checkpoint
from pipeline.changes.envelope import Change, Decoder, Passed, incomplete
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.marks import MARKS, Repair, read_mark, repairs_of
from pipeline.errors import BadRecord, CannotRun
from pipeline.limits import ID_CHARACTERS
from pipeline.projections import ALL_TABLES, doubts
from pipeline.projections.checks import tenant_of
from pipeline.projections.edits import Edits, Rejection
from pipeline.settings import Settings
from pipeline.worker.fold.keyed import Held, KeyedRows, Lookup
from pipeline.worker.fold.reshaped import Columns
from pipeline.worker.fold.unsent import Unsent

_UNKNOWN = "unknown"
_SOME_SNAPSHOT = 1
_MISREAD = (
    "The connector puts values in the wrong columns, so the table is read from Postgres. "
    "Restarting the connector ends that."
)
_WIDE_KEY = (
    "The records' key has more columns than the id. Without Postgres, a row can be lost if one "
    "of those changes."
)


class Batch:
    """`refused` has the offsets of records that Neo4j turned down, which count as bad."""

    def __init__(
        self,
        records: Sequence[Message],
        start: Checkpoint,
        settings: Settings,
        mapping: ColumnMapping,
        refused: Mapping[int, BadRecord] | None = None,
        *,
        misread: Callable[[Change], bool] = lambda _: False,
        decoder: Decoder | None = None,
        lookup: Lookup = lambda _: {},
    ) -> None:
        self.records, self.start = records, start
        self.edits = Edits(settings.log.ordered_by)
        self.failures: list[tuple[Message, Rejection]] = []
        self.counts: Counter[tuple[str, str, str]] = Counter()  # table, operation, result
        self.source: str | None = None
        self.committed_at: int | None = None  # of its oldest change that is not from a snapshot
        self._newest = 0
        # Each with the stamp of its mark, or None if it has yet to be stamped.
        self.repairs: list[tuple[Repair, int | None]] = []
        self.warnings: set[tuple[str, str]] = set()  # what happened, and to which table
        self.floods: set[str] = set()  # tables whose dead letters in a row passed the limit here
        self._unsure: defaultdict[str, set[str]] = defaultdict(set)  # keys to read from Postgres
        # The keys of rows that came in part, and what the graph held of them.
        self.partial: Mapping[str, list[str]] = {}
        self.held: Held = {}
        self._settings, self._carries_marks = settings, settings.log.carries_marks
        self._claim, self._mark, self._snapshot = start.complete_through, start.mark, start.snapshot
        self._streaks = dict(start.streaks)
        self._columns = Columns(mapping, start.columns)
        self._misread = misread
        self._unsent = Unsent(mapping)

        decoder = decoder or Decoder(mapping, ours=settings.log.ours)
        changes: Iterable[Change | Passed | BadRecord] = (_decoded(decoder, r) for r in records)
        self._keyed = None
        if self.edits.authority == "key":
            changes = list(changes)
            self._keyed = KeyedRows(self.edits, changes, lookup, mapping)
            self.partial, self.held = self._keyed.partial, self._keyed.held
        self._next_offset = start.next_offset
        for record, change in zip(records, changes, strict=True):
            offset = record.offset() or 0
            self._take(record, change, refused.get(offset) if refused else None)
            self._next_offset = offset + 1
        for table, keys in self._unsure.items():
            reason = "their events were not enough, so the rows are read from Postgres"
            origin = f"{start.partition}/{start.next_offset}"
            self.repairs += [(repair, None) for repair in repairs_of(table, keys, reason, origin)]
        self.checkpoint = replace(
            start,
            next_offset=self._next_offset,
            complete_through=self._claim if self._carries_marks else start.complete_through,
            mark=self._mark,
            snapshot=self._snapshot,
            streaks=self._streaks,
            columns=self._columns.known,
        )

    def lateness(self) -> float:
        """Seconds since its newest change was committed. 0 if none says."""
        return max(time.time() - self._newest / 1e6, 0) if self._newest else 0

    def _take(
        self, record: Message, change: Change | Passed | BadRecord, refusal: BadRecord | None
    ) -> None:
        if isinstance(change, Passed):
            self.counts[_UNKNOWN, change.kind, "passed-over"] += 1
            if change.table is not None:
                self.warnings.add(("passing over a table that is not mapped", change.table[:200]))
            return
        table = operation = _UNKNOWN
        try:
            if isinstance(change, BadRecord):
                raise change
            table, operation = change.table, change.operation
            rejection = self._take_change(change, refusal)
        except BadRecord as bad:
            rejection = Rejection(bad.code, str(bad), None if table == _UNKNOWN else table)

        self.counts[table, operation, "dead-lettered" if rejection else "applied"] += 1
        if rejection:
            self._fail(record, table, rejection)
        elif self._streaks and table != MARKS:
            self._streaks.pop(table, None)
            self._streaks.pop(_UNKNOWN, None)

    def _take_change(self, change: Change, refusal: BadRecord | None) -> Rejection | None:
        self._follow_log(change)
        if change.table == MARKS:
            if self._carries_marks:
                self._take_mark(change)
            return None
        if change.operation == "truncate":
            self._take_truncate(change.table)
            return None
        if self._misread(change):  # even its key may be another column's value
            self.warnings.add((_MISREAD, change.table))
            self._request(Repair(reason="the connector misread the table", table=change.table))
            return None
        if change.after and (what := self._columns.changed(change.table, change.after)):
            self.warnings.add((what, change.table))
            if self._settings.has_postgres:
                self._request(Repair(reason=what, table=change.table))
        if change.doubtful and (names := doubts.in_doubt(change)):
            self._doubt(change, names)
        if self._keyed is None:
            return self._take_row(change, refusal)
        key, rejection, unsure = self._keyed.take(change, refusal)
        if unsure and self._settings.has_postgres:
            self._unsure[change.table].add(key)
        elif unsure == "moves":
            self.warnings.add((_WIDE_KEY, change.table))
        return rejection

    def _doubt(self, change: Change, names: list[str]) -> None:
        has_postgres = self._settings.has_postgres
        self.warnings |= {(doubts.explain(name, has_postgres), change.table) for name in names}
        if not has_postgres:
            change.after = doubts.without(change, names)
        elif key := ALL_TABLES[change.table].key_of(change.after or {}):
            self._unsure[change.table].add(key)

    def _take_truncate(self, table: str) -> None:
        if not self._settings.has_postgres:
            raise CannotRun(
                f"The table {table} was truncated. A truncate has no order among the partitions, "
                "so only Postgres can tell which rows are left. Set LINEAGE_POSTGRES_URL until "
                "the worker has repaired the table."
            )
        self._request(Repair(reason="the table was truncated", table=table))

    def _take_row(self, change: Change, refusal: BadRecord | None) -> Rejection | None:
        table, before, after = ALL_TABLES[change.table], change.before, change.after
        key, tenant = table.key_of(after or before or {}), tenant_of(after or before)
        if not key:
            raise BadRecord("missing-value", f"The row has no {' or no '.join(table.key)}.")
        if change.cut and len(key) > ID_CHARACTERS:
            # Such a row is in no graph, but its dead letter needs the whole key.
            whose = tenant if len(tenant or "") <= ID_CHARACTERS else None
            self._request(Repair(reason="a key was cut", table=table.name, tenant=whose))
        if before:
            old_key, old_tenant = table.key_of(before) or key, tenant_of(before)
            # The row's history is in another partition, or in several.
            if old_tenant is None or old_tenant != tenant:
                self._unsure[table.name].add(old_key)
            # What another tenant had is left to that repair: a tenant has one writer.
            gone = after is None or (old_key, old_tenant) != (key, tenant)
            if gone and old_tenant in (None, tenant):
                self.edits.drop(table, old_key, old_tenant)
        if after is None:
            return None
        if refusal:
            return self.edits.reject(table, key, tenant, after, refusal)
        partial = change.cut or self._unsent.lacks(table.name, after)
        if partial or (change.operation != "snapshot" and incomplete(after)):
            self._unsure[table.name].add(key)
            return None
        rejection = self.edits.put(table, key, tenant, after, change.operation == "insert")
        if rejection and rejection.code == "incomplete":
            self._unsure[table.name].add(key)
        return rejection

    def _follow_log(self, change: Change) -> None:
        if change.snapshot:
            # A snapshot says nothing of rows that were deleted since the log last saw them.
            if change.snapshot != self._snapshot and self._next_offset > 0:
                self._request(Repair(reason="the connector took another snapshot"))
            self._snapshot, self._claim, self._mark = change.snapshot, 0, 0
        elif change.committed_at is not None:
            self._newest = change.committed_at
            if change.committed_at < self._claim:
                self._claim = change.committed_at  # a redelivery has taken this row back in time
            if self.committed_at is None or change.committed_at < self.committed_at:
                self.committed_at = change.committed_at

    def _take_mark(self, change: Change) -> None:
        if change.operation != "update":
            return
        mark = read_mark(change)
        if (mark.pipeline, mark.partition) != (self._settings.name, self.start.partition):
            return
        if not self._snapshot:
            self._request(Repair(reason="the log does not begin with a snapshot"))
            self._snapshot = _SOME_SNAPSHOT
        elif 0 < self._mark < mark.stamped_at and mark.previous not in (None, self._mark):
            self._request(Repair(reason="the log has a gap, or Postgres was restored"))
        self._claim = self._mark = mark.stamped_at
        self.source = mark.source
        if mark.repair:
            self.repairs.append((mark.repair, mark.stamped_at))

    def _request(self, repair: Repair) -> None:
        repair = repair.model_copy(update={"origin": str(self.start.complete_through)})
        if (repair, None) not in self.repairs:
            self.repairs.append((repair, None))

    def _fail(self, record: Message, table: str, rejection: Rejection) -> None:
        self.failures.append((record, rejection))
        self._streaks[table] = self._streaks.get(table, 0) + 1
        if self._streaks[table] == self._settings.dead_letter_limit + 1:
            self.floods.add(table)


class Fold(Protocol):
    """`Batch`, with all that stays the same filled in."""

    def __call__(
        self,
        records: Sequence[Message],
        start: Checkpoint,
        *,
        refused: Mapping[int, BadRecord] | None = None,
    ) -> Batch: ...


def _decoded(decoder: Decoder, record: Message) -> Change | Passed | BadRecord:
    try:
        return decoder.read(record)
    except BadRecord as bad:
        return bad
