"""A captured table as it is in Postgres, and its mapping in SQL."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from psycopg import sql

from pipeline.changes import keys
from pipeline.changes.mapping import TableMapping
from pipeline.changes.routing import partition_of
from pipeline.postgres.fitting import INTEGER_BITS
from pipeline.projections.kinds import Table

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


@dataclass(frozen=True)
class SourceTable:
    table: Table
    mapping: TableMapping
    schema: str
    oid: int
    types: dict[str, str]  # of the projected columns that it has, under our names
    their_types: dict[str, str]  # of all that we read, under theirs
    unique: bool = True  # False where the primary key also holds the partitioning's columns

    @property
    def identifier(self) -> sql.Identifier:
        return sql.Identifier(self.schema, self.mapping.table)

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.mapping.table}"

    def column(self, ours: str) -> sql.Identifier:
        return sql.Identifier(self.mapping.column(ours))

    def as_text(self, ours: str) -> sql.Composable:
        """The value as the mapping gives it."""
        source = self.mapping.source(ours)
        parts = [sql.SQL("{}::text").format(sql.Identifier(name)) for name in source.columns]
        value: sql.Composable
        if not parts:
            value = sql.SQL("{}::text").format(source.value)
        elif source.path:
            value = sql.SQL("({} #>> {}::text[])").format(self.column(ours), list(source.path))
        elif len(parts) > 1:
            escape = sql.SQL("replace(replace({}, '%', '%25'), ':', '%3A')")
            value = sql.SQL("({})").format(sql.SQL(" || ':' || ").join(map(escape.format, parts)))
        else:
            value = parts[0]
        if not source.aliases:
            return value
        cases = (sql.SQL("WHEN {} THEN {}").format(*pair) for pair in source.aliases.items())
        return sql.SQL("CASE {0} {1} ELSE {0} END").format(value, sql.SQL(" ").join(cases))

    def key_columns(self, key: str) -> dict[str, str] | None:
        """Their columns' values in the row with this key, or None if there can be no such row."""
        found: dict[str, str] = {}
        values = self.table.key_values(key)
        for ours, value in zip(self.table.key, values or (), strict=False):
            source = self.mapping.source(ours)
            names = source.columns
            parts = keys.split(value, len(names)) if len(names) > 1 else [value]
            if parts is None or source.value not in (None, value):
                return None
            for name, part in zip(names, parts, strict=False):
                if found.setdefault(name, part) != part or not holds(self.their_types[name], part):
                    return None
        return found or None

    def key_lists(self, wanted: Iterable[str]) -> list[list[str]]:
        """For each of their key's columns, its values in the rows that can have these keys."""
        columns = self.mapping.columns(self.table.key)
        if self.mapping.plain and self.table.key_prefix is None:
            type_ = self.their_types[columns[0]]
            return [[key for key in wanted if holds(type_, key)]]
        possible = list(filter(None, map(self.key_columns, wanted)))
        return [[row[name] for row in possible] for name in columns]

    def partition_of(self, tenant: str, partitions: int) -> int:
        if self.types["tenant_id"] not in INTEGER_BITS:
            return partition_of(tenant, partitions)
        number = int(tenant)
        if self.types["tenant_id"] == "int8":
            number ^= number >> 32  # as Java's Long folds its halves
        return partition_of(number, partitions)


def holds(type_: str, value: str) -> bool:
    """Whether a column could have this value. Asking for one that it can't is an error."""
    if type_ in INTEGER_BITS:
        half = 2 ** (INTEGER_BITS[type_] - 1)
        return bool(_INTEGER.fullmatch(value)) and -half <= int(value) < half
    return bool(_UUID.fullmatch(value)) if type_ == "uuid" else "\0" not in value
