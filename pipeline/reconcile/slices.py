"""Cuts a comparison of everything into slices that take a moment each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from pipeline.graph import stored, walk
from pipeline.postgres import pages
from pipeline.postgres.pages import End
from pipeline.postgres.source import SourceTable
from pipeline.projections.kinds import Kind
from pipeline.reconcile.sides import Sides

# From a place, or None for the start, and a count: some keys, and the next place or None.
Take = Callable[[str | None, int], tuple[list[str], str | None]]


class Walk(NamedTuple):
    """One part of a round."""

    name: str
    table: str
    take: Take


def walks(sides: Sides) -> Iterator[Walk]:
    """Postgres's keys show what the graph lacks, and the graph's what it has too much."""
    for name, source in sides.tables.items():
        yield Walk(f"rows of {name}", name, partial(_rows, sides, source))
    for name, source in sides.tables.items():
        for number, kind in enumerate(source.table.all_kinds):
            for index in walk.indexes(kind):
                take: Take = partial(walk.after, sides.graph, kind, index)
                yield Walk(f"{index} of {name}", name, partial(_if_any, sides, kind, take))
            take = partial(_strays, sides, kind)
            yield Walk(f"strays {number} of {name}", name, partial(_if_any, sides, kind, take))


def _rows(
    sides: Sides, source: SourceTable, place: str | None, count: int
) -> tuple[list[str], str | None]:
    """From the last page to the first."""
    left = pages.ends(sides.postgres, source)
    if place:
        at = End(*map(int, place.split()))
        left = [end for end in (min(end, at) for end in left if end.part <= at.part) if end.page]
    if not left:
        return [], None
    keys, start = pages.before(sides.postgres, source, left[0], count)
    return keys, f"{start.part} {start.page}" if start.page or left[1:] else None


def _if_any(
    sides: Sides, kind: Kind, take: Take, place: str | None, count: int
) -> tuple[list[str], str | None]:
    """Planning a query costs Neo4j far more than a slice, and most kinds are not in use."""
    return take(place, count) if place or stored.holds_any(sides.graph, [kind]) else ([], None)


def _strays(sides: Sides, kind: Kind, _: str | None, count: int) -> tuple[list[str], None]:
    return walk.strays(sides.graph, kind, count), None


class Newest:
    """Gives each table's last rows in turn. Of its partitions, it takes the one that grew last."""

    def __init__(self) -> None:
        self._turn = -1
        self._ends: dict[str, list[End]] = {}  # the one that grew last comes first

    def take(self, sides: Sides, count: int) -> tuple[str, list[str]]:
        names = list(sides.tables)
        for _ in names:
            self._turn += 1
            name = names[self._turn % len(names)]
            before, now = self._ends.get(name, []), pages.ends(sides.postgres, sides.tables[name])
            rank = {end: number for number, end in enumerate(before)}
            self._ends[name] = sorted(now, key=lambda end: rank.get(end, -1))
            if now:
                end = self._ends[name][0]
                return name, pages.before(sides.postgres, sides.tables[name], end, count)[0]
        return "", []
