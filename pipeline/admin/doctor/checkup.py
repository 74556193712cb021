"""Asks every service that the settings name, and goes on when one does not answer."""

from pipeline.admin.doctor import connector, kafka, login, postgres
from pipeline.admin.doctor.findings import Checkup
from pipeline.bookkeeping import checkpoints, workers
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.mapping import REFERENCE
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.postgres.connection import connect
from pipeline.postgres.source import SourceTable
from pipeline.projections import OPTIONAL
from pipeline.projections.configuration import mapping_of
from pipeline.projections.families import Family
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
    if settings.log.ours:
        with found.asking("Kafka Connect"):
            connector.check_ours(found, settings, mapping, tables, log)
            if tables:
                login.check(found, settings, tables)
    elif settings.connect_url and log:
        with found.asking("Kafka Connect"):
            connector.check_theirs(found, settings, tables)
    with found.asking("Neo4j"), Graph(settings) as graph:
        names = {table.table.name for table in tables}
        optional = [family for family in OPTIONAL if names & family.tables.keys()]
        _check_graph(found, settings, graph, log, optional)
    return found


def _check_graph(
    found: Checkup, settings: Settings, graph: Graph, log: Topic | None, optional: list[Family]
) -> None:
    missing = [one.place for one in schema.missing(graph, optional)]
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
                graph, Identity(settings.name, settings.log.name, log.partitions, log.id)
            )
