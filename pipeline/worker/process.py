"""One worker's life: wait for the services, consume until told to stop, leave the group."""

import threading
from collections.abc import Iterable
from dataclasses import replace

from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import CannotRun, PipelineError, TryLater
from pipeline.graph import checkpoints
from pipeline.graph.checkpoints import Identity
from pipeline.graph.connection import Graph
from pipeline.logs import log
from pipeline.postgres import catalog
from pipeline.postgres.connection import connect
from pipeline.postgres.fitting import INTEGER_BITS
from pipeline.postgres.source import SourceTable
from pipeline.provision.connector import uncaptured
from pipeline.reconcile.sides import open_source
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster
from pipeline.stream.connect import Connector
from pipeline.worker.consumer import Worker
from pipeline.worker.repairs import run_queued_repairs


def work(settings: Settings, mapping: ColumnMapping, stop: threading.Event) -> None:
    """Returns once `stop` is set. Raises CannotRun when a person is needed."""
    with Graph(settings) as graph:
        recorded, in_turns = _check_source(settings, mapping)
        identity = _await_identity(settings, recorded, graph, stop)
        if identity is None:
            return
        worker = Worker(settings, mapping, graph, identity, in_turns=in_turns)
        repairer = threading.Thread(
            target=run_queued_repairs, args=(settings, mapping, graph, stop), daemon=True
        )
        repairer.start()
        try:
            while not stop.is_set():
                worker.step()
                if not repairer.is_alive() and not stop.is_set():
                    raise RuntimeError("the thread that runs repairs has crashed")
            worker.finish()
        finally:
            stop.set()
            worker.close()
            repairer.join(timeout=10)


def _await_identity(
    settings: Settings, recorded: Identity | None, graph: Graph, stop: threading.Event
) -> Identity | None:
    cluster = Cluster(settings)
    problem = None
    while not stop.is_set():
        try:
            topic = cluster.changes()
            identity = Identity(settings.name, settings.log, topic.partitions, topic.id)
            if recorded:
                if mismatch := checkpoints.mismatch(recorded, identity):
                    raise CannotRun(mismatch)
                identity = replace(identity, source=recorded.source)
            checkpoints.require(graph, identity)
            return identity
        except TryLater as error:
            if str(error) != problem:
                problem = str(error)
                log.warning("waiting", why=problem)
            stop.wait(0.5)
    return None


def _check_source(settings: Settings, mapping: ColumnMapping) -> tuple[Identity | None, bool]:
    """What Postgres has recorded, and whether one tenant's rows may lie in several partitions.

    Only repairs need Postgres, so its absence does not keep us from what Kafka holds.
    """
    try:
        if settings.external:
            if settings.has_postgres:
                with connect(settings) as postgres:
                    catalog.external_tables(postgres, mapping, settings.topics)
            return None, True
        with open_source(settings, mapping) as source:
            for table in source.tables.values():
                if catalog.without_full_identity(
                    source.postgres, table.schema, table.mapping.table
                ):
                    raise CannotRun(
                        f"{table.label} lacks REPLICA IDENTITY FULL, so its deletes cannot be "
                        "routed by tenant. Run `lineage setup`, and then `lineage verify --repair`."
                    )
            if not all(table.mapping.plain for table in source.tables.values()):
                _require_captured(settings, source.tables.values())
            # Debezium routes the number 7 and the text "7" to different partitions.
            spellings = {INTEGER_BITS.get(t.types["tenant_id"]) for t in source.tables.values()}
            return source.identity, len(spellings) > 1
    except TryLater as error:
        log.warning("starting without Postgres; repairs will wait for it", why=str(error))
        return None, True


def _require_captured(settings: Settings, tables: Iterable[SourceTable]) -> None:
    """A worker needs no access to Connect, but makes use of it."""
    try:
        running = Connector(settings).config()
    except PipelineError:
        return
    if running and (lacking := uncaptured(running, tables)):
        raise CannotRun(f"The connector does not capture {lacking[0]}. Run `lineage setup`.")
