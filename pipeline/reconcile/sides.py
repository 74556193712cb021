"""The two sides of every comparison and repair, and the checks that they belong together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from neo4j import Transaction

from pipeline.bookkeeping import checkpoints
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.bookkeeping.waiting import recorded_identity
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import CannotRun, TryLater
from pipeline.graph import escalations, schema, stored
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, migrations, rows
from pipeline.postgres.connection import Connection, connect
from pipeline.postgres.slot import read_slot
from pipeline.postgres.source import SourceTable
from pipeline.projections.families import Index, Installed
from pipeline.projections.kinds import Kind
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster

T = TypeVar("T")

# Called with a stage's name and how many items it has just done. It may raise to interrupt.
Progress = Callable[[str, int], None]
_PLAUSIBLE_SURPLUS = 1_000
_COUNTED_PER_SECOND = 10_000  # far below what Neo4j does: it only sets a timeout


def no_progress(stage: str, done: int) -> None:
    pass


@dataclass(frozen=True)
class Source:
    settings: Settings
    postgres: Connection
    tables: dict[str, SourceTable]
    identity: Identity

    def require_all_rows(self) -> None:
        for table in self.tables.values():
            catalog.require_all_rows(self.postgres, table)


@dataclass(frozen=True)
class Sides(Source):
    graph: Graph

    @cached_property
    def families(self) -> Installed:
        return catalog.families(self.postgres) if self.settings.log.ours else {}

    @cached_property
    def kinds(self) -> dict[str, tuple[Kind, ...]]:
        """What to compare: all that either side has."""
        return stored.kinds_in_use(self.graph, self.families)

    def missing_indexes(self) -> list[Index]:
        return schema.missing(self.graph, self.families)

    def locked(
        self,
        work: Callable[[Transaction], T],
        partitions: Iterable[int] | None = None,
    ) -> T:
        """Run `work` while no worker can write to these partitions, or to any."""
        held = range(self.identity.partitions) if partitions is None else list(partitions)
        return self.graph.write(_lock_first(self.identity, held, work))


def counting(graph: Graph, identity: Identity, work: Callable[[Transaction], T]) -> T:
    """Run `work` under every lock, with the time that it takes to count all escalations."""
    with graph.reading() as tx:
        seconds = graph.timeout + escalations.links_in_graph(tx) / _COUNTED_PER_SECOND

    return graph.write(_lock_first(identity, range(identity.partitions), work), seconds)


def _lock_first(
    identity: Identity, partitions: Sequence[int], work: Callable[[Transaction], T]
) -> Callable[[Transaction], T]:
    def locking(tx: Transaction) -> T:
        if checkpoints.lock_partitions(tx, identity, partitions) != identity.partitions:
            # These locks no longer shut out the writers that they were chosen for.
            raise TryLater("The partition count changed meanwhile. Run this again.")
        return work(tx)

    return locking


@contextmanager
def open_source(
    settings: Settings, mapping: ColumnMapping, *, optional: bool = True
) -> Iterator[Source]:
    with connect(settings) as postgres:
        catalog.require_primary(postgres)
        migrations.applied_versions(postgres)
        if not settings.log.ours:
            tables = catalog.external_tables(postgres, mapping, settings.topics)
            yield Source(settings, postgres, tables, _external_identity(settings))
            return
        identity = recorded_identity(settings, postgres)
        read_slot(postgres, settings.slot)  # refuses a copy of the database on the same server
        tables = catalog.source_tables(postgres, mapping, optional=optional)
        yield Source(settings, postgres, tables, identity)


def _external_identity(settings: Settings) -> Identity:
    """Postgres has no record of external topics. Kafka is asked only if the graph has none."""
    with Graph(settings) as graph:
        for known, _ in checkpoints.read_all(graph):
            if not known.own_log:
                return replace(known, pipeline=settings.name)
    log = Cluster(settings).changes()
    return Identity(settings.name, settings.log.name, log.partitions, log.id)


@contextmanager
def open_sides(settings: Settings, mapping: ColumnMapping, graph: Graph) -> Iterator[Sides]:
    """Refuses a database that the graph was not built from, or whose rows may be hidden."""
    with open_source(settings, mapping) as source:
        source.require_all_rows()
        checkpoints.require(graph, source.identity)
        yield Sides(settings, source.postgres, source.tables, source.identity, graph)


def require_plausible(sides: Sides) -> None:
    """A copy of the schema passes for the real database, until one counts its rows."""
    tables = sides.tables.values()
    in_graph = sum(stored.count(sides.graph, table.table.kinds) for table in tables)
    in_postgres = sum(rows.count(sides.postgres, table) for table in tables)
    surplus = in_graph - in_postgres
    if surplus > (max(in_postgres, _PLAUSIBLE_SURPLUS) if in_postgres else 0):
        raise CannotRun(
            f"The graph shows {in_graph:,} rows and Postgres has only {in_postgres:,}, which looks "
            "like the wrong database. Check LINEAGE_POSTGRES_URL; if the rows really are gone, "
            "run `lineage verify --repair --force`."
        )


def require_trusted(sides: Sides) -> None:
    """Before a repair that nobody asked for, and after which answers are complete again."""
    tables = [(table.schema, table.mapping.table) for table in sides.tables.values()]
    if sides.settings.log.ours and migrations.publication_statements(
        sides.postgres, sides.settings.slot, tables
    ):
        raise CannotRun("A table's changes are not published. Run `lineage setup`.")
    require_plausible(sides)
