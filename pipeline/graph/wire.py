"""Properties as they are sent to Neo4j."""

from collections.abc import Iterable
from typing import Any, LiteralString

# The driver's own way from a datetime to this costs more than all else that a row does.
from neo4j._codec.packstream import Structure

from pipeline.projections.shapes import Kind

_DATETIME = b"I"  # Bolt's tag for seconds since 1970, nanoseconds, and the zone's offset
_EXACT = frozenset((str, Structure))


class Rows(list[Any]):
    """The driver takes the repr of every parameter for its log, even when that is off."""

    def __repr__(self) -> str:
        return f"<{len(self)} rows>"


def sent(kind: Kind, properties: dict[str, Any]) -> dict[str, Any]:
    """With microseconds as datetimes in UTC, so that Cypher can store the map as it is."""
    row = properties.copy()
    for name in kind.times:
        if name in row:
            row[name] = _datetime(row[name])
    return row


def _datetime(microseconds: int) -> Structure:
    return Structure(_DATETIME, microseconds // 1_000_000, microseconds % 1_000_000 * 1000, 0)


class Columns:
    """New elements as a list per property, which costs both sides less than a map for each.

    The names then stand in the query, so that is only for those which the kind declares.
    """

    def __init__(self, kind: Kind, rows: Iterable[dict[str, Any]]) -> None:
        self._kind = kind
        self._names: set[str] = set().union(*rows)
        self._usual = self._names.issubset(kind.usual)

    def creating(self, before: LiteralString, after: LiteralString) -> LiteralString:
        """The clause that creates `new`, inside this pattern, from row `i` of the map `given`."""
        if not self._usual:
            return f"CREATE {before}{after} SET new = given.maps[i]"
        properties = ", ".join(f"{name}: given.{name}[i]" for name in self._kind.usual)
        return f"CREATE {before} {{{properties}}}{after}"

    def given(self, rows: list[dict[str, Any]]) -> dict[str, Rows]:
        if not self._usual:
            return {"maps": Rows([sent(self._kind, row) for row in rows])}
        columns = {name: Rows([row.get(name) for row in rows]) for name in self._names}
        for name in self._names.intersection(self._kind.times):
            columns[name] = Rows([None if t is None else _datetime(t) for t in columns[name]])
        return columns


def comparable(row: dict[str, Any]) -> bool:
    """Whether Cypher's equality tells it from every other row. It takes 1 for 1.0."""
    return _EXACT.issuperset(map(type, row.values()))
