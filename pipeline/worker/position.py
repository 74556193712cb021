"""Decides where a partition goes on from: after an assignment, an outage, a replay or a wipe."""

from dataclasses import replace

from neo4j import Transaction

from pipeline.bookkeeping import checkpoints, replays
from pipeline.bookkeeping import repair_queue as repairs
from pipeline.bookkeeping.checkpoints import Checkpoint, Identity, Mismatch
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun, TryLater
from pipeline.graph import schema
from pipeline.graph.connection import Graph, Refused
from pipeline.stream.cluster import Cluster
from pipeline.telemetry.logs import log


def require_same_topic(cluster: Cluster, identity: Identity) -> None:
    topic = cluster.changes()
    now = replace(identity, topic_id=topic.id, partitions=topic.partitions)
    if problem := checkpoints.mismatch(identity, now):
        raise Mismatch(problem)


def find_position(
    graph: Graph, cluster: Cluster, identity: Identity, partition: int, committed: int | None
) -> Checkpoint:
    """The checkpoint, lowered to the group's offset so that any Kafka tool can ask for a replay.

    It never moves forward to the group's offset, only past records that Kafka no longer has.
    """
    schema.ensure(graph)  # a lost volume takes the constraints with it
    require_same_topic(cluster, identity)
    checkpoints.require(graph, identity)

    def position(tx: Transaction) -> Checkpoint:
        checkpoint = checkpoints.rewind(tx, identity, partition, committed)
        # Read under the lock, or another writer could move the checkpoint past `end`.
        start, end = cluster.starts([partition])[partition], cluster.ends([partition])[partition]
        if checkpoint.next_offset > end:
            raise CannotRun(
                f"The graph is at offset {checkpoint.next_offset} of partition {partition}, but "
                f"the partition ends at {end}: Kafka has lost records. Run `lineage recover`."
            )
        if not checkpoint.complete_through:  # lowered, or lost with the graph
            replays.begin(tx, identity, partition, end)
        if checkpoint.next_offset >= start:
            return checkpoint
        log.warning(
            "retention or an erasure has removed records; filling in from Postgres",
            **dict(zip(("topic", "partition"), cluster.place(partition), strict=True)),
            offset=checkpoint.next_offset,
            needed=checkpoint.next_offset,
            oldest=start,
        )
        skipped = Checkpoint(partition, start, snapshot=checkpoint.snapshot)
        checkpoints.advance(tx, identity, checkpoint.next_offset, skipped)
        repair = Repair(reason="retention or an erasure removed records that the graph needed")
        repairs.enqueue(tx, repair, held_at=checkpoint.complete_through, due=None)
        return skipped

    try:
        return graph.write(position)
    except Refused as error:
        raise TryLater(str(error)) from error
