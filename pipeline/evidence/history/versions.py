"""A row as history has it: the same, whether it came through Kafka or from Postgres."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import orjson
from psycopg import sql

from pipeline.changes.cuts import cuts_for, may_be_cut
from pipeline.changes.mapping import ColumnMapping, Row, extras_of
from pipeline.changes.times import to_microseconds
from pipeline.changes.values import UNAVAILABLE
from pipeline.evidence.history.leaves import Values, time_text
from pipeline.limits import ID_CHARACTERS
from pipeline.postgres import catalog, rows
from pipeline.postgres.connection import Connection
from pipeline.postgres.source import SourceTable
from pipeline.projections.checks import identifier
from pipeline.projections.lineage import LINKS, OUTCOMES

PROPERTY = "properties."  # before the name of one that the mapping adds
_UNREADABLE = "unreadable"
_TIMES = {"created_at", "ended_at"}
# As Debezium and Postgres write most. Parsing them would be a fifth of the sealer's work.
_USUAL_TIME = re.compile(r"([1-9][-0-9]{9})[T ]([:0-9]{8}\.[0-9]{6})(?:Z|\+00)")
_DIGEST = "lineage_payload_sha256"


class Present(NamedTuple):
    """A row in Postgres."""

    values: Values
    digest: str | None  # of its payload


@dataclass(frozen=True)
class Sealed:
    """The outcomes or the links."""

    source: SourceTable
    has_payload: bool

    @classmethod
    def both(cls, postgres: Connection, mapping: ColumnMapping) -> dict[str, Self]:
        sources = catalog.source_tables(postgres, mapping)
        return {table.name: cls.of(postgres, sources[table.name]) for table in (OUTCOMES, LINKS)}

    @classmethod
    def of(cls, postgres: Connection, source: SourceTable) -> Self:
        catalog.require_all_rows(postgres, source)
        has_payload = "payload" in catalog.column_types(postgres, source.oid)
        return cls(source, has_payload and source.table is OUTCOMES)

    def whose(self, row: Row | None) -> tuple[str, str] | None:
        """Its tenant and key. A row without them is nobody's, and is in no log."""
        if row is None:
            return None
        tenant, key = identifier(row, "tenant_id"), identifier(row, self.source.table.key[0])
        if tenant and key and max(len(tenant), len(key)) <= ID_CHARACTERS and "\0" not in tenant:
            return tenant, key
        return None

    def values(self, row: Row) -> Values:
        found = {
            name: value if type(value) is str else _text(value)
            for name in self.source.types
            if (value := row.get(name)) is not None
        }
        for name in found.keys() & _TIMES:
            found[name] = _time(row[name])
        if extras := extras_of(row):
            plain = orjson.dumps(extras, lambda _: _UNREADABLE, orjson.OPT_PASSTHROUGH_DATACLASS)
            found |= {PROPERTY + name: value for name, value in orjson.loads(plain).items()}
        return found

    def is_whole(self, row: Row, cut: bool) -> bool:
        """Of a record. Our connector cuts long texts, and leaves out lists."""
        return (
            not cut
            and self.source.types.keys() <= row.keys()
            and len(extras_of(row)) == len(self.source.mapping.extras)
            and UNAVAILABLE not in row.values()
        )

    def completed(self, row: Row, cut: bool, other: Values | None) -> Values:
        """What a record lacks is taken from another version."""
        values = self.values(row)
        if other is None or self.is_whole(row, cut):
            return values
        for name, theirs in other.items():
            own = values.get(name)
            unsent = name not in values if name.startswith(PROPERTY) else name not in row
            if unsent or own == UNAVAILABLE or (cut and self._is_cut_from(own, theirs)):
                values[name] = theirs
        return values

    def _is_cut_from(self, own: Any, whole: Any) -> bool:
        if own == _UNREADABLE:  # such as a path into JSON that was cut
            return True
        is_cut = may_be_cut({"": own}, cuts_for(self.source.mapping))
        return is_cut and (whole == _UNREADABLE or str(whole).startswith(own[:-1]))

    def read(self, postgres: Connection, keys: Collection[str]) -> Iterator[Present]:
        return self._present(rows.read(postgres, self.source, keys, self._digest) if keys else ())

    def scan(self, postgres: Connection, tenant: str | None) -> Iterator[Present]:
        with closing(rows.scan(postgres, self.source, tenant, self._digest)) as found:
            yield from self._present(found)

    def _present(self, found: Iterable[Row]) -> Iterator[Present]:
        return (Present(self.values(row), row.get(_DIGEST)) for row in found if self.whose(row))

    @property
    def _digest(self) -> dict[str, sql.Composable]:
        digest = sql.SQL("encode(sha256(convert_to(payload::text, 'UTF8')), 'hex')")
        return {_DIGEST: digest} if self.has_payload else {}


def _text(value: Any) -> str:
    return str(value) if type(value) is int else _UNREADABLE


def _time(value: Any) -> str:
    if type(value) is str and (usual := _USUAL_TIME.fullmatch(value)):
        return f"{usual[1]}T{usual[2]}Z"
    try:
        return time_text(to_microseconds(value))
    except ValueError:
        return _UNREADABLE


def differing(old: Values, new: Values) -> list[str]:
    """A property that the mapping has gained or lost is no change of the row."""
    if old == new:
        return []
    return [
        name
        for name in old | new
        if old.get(name) != new.get(name)
        and not (name.startswith(PROPERTY) and (name not in old or name not in new))
    ]


def properties_lost(old: Values, new: Values) -> Values:
    return {name: old[name] for name in old if name.startswith(PROPERTY) and name not in new}
