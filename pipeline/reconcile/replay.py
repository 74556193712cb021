"""`lineage replay`: lowers the checkpoints, which running workers notice within a second."""

from datetime import datetime
from functools import partial
from typing import Literal

from neo4j import Transaction
from pydantic import BaseModel

from pipeline.bookkeeping import checkpoints, repair_queue
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.marks import Repair
from pipeline.changes.routing import partition_of
from pipeline.errors import CannotRun
from pipeline.graph import schema, stored, sweep
from pipeline.graph.connection import Graph
from pipeline.projections.kinds import Kind
from pipeline.reconcile.lease import Lease
from pipeline.reconcile.repair import recount
from pipeline.reconcile.sides import Progress, no_progress
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster

Start = Literal["earliest"] | datetime | int


class Move(BaseModel):
    partition: int
    checkpoint: int
    offset: int  # where it goes on from; never past the checkpoint
    records: int
    expired: bool  # retention has removed some of what was asked for


class Replay(BaseModel):
    partitions: list[Move]
    wipe: bool
    dry_run: bool
    fills_in_from_postgres: bool
    workers: int


def replay(
    settings: Settings,
    start: Start,
    *,
    partition: int | None = None,
    wipe: bool = False,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> Replay:
    cluster = Cluster(settings)
    topic = cluster.changes()
    identity = Identity(settings.name, settings.log.name, topic.partitions, topic.id)
    if partition is not None and not 0 <= partition < topic.partitions:
        raise CannotRun(f"The log has the partitions 0 to {topic.partitions - 1}.")
    if settings.log.ordered_by != "tenant" and wipe and partition is not None:
        raise CannotRun("External topics spread a tenant over all partitions, so wipe all or none.")
    chosen = list(range(topic.partitions)) if partition is None else [partition]
    with Graph(settings) as graph:
        at = {c.partition: c.next_offset for c in checkpoints.require(graph, identity)}
        moves = _plan(cluster, start, {number: at.get(number, 0) for number in chosen})
        # Only the whole log can refill a wiped graph.
        partial_log = partition is not None or any(move.offset > 0 for move in moves)
        if wipe and partial_log and not settings.has_postgres:
            raise CannotRun("Without Postgres, only a replay from earliest can fill a wiped graph.")
        expired = any(move.expired for move in moves)
        if wipe and expired and not settings.has_postgres:
            raise CannotRun("Retention has removed records, and without Postgres they are lost.")
        # Without marks, going through the log again undoes repairs.
        repairs_again = not settings.log.carries_marks and settings.has_postgres

        def rewind(tx: Transaction) -> None:
            for move in moves:
                checkpoints.rewind(tx, identity, move.partition, move.offset)

        if not dry_run:
            schema.ensure(graph)
            if wipe:
                with Lease(graph, Repair(reason="the graph was wiped")) as lease:
                    _wipe(graph, identity, partition, lease, progress)
                    graph.write(rewind)
                    if not partial_log:
                        lease.finish(lease.take())
            else:
                graph.write(rewind)
            if repairs_again:
                repair = Repair(reason="external topics were replayed")
                graph.write(lambda tx: repair_queue.enqueue(tx, repair, held_at=0, due=None))
            cluster.reset_offsets({move.partition: move.offset for move in moves})
    return Replay(
        partitions=moves,
        wipe=wipe,
        dry_run=dry_run,
        fills_in_from_postgres=settings.has_postgres and (expired or (wipe and partial_log)),
        workers=len(cluster.members()),
    )


def _plan(cluster: Cluster, start: Start, at: dict[int, int]) -> list[Move]:
    oldest, ends = cluster.starts(at), cluster.ends(at)
    if isinstance(start, datetime):
        found = cluster.offsets_at(at, max(int(start.timestamp() * 1000), 0))
        # If the oldest record is the first after that time, earlier ones may have been too.
        wanted = {p: 0 if offset == oldest[p] else offset for p, offset in found.items()}
    else:
        wanted = dict.fromkeys(at, start if isinstance(start, int) else 0)
    offsets = {p: min(wanted[p], at[p]) for p in at}
    return [
        Move(
            partition=p,
            checkpoint=at[p],
            offset=offset,
            records=max(ends[p] - max(offset, oldest[p]), 0),
            expired=offset < oldest[p],
        )
        for p, offset in offsets.items()
    ]


def _wipe(
    graph: Graph, identity: Identity, partition: int | None, lease: Lease, progress: Progress
) -> None:
    """While the repair is queued, answers claim nothing; if we die, a worker fills in."""

    def wipe(kind: Kind, only: list[str] | None, most: int, tx: Transaction) -> tuple[int, bool]:
        checkpoints.lock_partitions(tx, identity, range(identity.partitions))
        lease.queue_and_take(tx, held_at=0)  # each time: if we stall, a worker may finish it
        return sweep.wipe_chunk(tx, kind, only, most)

    for name, kinds in reversed(stored.kinds_in_use(graph).items()):
        for kind in reversed(kinds):
            only = None
            if partition is not None:
                tenants = sweep.tenants(graph, kind)
                only = [t for t in tenants if partition_of(t, identity.partitions) == partition]
            most, more = sweep.CHUNK, True
            while more:
                removed, more = graph.write(partial(wipe, kind, only, most))
                most = min(2 * removed, sweep.CHUNK)  # fewer where rows are large
                progress(f"wiping {name}", removed)
    recount(graph, identity, None)  # workers may have counted on between our chunks
