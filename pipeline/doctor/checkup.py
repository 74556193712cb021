"""Asks every service that the settings name, and goes on when one does not answer."""

from pipeline.changes.mapping import REFERENCE
from pipeline.doctor import connector, kafka, postgres
from pipeline.doctor.findings import Checkup
from pipeline.graph import checkpoints, schema
from pipeline.graph.checkpoints import Identity
from pipeline.graph.connection import Graph
from pipeline.postgres.connection import connect
from pipeline.postgres.source import SourceTable
from pipeline.projections.mapping import mapping_of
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
    if not settings.external:
        with found.asking("Kafka Connect"):
            connector.check_ours(found, settings, mapping, tables, log)
    elif settings.connect_url and log:
        with found.asking("Kafka Connect"):
            connector.check_theirs(found, settings, tables)
    with found.asking("Neo4j"), Graph(settings) as graph:
        _check_graph(found, settings, graph, log)
    return found


def _check_graph(found: Checkup, settings: Settings, graph: Graph, log: Topic | None) -> None:
    if missing := [f"{on}.{name}" for on, name, _ in schema.missing(graph)]:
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
