"""Setup and recovery for someone else's topics, which touch neither Postgres nor Connect."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from neo4j import Transaction
from psycopg.errors import InsufficientPrivilege

from pipeline.admin.setup.sampling import require_right_units, sample, unreadable
from pipeline.bookkeeping import checkpoints, repair_queue
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.mapping import REFERENCE, ColumnMapping
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, migrations
from pipeline.postgres.connection import connect
from pipeline.projections import TABLES
from pipeline.settings import TOML_FILE, Settings
from pipeline.stream.cluster import Cluster


def require_topics(
    settings: Settings, mapping: ColumnMapping, existing: Collection[str] = ()
) -> None:
    """For the tables that are mapped, and those known to exist."""
    for name in sorted(mapping.without_topic(settings.topics) & TABLES.keys()):
        if name in existing or mapping.by_name[name] != REFERENCE.by_name[name]:
            raise CannotRun(
                f"No topic in LINEAGE_TOPICS is that of {mapping.by_name[name].table}, so the "
                f"graph would lack its rows. Add it there, or as the table's topic in {TOML_FILE}."
            )


def cluster_for(settings: Settings, partitions: int | None) -> Cluster:
    if partitions is not None:
        raise CannotRun("The topics of LINEAGE_TOPICS are not ours, so leave out --partitions.")
    return Cluster(settings)


def check(
    settings: Settings, mapping: ColumnMapping, cluster: Cluster
) -> tuple[Identity, list[str]]:
    """The log, and its tables if Postgres can be asked. Raises CannotRun for what cannot work."""
    log, tables = cluster.changes(), {}
    require_topics(settings, mapping)
    sampled = sample(settings, mapping, cluster)
    if settings.has_postgres:
        with connect(settings) as postgres:
            tables = catalog.external_tables(postgres, mapping, settings.topics)
            require_right_units(postgres, tables.values(), sampled.values())
    for topic, found in sampled.items():
        if found.unreadable:
            raise CannotRun(unreadable(topic, found.unreadable))
    identity = Identity(settings.name, settings.log.name, log.partitions, log.id)
    return identity, [table.label for table in tables.values()]


def optional_sql(settings: Settings) -> list[str]:
    """What Postgres still lacks for tokens and dismissals; all of it, if it cannot be asked."""
    if settings.has_postgres:
        with connect(settings) as postgres, suppress(InsufficientPrivilege):
            return migrations.bookkeeping(migrations.applied_versions(postgres))
    return migrations.bookkeeping()


def prepare(settings: Settings, cluster: Cluster, identity: Identity) -> None:
    with Graph(settings) as graph:
        checkpoints.require(graph, identity)
        cluster.ensure_topic(settings.dead_letter_topic, 1)
        schema.ensure(graph)
        schema.upgrade(graph)
        everything = range(identity.partitions)
        graph.write(lambda tx: checkpoints.lock_partitions(tx, identity, everything))


def follow(settings: Settings, cluster: Cluster, identity: Identity) -> None:
    """Make the graph follow the topics as they are now, from their start."""

    def adopt(tx: Transaction) -> None:
        everything = range(identity.partitions)
        checkpoints.lock_partitions(tx, identity, everything)
        checkpoints.adopt(tx, identity, cluster.ends(everything))
        reason = "the topics changed, so old records may have been applied out of order"
        repair_queue.enqueue(tx, Repair(reason=reason), held_at=0, due=None)

    with Graph(settings) as graph:
        for stored, _ in checkpoints.read_all(graph):
            if problem := checkpoints.mismatch(stored, replace(stored, pipeline=settings.name)):
                raise CannotRun(problem)
        cluster.ensure_topic(settings.dead_letter_topic, 1)
        schema.ensure(graph)
        graph.write(adopt)
