"""Which table and column hold each value that we project."""

import glob
import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal

from pipeline.changes import keys, paths
from pipeline.changes.sent import BINARY, OURS, STRING, Sent, Wire
from pipeline.changes.values import UNAVAILABLE, Unreadable, ValueType, convert

Row = dict[str, Any]

EXTRAS = "\0extras"  # where a row has its Extras; no column can have this name
_TIMES = ("created_at", "ended_at")
_ABSENT: Any = object()


class Extras(dict[str, Any]):
    """The properties that a mapping adds to ours."""


@dataclass(frozen=True)
class Field:
    """Where one value comes from: a column, several that are joined, a constant, or nowhere."""

    columns: tuple[str, ...] = ()
    type: ValueType = "text"
    path: tuple[str, ...] = ()
    value: str | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    formerly: tuple[str, ...] = ()  # what the column is called in older records
    sent: Sent | None = None  # for records that do not say it themselves
    default_means: Literal["null", "default"] | None = None  # where a record could mean either

    def read(self, row: Row, wire: Wire) -> Any:
        if not self.columns:
            return _ABSENT if self.value is None else self.value
        if len(self.columns) > 1:
            return self._joined(row, wire)
        name = _name_in(row, self.columns[0], *self.formerly)
        if name is None:
            return _ABSENT
        value, sent = row[name], wire.columns.get(name)
        if self.default_means == "null" and value == wire.defaults.get(name):
            return None
        if self.path and value not in (None, UNAVAILABLE):
            value = paths.follow(value, self.path, self.type)
            if type(value) is Unreadable:
                return value
            wire, sent = Wire(decimals=STRING), self.sent
        elif self.sent and _left_open(self.sent, sent, wire):
            sent = self.sent
        value = convert(self.type, value, sent, wire)
        return self.aliases.get(value, value) if type(value) is str else value

    def _joined(self, row: Row, wire: Wire) -> Any:
        parts = []
        for column in self.columns:
            name = _name_in(row, column)
            part = (
                _ABSENT
                if name is None
                else convert("text", row[name], wire.columns.get(name), wire)
            )
            if type(part) is not str or part == UNAVAILABLE:
                return part
            parts.append(part)
        return keys.join(*parts)


def _left_open(declared: Sent, described: Sent | None, wire: Wire) -> bool:
    """Whether `sent_as` applies. What a schema or our own connector does say is nearer the truth:
    the topic may have been written in another way when the mapping was."""
    if described:
        return described == BINARY and declared.form == "bytes"
    return (wire.decimals if declared.form in ("string", "bytes") else wire.times) is None


def _name_in(row: Row, *names: str) -> str | None:
    for name in names:
        if name in row:
            return name
    return next((name for name in map(avro_name, names) if name in row), None)


def avro_name(column: str) -> str:
    """Avro allows few characters in a name, so Debezium replaces the others."""
    return re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", column)


@dataclass(frozen=True)
class TableMapping:
    """Reads one of the database's tables as the table that we call `name`."""

    name: str
    table: str
    # Those of our columns that are not simply the column of the same name.
    mapped: Mapping[str, Field] = field(default_factory=dict)
    extras: Mapping[str, Field] = field(default_factory=dict)
    schema: str | None = None
    topic: str | None = None
    also_named: tuple[str, ...] = ()  # patterns, for partitions or an older name

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table

    @cached_property
    def plain(self) -> bool:
        return not (self.mapped or self.extras)

    @cached_property
    def digest(self) -> str:
        """Changes when the same rows would give another graph. Empty for a plain mapping."""
        meaning = [
            (name, one.columns, one.type, one.path, one.value, sorted(one.aliases.items()))
            for name, one in sorted({**self.mapped, **self.extras}.items())
        ]
        return hashlib.sha256(repr(meaning).encode()).hexdigest()[:8] if meaning else ""

    def source(self, ours: str) -> Field:
        return self.mapped.get(ours) or Field((ours,))

    def column(self, ours: str) -> str:
        return next(iter(self.source(ours).columns), ours)

    def columns(self, ours: Iterable[str]) -> list[str]:
        """Their columns behind ours, each once."""
        return list(dict.fromkeys(c for name in ours for c in self.source(name).columns))

    def doubtful(self, row: Row, wire: Wire) -> list[str]:
        """Our names for the values that are their column's default, and so may stand for NULL."""
        suspects = [name for name, default in wire.defaults.items() if row.get(name) == default]
        if self.plain or not suspects:  # most links have a default in them, so this has to be quick
            return suspects
        sources = {name: Field((name,)) for name in suspects} | {**self.mapped, **self.extras}
        return [
            name
            for name, source in sources.items()
            if not source.default_means
            and any(_name_in(row, c, *source.formerly) in suspects for c in source.columns)
        ]

    def read(self, row: Row, wire: Wire = OURS) -> Row:
        """The row under our column names. A column that it lacks stays absent."""
        if self.plain and wire is OURS:
            return row
        ours = dict(row)
        for name, sent in wire.columns.items():
            if name in row:
                ours[name] = convert("instant" if name in _TIMES else "text", row[name], sent, wire)
        for name in _TIMES:
            if type(row.get(name)) in (int, dict) and name not in wire.columns:
                ours[name] = convert("instant", row[name], None, wire)
        for name, source in self.mapped.items():
            ours[name] = source.read(row, wire)
            if ours[name] is _ABSENT:
                del ours[name]
        if self.extras:
            found = ((name, source.read(row, wire)) for name, source in self.extras.items())
            ours[EXTRAS] = Extras(pair for pair in found if pair[1] is not _ABSENT)
        return ours


def extras_of(row: Row) -> Mapping[str, Any]:
    extras = row.get(EXTRAS)
    return extras if type(extras) is Extras else {}


class ColumnMapping:
    """The mappings of all captured tables."""

    def __init__(self, *tables: TableMapping) -> None:
        self.by_name = {table.name: table for table in tables}
        # A name beats a pattern, and a table with a schema beats one without.
        ordered = sorted(tables, key=lambda table: table.schema is None)
        self._names = [(glob.escape(table.table), table) for table in ordered]
        self._names += [(pattern, table) for table in ordered for pattern in table.also_named]

    def find(self, schema: str | None, table: str) -> TableMapping | None:
        for pattern, one in self._names:
            if (one.schema in (None, schema) or schema is None) and fnmatchcase(table, pattern):
                return one
        return None

    def without_topic(self, topics: Iterable[str]) -> set[str]:
        """Our names of the tables that none of these topics can carry."""
        owners = {owner and owner.name for owner in map(self.of_topic, topics)}
        return set() if None in owners else self.by_name.keys() - owners  # None is a shared one

    def of_topic(self, topic: str) -> TableMapping | None:
        """The table that has this topic to itself. Debezium calls it PREFIX.SCHEMA.TABLE."""
        for one in self.by_name.values():
            if one.topic == topic:
                return one
        for pattern, one in self._names:
            name = f"{one.schema}.{pattern}" if one.schema else pattern
            if fnmatchcase(f".{topic}", "*." + re.sub(r"[^\w.*?-]", "_", name, flags=re.A)):
                return one
        return None


REFERENCE = ColumnMapping(
    *(TableMapping(name, name) for name in ("outcomes", "agents", "agent_lineage_links", "marks"))
)
