"""One worker's life: wait for the services, consume until told to stop, leave the group."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from pipeline.bookkeeping import checkpoints
from pipeline.bookkeeping.checkpoints import Identity, Mismatch
from pipeline.bookkeeping.coverage import uncaptured
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import CannotRun, PipelineError, TryLater
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog
from pipeline.postgres.connection import connect
from pipeline.postgres.fitting import INTEGER_BITS
from pipeline.postgres.source import SourceTable
from pipeline.reconcile.sides import open_source
from pipeline.settings import Settings
from pipeline.settings.guarantees import Log
from pipeline.settings.interpreter import tune_for_bulk
from pipeline.stream.cluster import Cluster
from pipeline.stream.connect import Connector
from pipeline.telemetry.health import Pulse
from pipeline.telemetry.logs import log
from pipeline.worker.repairing import run_queued_repairs
from pipeline.worker.run.assembly import assemble
from pipeline.worker.self_check import SelfCheck


def work(
    settings: Settings, mapping: ColumnMapping, stop: threading.Event, pulse: Pulse | None = None
) -> None:
    """Returns once `stop` is set. Raises CannotRun when a person is needed."""
    pulse = pulse or Pulse()
    tune_for_bulk()
    with Graph(settings) as graph:
        found = _await_identity(settings, mapping, graph, stop, pulse)
        if found is None:
            return
        with _beside(settings, mapping, graph, stop) as crashes:
            while found:
                worker = assemble(settings, mapping, graph, *found, pulse)
                with closing(worker), suppress(Mismatch):
                    while not stop.is_set():
                        worker.step()
                        if crashes:
                            raise crashes[0]
                    pulse.unready = "stopping"
                    worker.finish()
                    return
                # `lineage grow` leaves a log that we can follow. Any other change raises again.
                pulse.unready = "the log has changed"
                found = _await_identity(settings, mapping, graph, stop, pulse)


@contextmanager
def _beside(
    settings: Settings, mapping: ColumnMapping, graph: Graph, stop: threading.Event
) -> Iterator[list[Exception]]:
    """Runs repairs and the self-check in threads. The list gets an exception that ends one."""
    crashes: list[Exception] = []
    jobs: list[Callable[[], None]] = [partial(run_queued_repairs, settings, mapping, graph, stop)]
    if settings.has_postgres and settings.self_check_share:
        jobs.append(SelfCheck(settings, mapping, graph, stop).run)

    def run(job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            crashes.append(error)

    threads = [threading.Thread(target=run, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield crashes
    finally:
        stop.set()
        for thread in threads:
            thread.join(timeout=10)


def _await_identity(
    settings: Settings, mapping: ColumnMapping, graph: Graph, stop: threading.Event, pulse: Pulse
) -> tuple[Identity, Log] | None:
    """None if stopped."""
    recorded, guarantees = _check_source(settings, mapping)
    cluster = Cluster(settings)
    while not stop.is_set():
        pulse.beat()
        try:
            # Kafka, Postgres, then the graph: the reverse of the order in which they grow.
            topic = cluster.changes()
            cluster.require_worker_rights()
            if recorded and recorded.partitions != topic.partitions:
                recorded, guarantees = _check_source(settings, mapping)
            source = recorded.source if recorded else None
            identity = Identity(
                settings.name, settings.log.name, topic.partitions, topic.id, source
            )
            checkpoints.require(graph, identity)
            if recorded and (mismatch := checkpoints.mismatch(recorded, identity)):
                raise CannotRun(mismatch)
            return identity, guarantees
        except TryLater as error:
            if str(error) != pulse.unready:
                pulse.unready = str(error)
                log.warning("waiting", why=pulse.unready)
            stop.wait(0.5)
    return None


def _check_source(settings: Settings, mapping: ColumnMapping) -> tuple[Identity | None, Log]:
    """What Postgres has recorded, and what the log guarantees for its tables.

    Only repairs need Postgres, so its absence does not keep us from what Kafka holds.
    """
    unsure = replace(settings.log, one_writer_per_tenant=False)
    try:
        if not settings.log.ours:
            if settings.has_postgres:
                with connect(settings) as postgres:
                    catalog.external_tables(postgres, mapping, settings.topics)
            return None, unsure
        # In an upgrade, workers start before setup has migrated memory's tables.
        with open_source(settings, mapping, optional=False) as source:
            for table in source.tables.values():
                # Every new partition lacks it at first.
                if catalog.without_full_identity(
                    source.postgres, table.schema, table.mapping.table
                ):
                    log.warning(
                        f"{table.label} lacks REPLICA IDENTITY FULL, so each delete takes a "
                        "repair. Run `lineage setup`."
                    )
            if not all(table.mapping.plain for table in source.tables.values()):
                _require_captured(settings, source.tables.values())
            # Debezium routes the number 7 and the text "7" to different partitions.
            spellings = {INTEGER_BITS.get(t.types["tenant_id"]) for t in source.tables.values()}
            if catalog.families(source.postgres):
                spellings.add(None)  # their tenants are text
            return source.identity, unsure if len(spellings) > 1 else settings.log
    except TryLater as error:
        log.warning("starting without Postgres; repairs will wait for it", why=str(error))
        return None, unsure


def _require_captured(settings: Settings, tables: Iterable[SourceTable]) -> None:
    """A worker needs no access to Connect, but makes use of it."""
    try:
        running = Connector(settings).config()
    except PipelineError:
        return
    if running and (lacking := uncaptured(running, tables)):
        raise CannotRun(f"The connector does not capture {lacking[0]}. Run `lineage setup`.")
