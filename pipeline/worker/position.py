"""Decides where a partition goes on from: after an assignment, an outage, a replay or a wipe."""

from collections.abc import Iterable
from dataclasses import replace

from neo4j import Transaction

from pipeline.bookkeeping import checkpoints, repair_queue, replays
from pipeline.bookkeeping.checkpoints import Checkpoint, Identity, Mismatch
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun, TryLater
from pipeline.graph import schema
from pipeline.graph.connection import Graph, Refused
from pipeline.stream.cluster import Cluster
from pipeline.telemetry.logs import log
from pipeline.worker.partition import Partition


class Positions:
    def __init__(self, graph: Graph, cluster: Cluster, identity: Identity) -> None:
        self._graph, self._cluster, self._identity = graph, cluster, identity
        self.starts, self.ends = cluster.starts, cluster.ends

    def stored(self) -> dict[int, Checkpoint]:
        """Raises Mismatch if the topic or the graph is no longer ours."""
        topic = self._cluster.changes()
        now = replace(self._identity, topic_id=topic.id, partitions=topic.partitions)
        if problem := checkpoints.mismatch(self._identity, now):
            raise Mismatch(problem)
        return {one.partition: one for one in checkpoints.require(self._graph, self._identity)}

    def find(self, partition: int, committed: int | None) -> Checkpoint:
        """The checkpoint, lowered to the group's offset, so any Kafka tool can ask for a replay.

        It never moves forward to the group's offset, only past records that Kafka no longer has.
        """
        graph, cluster, identity = self._graph, self._cluster, self._identity
        schema.ensure(graph)  # a lost volume takes the constraints with it
        self.stored()

        def position(tx: Transaction) -> Checkpoint:
            checkpoint = checkpoints.rewind(tx, identity, partition, committed)
            # Read under the lock, or another writer could move the checkpoint past `end`.
            start, end = (
                cluster.starts([partition])[partition],
                cluster.ends([partition])[partition],
            )
            if checkpoint.next_offset > end:
                raise CannotRun(
                    f"The graph is at offset {checkpoint.next_offset} of partition {partition}, "
                    f"but it ends at {end}: Kafka has lost records. Run `lineage recover`."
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
            repair_queue.enqueue(tx, repair, held_at=checkpoint.complete_through, due=None)
            return skipped

        try:
            return graph.write(position)
        except Refused as error:
            raise TryLater(str(error)) from error

    def claim_what_is_read(self, partitions: Iterable[Partition]) -> None:
        """In place of marks: a partition is read through the moment at which we saw its end.

        Raises Fenced if a checkpoint has moved.
        """
        graph, cluster, identity = self._graph, self._cluster, self._identity
        active = {partition.number: partition for partition in partitions if partition.checkpoint}
        if aimless := [number for number, partition in active.items() if partition.goal is None]:
            now = graph.now()
            for number, end in cluster.ends(aimless).items():
                active[number].goal = now, end
        claims = {}
        for number, partition in sorted(active.items()):
            assert partition.checkpoint
            assert partition.goal
            moment, end = partition.goal
            # A transaction's commit marker takes an offset, which no checkpoint ever reaches.
            drained = not partition.records and partition.end_seen >= end
            if partition.checkpoint.next_offset >= end or drained:
                claims[number] = replace(partition.checkpoint, complete_through=moment)

        def write(tx: Transaction) -> None:
            for claim in claims.values():
                checkpoints.advance(tx, identity, claim.next_offset, claim)

        if claims:
            graph.write(write)
        for number, claim in claims.items():
            active[number].checkpoint, active[number].goal = claim, None
