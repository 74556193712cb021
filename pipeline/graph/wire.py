"""Properties as they are sent to Neo4j."""

from typing import Any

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
            seconds, microseconds = divmod(row[name], 1_000_000)
            row[name] = Structure(_DATETIME, seconds, microseconds * 1000, 0)
    return row


def comparable(row: dict[str, Any]) -> bool:
    """Whether Cypher's equality tells it from every other row. It takes 1 for 1.0."""
    return _EXACT.issuperset(map(type, row.values()))
