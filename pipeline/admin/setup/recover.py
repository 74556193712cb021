"""`lineage recover`: starts the log again from a new slot and a new snapshot.

One procedure serves for a lost slot, a recreated or repartitioned topic, records that Kafka lost,
and a restored Postgres. It is safe to repeat, and the graph answers throughout.
"""

from neo4j import Transaction
from pydantic import BaseModel

from pipeline.admin.setup import credentials, external
from pipeline.admin.setup.connector import await_streaming, connector_config
from pipeline.admin.setup.room import find_room
from pipeline.bookkeeping import checkpoints, repair_queue
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, marks, migrations
from pipeline.postgres.connection import connect
from pipeline.postgres.slot import drop_slot, read_slot
from pipeline.projections.configuration import mapping_of
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster
from pipeline.stream.connect import Connector


class Recovery(BaseModel):
    partitions: int
    workers: int


def recover(
    settings: Settings,
    *,
    partitions: int | None = None,
    force: bool = False,
) -> Recovery:
    """`force` accepts a Postgres database that the graph was not built from."""
    mapping = mapping_of(settings)
    if not settings.log.ours:
        return _recover_external(settings, mapping, partitions)
    cluster, connector = Cluster(settings), Connector(settings)
    with connect(settings) as postgres, Graph(settings) as graph:
        layout = marks.layout(postgres, settings.name) if catalog.installed(postgres) else None
        if layout is None and not force:
            raise CannotRun(
                f"This Postgres database has no pipeline named {settings.name!r}. Check "
                "LINEAGE_POSTGRES_URL; to make the graph follow this database, add --force."
            )
        topic = cluster.topic(settings.changes_topic)
        least = max((known.partitions for known in (layout, topic) if known), default=1)
        if partitions is not None and partitions < least:
            raise CannotRun(f"The partition count is {least}, and can only grow.")
        count = partitions or least
        for stored, _ in checkpoints.read_all(graph):
            source = layout.source if layout and not force else None
            ours = Identity(settings.name, stored.topic, stored.partitions, source=source)
            if problem := checkpoints.mismatch(stored, ours):
                raise CannotRun(problem)
        read_slot(postgres, settings.slot)  # never drop the slot of another database
        with postgres.transaction(force_rollback=True):  # fail before anything is stopped
            planned = migrations.apply(postgres, settings, mapping, count)
        room = find_room(settings, cluster, connector, count)
        config = connector_config(settings, postgres, mapping, planned.schemas, count, room)
        # The connector's role can be refused too, and its grants need the tables.
        migrations.apply(postgres, settings, mapping, layout.partitions if layout else count)
        config = credentials.admit(settings, postgres, connector, config, planned.captured).config

        exists = connector.config() is not None
        if exists:
            connector.stop()
            connector.forget_position()
        drop_slot(postgres, settings.slot)
        migrations.apply(postgres, settings, mapping, count)
        topic = cluster.ensure_topic(settings.changes_topic, count)
        cluster.ensure_topic(settings.dead_letter_topic, 1)

        source = marks.require_layout(postgres, settings.name).source
        identity = Identity(settings.name, settings.changes_topic, count, topic.id, source)

        def adopt(tx: Transaction) -> None:
            held_at = read_freshness(tx).through
            checkpoints.lock_partitions(tx, identity, range(count))
            checkpoints.adopt(tx, identity, cluster.ends(range(count)))
            # A snapshot has no deletes. This repair's mark puts them into the log for good.
            repair_queue.enqueue(tx, Repair(reason="recovery"), held_at=held_at, due=None)

        schema.ensure(graph)
        graph.write(adopt)
        connector.configure(config)
        if exists:
            connector.resume()
        await_streaming(settings, postgres, connector)
    return Recovery(partitions=count, workers=len(cluster.members()))


def _recover_external(
    settings: Settings, mapping: ColumnMapping, partitions: int | None
) -> Recovery:
    cluster = external.cluster_for(settings, partitions)
    identity, _ = external.check(settings, mapping, cluster)
    external.follow(settings, cluster, identity)
    return Recovery(partitions=identity.partitions, workers=len(cluster.members()))
