"""`lineage grow`: more partitions, with the workers running and without a new snapshot.

Tenants move between partitions, so the old ones are drained before the connector writes to the new.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import psycopg
from neo4j import Transaction
from pydantic import BaseModel

from pipeline.admin.setup import credentials
from pipeline.admin.setup.connector import await_streaming, connector_config
from pipeline.admin.setup.room import find_room
from pipeline.bookkeeping import checkpoints, repair_queue
from pipeline.bookkeeping.checkpoints import Growing, Identity
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun, PipelineError
from pipeline.evidence.history import waiting
from pipeline.graph.connection import Graph
from pipeline.limits import within
from pipeline.postgres import marks, migrations
from pipeline.postgres.connection import connect
from pipeline.postgres.history import State
from pipeline.postgres.slot import read_slot, slot_trouble
from pipeline.projections.configuration import mapping_of
from pipeline.settings import Settings
from pipeline.stream import samples
from pipeline.stream.cluster import Cluster
from pipeline.stream.connect import Connector, connector_trouble

_ROUTED_OVER = "transforms.partition.partition.topic.num"
_STALL_SECONDS = 60


class Growth(BaseModel):
    before: int
    partitions: int
    workers: int


def grow(
    settings: Settings,
    *,
    partitions: int,
    progress: Callable[[str], None] = lambda _: None,
) -> Growth:
    """If it is interrupted, running it again finishes it."""
    if not settings.log.ours:
        raise CannotRun(
            "The topics of LINEAGE_TOPICS are someone else's. Once they have added partitions, "
            "run `lineage recover`."
        )
    mapping = mapping_of(settings)
    cluster, connector = Cluster(settings), Connector(settings)
    with connect(settings) as postgres, Graph(settings) as graph:
        layout, topic = marks.require_layout(postgres, settings.name), cluster.changes()
        old = Identity(settings.name, settings.log.name, topic.partitions, topic.id, layout.source)
        with suppress(Growing):
            checkpoints.require(graph, old)
        expected = max((one.partitions for one, _ in checkpoints.read_all(graph)), default=0)
        if partitions < (least := max(topic.partitions, layout.partitions, expected)):
            raise CannotRun(f"The partition count is {least}, and can only grow.")
        running = connector.config()
        if running is None:
            raise CannotRun(connector_trouble(settings.name, None))
        if trouble := slot_trouble(settings.slot, read_slot(postgres, settings.slot)):
            raise CannotRun(trouble)
        with postgres.transaction(force_rollback=True):  # fail before anything is stopped
            planned = migrations.apply(postgres, settings, mapping, partitions)
        room = find_room(settings, cluster, connector, partitions)
        config = connector_config(settings, postgres, mapping, planned.schemas, partitions, room)
        config = credentials.admit(settings, postgres, connector, config, planned.captured).config

        before = int(running.get(_ROUTED_OVER, 0))
        if before == least and partitions > least:  # otherwise an earlier run has done this
            _stop_and_drain(settings, graph, cluster, connector, old, progress)
        try:
            if {before, topic.partitions, layout.partitions} != {partitions}:
                progress(f"Growing to {partitions} partitions")
                connector.stop()
                # The graph goes first: workers that find it ahead of the topic wait for the rest.
                graph.write(lambda tx: _expect(tx, cluster, old, partitions))
                migrations.apply(postgres, settings, mapping, partitions)
                cluster.ensure_topic(settings.changes_topic, partitions)
                connector.configure(config)
            connector.resume()
        except (PipelineError, psycopg.Error, KeyboardInterrupt) as error:
            cause = str(error).partition("\n")[0] or "Interrupted."
            raise CannotRun(
                f"{cause} The connector stays stopped until you run "
                f"`lineage grow --partitions {partitions}` again."
            ) from error
        await_streaming(settings, postgres, connector)
    return Growth(before=before, partitions=partitions, workers=len(cluster.members()))


def _stop_and_drain(
    settings: Settings,
    graph: Graph,
    cluster: Cluster,
    connector: Connector,
    identity: Identity,
    progress: Callable[[str], None],
) -> None:
    progress("Waiting for the workers to catch up")
    _drain(settings, graph, cluster, identity)  # most of it, while changes still flow
    progress("Stopping the connector")
    try:
        connector.stop()
        _drain(settings, graph, cluster, identity)
    except BaseException:
        with suppress(PipelineError):
            connector.resume()
        raise


def _drain(settings: Settings, graph: Graph, cluster: Cluster, identity: Identity) -> None:
    """Wait until the graph has all that the topic holds now."""
    ends, unapplied = cluster.ends(range(identity.partitions)), 0

    def left() -> int:
        at = {c.partition: c.next_offset for _, c in checkpoints.read_all(graph)}
        return sum(max(end - at.get(number, 0), 0) for number, end in ends.items())

    def down_to(most: int, seconds: float) -> bool:
        def over() -> bool:
            nonlocal unapplied
            unapplied = left()
            return unapplied <= most or not cluster.members()

        within(seconds, over, progress=lambda: unapplied)
        return unapplied <= most

    if down_to(len(ends), _STALL_SECONDS) and not down_to(0, 1):
        # An exactly-once connector ends on commit markers, which no checkpoint reaches.
        last = {r.partition(): r.offset() or 0 for r in samples.latest(settings, cluster)}
        ends = {number: min(end, last.get(number, end) + 1) for number, end in ends.items()}
        down_to(0, _STALL_SECONDS)
    if unapplied := left():  # a worker may have finished just as it left
        raise CannotRun(
            f"No worker is applying the {unapplied:,} records that have to go first. "
            "Start `lineage run`, or see `lineage status`, and run this again."
        )
    _drain_history(settings, graph, cluster)


def _drain_history(settings: Settings, graph: Graph, cluster: Cluster) -> None:
    """It has to get as far as the workers, or it could meet a row's changes out of order."""
    topic = cluster.changes().id
    ends = {f"{topic}:{c.partition}": c.next_offset for _, c in checkpoints.read_all(graph)}

    def reached(state: State) -> bool:
        is_ours = state.pipeline == settings.name
        return not is_ours or all(state.offsets.get(at, 0) >= end for at, end in ends.items())

    with connect(settings) as postgres:
        if why := waiting.until(settings, postgres, reached):
            raise CannotRun(f"History has to be sealed first. {why}")


def _expect(tx: Transaction, cluster: Cluster, old: Identity, partitions: int) -> None:
    new, held_at = replace(old, partitions=partitions), read_freshness(tx).through
    checkpoints.lock_partitions(tx, new, range(partitions))
    checkpoints.adopt(tx, new, cluster.ends(range(old.partitions)))
    # A replay reads a tenant's old and new partition in any order. This mark sets that right.
    repair_queue.enqueue(tx, Repair(reason="partitions were added"), held_at=held_at, due=None)
