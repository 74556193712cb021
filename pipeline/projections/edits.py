"""Folds many changes into one edit per key."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import orjson

from pipeline.changes.mapping import Row
from pipeline.errors import BadRecord
from pipeline.projections.kinds import Element, Table


@dataclass(frozen=True)
class Rejection:
    """Why a row, or a record that names no row, has no projection."""

    code: str
    reason: str
    table: str | None = None
    key: str | None = None
    tenant: str | None = None
    flow: str | None = None
    outcomes: tuple[str, ...] = ()

    @property
    def row_id(self) -> str:
        """The id of the row's dead letter: the same for every bad version and every replay."""
        return short_id(self.table, self.key, self.tenant)


def short_id(*parts: str | int | None) -> str:
    return hashlib.sha256(orjson.dumps(parts)).hexdigest()[:16]


# Whose word counts. A tenant's leaves another tenant's row under the same key alone. By key, the
# edits are the present truth for their keys, which only a writer that shuts out all others knows.
Authority = Literal["tenant", "key"]


class Edits:
    """What to drop from the graph, and then what to put there."""

    def __init__(self, authority: Authority = "tenant") -> None:
        self.authority = authority
        self.puts: defaultdict[Table, dict[str, Element]] = defaultdict(dict)
        self.drops: defaultdict[Table, set[tuple[str, str | None]]] = defaultdict(set)
        # The puts that come from an insert, or a repeat of one.
        self.inserted: defaultdict[Table, set[str]] = defaultdict(set)
        # Rows whose newest version is bad, by table name, key and tenant.
        self.rejected: dict[tuple[str, str, str | None], Rejection] = {}

    def put(
        self, table: Table, key: str, tenant: str | None, row: Row, inserted: bool = False
    ) -> Rejection | None:
        """Take the newest version of a row. A bad one leaves the row with no projection."""
        try:
            element = table.element(row)
        except BadRecord as bad:
            return self.reject(table, key, tenant, row, bad)
        self.puts[table][key] = element
        if inserted:
            self.inserted[table].add(key)
        else:
            self.inserted[table].discard(key)
        if self.rejected:
            self.rejected.pop((table.name, key, tenant), None)
        return None

    def drop(self, table: Table, key: str, tenant: str | None) -> None:
        """Remove what this tenant has under the key. Another tenant's row there stays."""
        put = self.puts[table].get(key)
        if put and put.properties["tenant_id"] == tenant:
            del self.puts[table][key]
        self.drops[table].add((key, tenant))
        self.rejected.pop((table.name, key, tenant), None)

    def forget(self, table: Table, key: str) -> None:
        """Take back what any tenant has under the key, for a log in which keys are in order."""
        self.puts[table].pop(key, None)
        for row in [row for row in self.rejected if row[:2] == (table.name, key)]:
            del self.rejected[row]

    def reject(
        self, table: Table, key: str, tenant: str | None, row: Row, bad: BadRecord
    ) -> Rejection:
        self.drop(table, key, tenant)
        rejection = Rejection(bad.code, str(bad), table.name, key, tenant, *table.place(row))
        self.rejected[table.name, key, tenant] = rejection
        return rejection

    def absorb(self, other: "Edits") -> bool:
        """Take on another partition's edits, unless both have a key: then order would matter."""
        tables = {*other.puts, *other.drops}
        if any(not set(self.keys(table)).isdisjoint(other.keys(table)) for table in tables):
            return False
        for table in tables:
            self.puts[table] |= other.puts[table]
            self.drops[table] |= other.drops[table]
            self.inserted[table] |= other.inserted[table]
        self.rejected |= other.rejected
        return True

    def touches(self, table: Table) -> bool:
        return bool(self.puts.get(table) or self.drops.get(table))

    def keys(self, table: Table) -> list[str]:
        """Those that are put or dropped."""
        dropped = {key for key, _ in self.drops[table]}
        return [*self.puts[table], *(dropped - self.puts[table].keys())]

    def tenants(self) -> set[str]:
        put = {e.properties["tenant_id"] for puts in self.puts.values() for e in puts.values()}
        return put | {tenant for rows in self.drops.values() for _, tenant in rows if tenant}

    def good_rows(self) -> list[tuple[str, str, str | None]]:
        """Table name, key and tenant of each row that is now projected or gone."""
        put = [
            (table.name, key, element.properties["tenant_id"])
            for table, elements in self.puts.items()
            for key, element in elements.items()
        ]
        dropped = [(table.name, *row) for table, rows in self.drops.items() for row in rows]
        return [row for row in put + dropped if row not in self.rejected]
