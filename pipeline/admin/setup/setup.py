"""`lineage setup`: creates what is missing and adopts what is there. Safe to repeat."""

from pydantic import BaseModel

from pipeline.admin.setup import credentials, external
from pipeline.admin.setup.connector import await_streaming, connector_config, has_failed
from pipeline.admin.setup.memory import families, require_dimensions
from pipeline.admin.setup.room import find_room
from pipeline.bookkeeping import checkpoints, repair_queue
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, marks, migrations
from pipeline.postgres.connection import Connection, connect
from pipeline.postgres.slot import read_slot
from pipeline.projections import ALL_TABLES
from pipeline.projections.configuration import mapping_of
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster, Topic
from pipeline.stream.connect import Connector
from pipeline.stream.connector_options import masked

DEFAULT_PARTITIONS = 4
_COLUMNS = "column.include.list"


class Setup(BaseModel):
    partitions: int
    tables: list[str]
    topics: list[str]
    sql: list[str]  # only what was missing
    connector: dict[str, str]  # without its password
    warnings: list[str] = []


def plan(
    settings: Settings,
    *,
    partitions: int | None = None,
    memory: bool = False,
    dimensions: int | None = None,
    history: bool | None = None,
) -> Setup:
    """What `setup` would do. For our own connector it needs no service but Postgres."""
    mapping = mapping_of(settings)
    if not settings.log.ours:
        _refuse_ours(memory or dimensions, history)
        identity, labels = external.check(
            settings, mapping, external.cluster_for(settings, partitions)
        )
        return _describe_external(settings, identity, labels, external.optional_sql(settings))
    with connect(settings) as postgres:
        count = _partitions(_layout(postgres, settings), None, partitions, mapping)
        wanted = families(postgres, memory, dimensions)
        planned = migrations.plan(postgres, settings, mapping, count, wanted, history)
        config = connector_config(settings, postgres, mapping, planned.schemas, count)
        admitted = credentials.plan(settings, postgres, config, planned.captured)
    return _describe(settings, mapping, count, planned, admitted)


def setup(
    settings: Settings,
    *,
    partitions: int | None = None,
    memory: bool = False,
    dimensions: int | None = None,
    history: bool | None = None,
) -> Setup:
    mapping = mapping_of(settings)
    if not settings.log.ours:
        _refuse_ours(memory or dimensions, history)
        cluster = external.cluster_for(settings, partitions)
        identity, labels = external.check(settings, mapping, cluster)
        external.prepare(settings, cluster, identity)
        return _describe_external(settings, identity, labels, [])
    cluster, connector = Cluster(settings), Connector(settings)
    with connect(settings) as postgres, Graph(settings) as graph:
        # Everything that can refuse does so before anything is changed.
        layout, topic = _layout(postgres, settings), cluster.topic(settings.changes_topic)
        count = _partitions(layout, topic, partitions, mapping)
        # A database that was never set up cannot be the one that a graph was built from.
        source = layout.source if layout else "new"
        topic_id = topic.id if topic else "new"
        checkpoints.require(
            graph, Identity(settings.name, settings.changes_topic, count, topic_id, source)
        )
        slot, running = read_slot(postgres, settings.slot), connector.config()
        if running and connector.has_position() and not (topic and slot and not slot.lost):
            gone = f"slot {settings.slot}" if topic else f"topic {settings.changes_topic}"
            raise CannotRun(f"The {gone} is gone, and changes with it. Run `lineage recover`.")
        wanted = families(postgres, memory, dimensions)
        planned = migrations.plan(postgres, settings, mapping, count, wanted, history)
        room, failed = find_room(settings, cluster, connector, count), has_failed(connector)
        config = connector_config(settings, postgres, mapping, planned.schemas, count, room)
        require_dimensions(graph, wanted)

        existed = topic is not None and any(cluster.ends(range(count)).values())
        applied = migrations.apply(postgres, settings, mapping, count, wanted, history)
        # Only this comes later, since a DBA who is asked for grants needs the tables to exist.
        admitted = credentials.admit(settings, postgres, connector, config, applied.captured)
        config = admitted.config
        topic = cluster.ensure_topic(settings.changes_topic, count)
        cluster.ensure_topic(settings.dead_letter_topic, 1)
        schema.ensure(graph, wanted)
        schema.upgrade(graph)
        source = marks.require_layout(postgres, settings.name).source
        identity = Identity(settings.name, settings.changes_topic, count, topic.id, source)
        graph.write(lambda tx: checkpoints.lock_partitions(tx, identity, range(count)))

        if existed and (running or {}).get(_COLUMNS) != config[_COLUMNS]:
            # Rows that are older than the new connector will never be in the log whole.
            if running:
                connector.stop()
            repair = Repair(reason="the connector is new, or captures other columns")
            graph.write(lambda tx: repair_queue.enqueue(tx, repair, held_at=0, due=None))
        if running != config | {"name": settings.name}:
            connector.configure(config)
        if running:
            connector.resume()
            connector.restart()
        await_streaming(settings, postgres, connector, failed=failed)
    return _describe(settings, mapping, count, applied, admitted)


def _refuse_ours(memory: object, history: object) -> None:
    if what := "Memory" if memory else history and "History":
        raise CannotRun(
            f"{what} needs a connector of our own, so it cannot go with LINEAGE_TOPICS."
        )


def _layout(postgres: Connection, settings: Settings) -> marks.Layout | None:
    return marks.layout(postgres, settings.name) if catalog.installed(postgres) else None


def _partitions(
    layout: marks.Layout | None, topic: Topic | None, wanted: int | None, mapping: ColumnMapping
) -> int:
    if layout and topic and layout.partitions != topic.partitions:
        raise CannotRun(
            f"The topic has {topic.partitions} partitions, but the pipeline was set up for "
            f"{layout.partitions}. Run `lineage recover`."
        )
    existing = layout or topic
    if existing and wanted not in (None, existing.partitions):
        raise CannotRun(
            f"The pipeline has {existing.partitions} partitions. Another count moves tenants "
            f"between partitions; to raise it, run `lineage grow --partitions {wanted}`."
        )
    one_tenant = any(table.source("tenant_id").value for table in mapping.by_name.values())
    return existing.partitions if existing else wanted or (1 if one_tenant else DEFAULT_PARTITIONS)


def _describe_external(
    settings: Settings, identity: Identity, tables: list[str], optional_sql: list[str]
) -> Setup:
    topics = [*sorted(settings.topics), settings.dead_letter_topic]
    return Setup(
        partitions=identity.partitions, tables=tables, topics=topics, sql=optional_sql, connector={}
    )


def _describe(
    settings: Settings,
    mapping: ColumnMapping,
    partitions: int,
    planned: migrations.Plan,
    admitted: credentials.Admitted,
) -> Setup:
    return Setup(
        partitions=partitions,
        tables=[
            f"{planned.schemas[name]}.{mapping.by_name[name].table}"
            for name in ALL_TABLES
            if name in planned.schemas
        ],
        topics=[settings.changes_topic, settings.dead_letter_topic],
        sql=planned.statements + admitted.sql,
        connector=masked(admitted.config),
        warnings=[admitted.warning] if admitted.warning else [],
    )
