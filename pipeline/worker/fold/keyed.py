"""Folds the rows of a log in which only a key's changes are in order and may be partial."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from pipeline.changes.envelope import Change
from pipeline.changes.mapping import EXTRAS, ColumnMapping, Extras, Row, extras_of
from pipeline.changes.values import is_unavailable
from pipeline.errors import BadRecord
from pipeline.projections import TABLES
from pipeline.projections.checks import tenant_of
from pipeline.projections.edits import Edits, Rejection
from pipeline.projections.kinds import Element, Table

Held = dict[tuple[str, str], Element]  # by table name and key
Lookup = Callable[[Mapping[str, list[str]]], Held]

_UNKNOWN = BadRecord(
    "incomplete", "The event leaves out a large unchanged value, and the graph does not have it."
)


class KeyedRows:
    """`lookup` gives what the graph holds. It is asked once, and only for partial rows."""

    def __init__(
        self, edits: Edits, changes: Iterable[object], lookup: Lookup, mapping: ColumnMapping
    ) -> None:
        self._edits, self._mapping = edits, mapping
        self._rows: dict[tuple[str, str], Row | None] = {}
        self.partial: defaultdict[str, list[str]] = defaultdict(list)
        for change in changes:
            if isinstance(change, Change) and change.after and change.table in TABLES:
                table = TABLES[change.table]
                if _is_partial(table, change) and (key := _key(table, change)):
                    self.partial[table.name].append(key)
        self.held = lookup(self.partial) if self.partial else {}

    def take(
        self, change: Change, refusal: BadRecord | None
    ) -> tuple[str, Rejection | None, Literal["moves", "unknown", None]]:
        """Returns the row's key, why it has no projection, and why only Postgres can be sure."""
        key, rejection = self._take(change, refusal)
        # A row that moves within a partitioned table is deleted and created under two Kafka keys.
        own_key = TABLES[change.table].key
        if change.key_columns > len(self._mapping.by_name[change.table].columns(own_key)):
            return key, rejection, "moves"
        # If the topic is partitioned by tenant after all, the row's history is elsewhere.
        elsewhere = change.after and tenant_of(change.before) not in (None, tenant_of(change.after))
        incomplete = rejection and rejection.code == "incomplete"
        return key, rejection, "unknown" if elsewhere or incomplete else None

    def _take(self, change: Change, refusal: BadRecord | None) -> tuple[str, Rejection | None]:
        table, row = TABLES[change.table], change.after
        key = _key(table, change)
        if not key:
            raise BadRecord("missing-value", f"The row has no {' or no '.join(table.key)}.")
        self._edits.forget(table, key)
        if row is None:
            self._rows[table.name, key] = None
            self._edits.drop(table, key, None)  # all but the key is made up in such a delete
            return key, None
        if self.partial and _is_partial(table, change):
            row = self._filled(table, key, row)
            if _lacks_values(table, row):
                refusal = _UNKNOWN
        self._rows[table.name, key] = row
        if refusal:
            return key, self._edits.reject(table, key, tenant_of(row), row, refusal)
        return key, self._edits.put(table, key, tenant_of(row), row)

    def _filled(self, table: Table, key: str, row: Row) -> Row:
        """With the last known value wherever the event says "as before"."""
        if (table.name, key) in self._rows:
            earlier = self._rows[table.name, key]
            earlier_extras = extras_of(earlier or {})
        else:
            element = self.held.get((table.name, key))
            earlier = table.row_of(element) if element else None
            earlier_extras = element.properties if element else {}
        if earlier is None:
            return row
        kept = {name: earlier.get(name) for name in table.columns if is_unavailable(row.get(name))}
        extras = Extras(
            (name, earlier_extras.get(name) if is_unavailable(value) else value)
            for name, value in extras_of(row).items()
        )
        return row | kept | {EXTRAS: extras}


def _key(table: Table, change: Change) -> str | None:
    return table.key_of(change.after or change.before or {})


def _is_partial(table: Table, change: Change) -> bool:
    return change.operation != "snapshot" and _lacks_values(table, change.after or {})


def _lacks_values(table: Table, row: Row) -> bool:
    return any(map(is_unavailable, (*map(row.get, table.columns), *extras_of(row).values())))
