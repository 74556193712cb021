"""How far a partition's records may have been in the graph before."""

from neo4j import Transaction

from pipeline.bookkeeping.checkpoints import Identity
from pipeline.graph.connection import Graph


def begin(tx: Transaction, identity: Identity, partition: int, end: int) -> None:
    query = "MATCH (c:LineageCheckpoint {id: $id}) SET c.replays_to = $end"
    tx.run(query, id=identity.checkpoint_id(partition), end=end)


def end(graph: Graph, identity: Identity, partition: int) -> int:
    query = "MATCH (c:LineageCheckpoint {id: $id}) RETURN c.replays_to AS end"
    found = graph.read(query, id=identity.checkpoint_id(partition))
    return int(found[0]["end"] or 0) if found else 0
