"""Two writers meet at one node."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.bookkeeping import checkpoints
from pipeline.bookkeeping import repair_queue as repairs
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.marks import Repair
from pipeline.graph import memory_schema, schema, writer
from pipeline.graph.connection import Graph
from pipeline.projections.edits import Edits
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.projections.registry import AGENTS
from tests.support.rig import BLOCKED, until

LINK = {"tenant_id": "a", "source_id": "x", "target_id": "y", "relation": "invoked"}
DEPENDS = LINK | {"relation": "depends-on", "source_type": "agent", "target_type": "tool"}


def put(table, key, row):
    edits = Edits()
    edits.put(table, key, row["tenant_id"], row)
    return lambda tx: writer.write(tx, edits, derive=False)


def enqueue(tx):
    repairs.enqueue(tx, Repair(reason="a test"), held_at=0, due=None)


def lock(tx):
    checkpoints.lock_partitions(tx, Identity("t", "t.changes", 1), [0])


@pytest.mark.parametrize(
    ("before", "write", "kept"),
    [
        (
            put(LINKS, "1", LINK | {"id": "1"}),
            put(OUTCOMES, "x", {"outcome_id": "x", "tenant_id": "b"}),
            "(:Outcome {tenant_id: 'b'})",
        ),
        (
            put(LINKS, "1", DEPENDS | {"id": "1"}),
            put(AGENTS, "agent:a:x", {"agent_id": "x", "tenant_id": "a", "name": "X"}),
            "(:Agent {name: 'X'})",
        ),
        (put(LINKS, "1", LINK | {"id": "1"}), put(LINKS, "2", LINK | {"id": "2"}), "()-->()"),
        (enqueue, enqueue, "(:LineageRepair {requests: 1})"),
        (lock, lock, "(:LineageCheckpoint)"),
    ],
    ids=["outcome", "agent", "link", "repair", "checkpoint"],
)
def test_a_write_that_waited_for_a_delete_is_not_lost(bare, before, write, kept):
    """Neo4j ignores a write to a node that was deleted while the writer waited for its lock."""
    with Graph(bare.settings) as graph, ThreadPoolExecutor() as pool:
        schema.ensure(graph)
        graph.write(before)

        def delete(tx):
            tx.run("MATCH (n) DETACH DELETE n").consume()
            writing = pool.submit(graph.write, write)
            until(lambda: bare.cypher(BLOCKED))
            return writing

        graph.write(delete).result()
    assert bare.cypher(f"MATCH {kept} RETURN count(*)") == [(1,)]


def test_setup_and_a_worker_mark_each_migration_once_between_them(bare):
    with Graph(bare.settings) as graph, ThreadPoolExecutor() as pool:
        schema.ensure(graph)

        def first(tx):
            memory_schema._mark_migrations(tx)
            second = pool.submit(graph.write, memory_schema._mark_migrations)
            until(lambda: second.done() or bare.cypher(BLOCKED))
            return second

        graph.write(first).result()
    left = bare.cypher("MATCH (n) RETURN n.name ORDER BY n.name")
    assert left == [(name,) for name in memory_schema.MIGRATIONS]
