"""Asks every service that the settings name, and goes on when one does not answer."""

from pipeline.admin.doctor import connector, kafka, login, postgres
from pipeline.admin.doctor.findings import Checkup
from pipeline.bookkeeping import checkpoints, workers
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.mapping import REFERENCE
from pipeline.graph import memory_schema, schema
from pipeline.graph.connection import Graph
from pipeline.postgres.connection import connect
from pipeline.postgres.source import SourceTable
from pipeline.projections.configuration import mapping_of
from pipeline.projections.memory import MEMORY_TABLES
from pipeline.settings import Settings
from pipeline.stream.cluster import Topic


def checkup(settings: Settings) -> Checkup:
    found, log, mapping = Checkup(), None, REFERENCE
    tables: list[SourceTable] = []
    with found.checking("mapping"):
        mapping = mapping_of(settings)
    if found.findings:
        return found  # most other checks would mislead
    if settings.has_postgres:
        with found.asking("Postgres"), connect(settings) as connection:
            tables = postgres.check(found, settings, mapping, connection)
    with found.asking("Kafka"):
        log = kafka.check(found, settings, mapping, tables)
        if log and (trouble := workers.mapping_trouble(settings, workers.running(settings))):
            found.problem("mapping", trouble)
    if not settings.external:
        with found.asking("Kafka Connect"):
            connector.check_ours(found, settings, mapping, tables, log)
            if tables:
                login.check(found, settings, tables)
    elif settings.connect_url and log:
        with found.asking("Kafka Connect"):
            connector.check_theirs(found, settings, tables)
    with found.asking("Neo4j"), Graph(settings) as graph:
        has_memory = any(table.table.name in MEMORY_TABLES for table in tables)
        _check_graph(found, settings, graph, log, has_memory)
    return found


def _check_graph(
    found: Checkup, settings: Settings, graph: Graph, log: Topic | None, has_memory: bool
) -> None:
    missing = [f"{on}.{name}" for on, name, _ in schema.missing(graph)]
    if has_memory:
        missing += [f"{one.on}.{one.properties[0]}" for one in memory_schema.missing(graph)]
    if missing:
        more = f" and {len(missing) - 3} more" * (len(missing) > 3)
        found.problem(
            "indexes",
            f"Neo4j has no index or constraint online for {', '.join(missing[:3])}{more}. "
            "Run `lineage setup`.",
        )
    if log:
        with found.checking("checkpoints"):
            checkpoints.require(
                graph, Identity(settings.name, settings.log, log.partitions, log.id)
            )
