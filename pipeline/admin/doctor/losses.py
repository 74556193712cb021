"""The checks that setup makes first: of what would lose rows without any error."""

from contextlib import suppress

from pipeline.admin.doctor import connector, kafka, postgres
from pipeline.admin.doctor.findings import Checkup
from pipeline.admin.setup import sampling
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import CannotRun, PipelineError
from pipeline.postgres import catalog
from pipeline.postgres.connection import connect, scalar
from pipeline.postgres.source import SourceTable
from pipeline.projections.configuration import mapping_of
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster
from pipeline.stream.connect import Connector
from pipeline.stream.security import KafkaRefused


def require_none(settings: Settings) -> None:
    found, mapping, cluster = Checkup(), mapping_of(settings), Cluster(settings)
    for topic in settings.log.topics:
        if cluster.topic(topic):
            with suppress(KafkaRefused):  # setup can do without DescribeConfigs
                kafka.check_retention(found, settings, topic, cluster.topic_config(topic))
    if not settings.log.ours:
        tables, versions = _their_tables(found, settings, mapping), set()
        if settings.connect_url:
            with suppress(PipelineError):  # and without their Connect
                versions = connector.check_theirs(found, settings, tables)
        if not versions:
            kafka.check_versions(found, sampling.sample(settings, mapping, cluster))
    else:
        kafka.check_version(found, Connector(settings).installed_version() or "")
    if found.losses:
        raise CannotRun("\n".join(["Rows would be lost, so nothing was set up.", *found.losses]))


def _their_tables(found: Checkup, settings: Settings, mapping: ColumnMapping) -> list[SourceTable]:
    """Those that have a topic."""
    if not settings.has_postgres:
        return []
    with connect(settings) as connection:
        known = catalog.external_tables(connection, mapping, settings.topics)
        absent = mapping.without_topic(settings.topics)
        tables = [table for name, table in known.items() if name not in absent]
        # With none at all, their connector is still to start, or decodes with another plugin.
        if scalar(connection, "SELECT true FROM pg_publication LIMIT 1"):
            for table in tables:
                postgres.check_their_replication(found, connection, table)
    return tables
