"""Properties as they are sent to Neo4j.

Times go as microseconds, and Cypher makes datetimes of them. The driver's way from a datetime
to its bytes costs more than all else that a row does.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, LiteralString

from pipeline.projections.kinds import Kind


class Rows(list[Any]):
    """The driver takes the repr of every parameter for its log, even when that is off."""

    def __repr__(self) -> str:
        return f"<{len(self)} rows>"


def typed(kind: Kind, row: LiteralString) -> LiteralString:
    """The map to store, from the variable that holds the sent properties."""
    times = "".join(f", {name}: {_datetime(f'{row}.{name}')}" for name in kind.times)
    return f"{row} {{.*{times}}}" if times else row


def holds(kind: Kind, entity: LiteralString, row: LiteralString) -> LiteralString:
    """Whether the entity has just the properties of a `comparable` row.

    A null equals nothing, so an absent time stands as a map, which no property can be.
    """
    held = "".join(f", {name}: coalesce({entity}.{name}, {{}})" for name in kind.times)
    sent = "".join(f", {name}: coalesce({_datetime(f'{row}.{name}')}, {{}})" for name in kind.times)
    return f"{entity} {{.*{held}}} = {row} {{.*{sent}}}"


def _datetime(microseconds: LiteralString) -> LiteralString:
    """Neo4j works the constants out once. As one duration, a far time would overflow."""
    return (
        f"datetime('1970-01-01T00:00Z') + (duration('PT1S') * ({microseconds} / 1000000) "
        f"+ duration('PT0.000001S') * ({microseconds} % 1000000))"
    )


class Columns:
    """New elements as a list per property, which costs both sides less than a map for each.

    The names then stand in the query, so those that the kind does not declare go in maps.
    """

    def __init__(self, kind: Kind, rows: Iterable[dict[str, Any]]) -> None:
        self._kind = kind
        names: set[str] = set().union(*rows)
        self._usual, self._others = names.intersection(kind.usual), names.difference(kind.usual)

    def creating(self, before: LiteralString, after: LiteralString) -> LiteralString:
        """The clause that creates `new`, inside this pattern, from row `i` of the map `given`."""
        kind = self._kind
        values = {name: f"given.{name}[i]" for name in kind.usual}
        values |= {name: _datetime(values[name]) for name in kind.times if name in values}
        properties = ", ".join(f"{name}: {value}" for name, value in values.items())
        created = f"CREATE {before} {{{properties}}}{after}"
        if not self._others:
            return created
        rest = replace(kind, times=tuple(name for name in kind.times if name not in values))
        return f"{created} WITH new, given.maps[i] AS row SET new += {typed(rest, 'row')}"

    def given(self, rows: list[dict[str, Any]]) -> dict[str, Rows]:
        given = {name: Rows([row.get(name) for row in rows]) for name in self._usual}
        if others := self._others:
            given["maps"] = Rows(
                [{name: row[name] for name in others & row.keys()} for row in rows]
            )
        return given


def comparable(kind: Kind, row: dict[str, Any]) -> bool:
    """Whether Cypher's equality tells it from every other row. It takes 1 for 1.0."""
    texts = list(map(type, row.values())).count(str)
    return texts + len(row.keys() & kind.times) == len(row)
