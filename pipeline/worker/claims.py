"""Freshness without marks: a partition is read through the moment at which we saw its end."""

from collections.abc import Iterable
from dataclasses import replace

from neo4j import Transaction

from pipeline.bookkeeping import checkpoints
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.graph.connection import Graph
from pipeline.stream.cluster import Cluster
from pipeline.worker.partition import Partition


def claim_what_is_read(
    graph: Graph, cluster: Cluster, identity: Identity, partitions: Iterable[Partition]
) -> None:
    """Raises Fenced if a checkpoint has moved."""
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
