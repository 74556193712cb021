"""Two writers meet at one node."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from pipeline.bookkeeping import checkpoints, repair_queue
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.marks import Repair
from pipeline.graph import schema, writer
from pipeline.graph.connection import Graph
from pipeline.projections.edits import Edits
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.projections.memory import FAMILY
from pipeline.projections.registry import AGENTS
from tests.support.rig import BLOCKED
from tests.support.waiting import until

LINK = {"tenant_id": "a", "source_id": "x", "target_id": "y", "relation": "invoked"}
DEPENDS = LINK | {"relation": "depends-on", "source_type": "agent", "target_type": "tool"}


def put(table, key, row):
    edits = Edits()
    edits.put(table, key, row["tenant_id"], row)
    return lambda tx: writer.write(tx, edits)


def enqueue(tx):
    repair_queue.enqueue(tx, Repair(reason="a test"), held_at=0, due=None)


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
def test_a_write_that_waited_for_a_delete_is_not_lost(neo, before, write, kept):
    """Neo4j ignores a write to a node that was deleted while the writer waited for its lock."""
    with Graph(neo.settings) as graph, ThreadPoolExecutor() as pool:
        schema.ensure(graph)
        graph.write(before)

        def delete(tx):
            tx.run("MATCH (n) DETACH DELETE n").consume()
            writing = pool.submit(graph.write, write)
            until(lambda: neo.cypher(BLOCKED))
            return writing

        graph.write(delete).result()
    assert neo.cypher(f"MATCH {kept} RETURN count(*)") == [(1,)]


def test_setup_and_a_worker_mark_each_migration_once_between_them(neo):
    mark = partial(schema._mark_migrations, names=[*FAMILY.graph_migrations])
    with Graph(neo.settings) as graph, ThreadPoolExecutor() as pool:
        schema.ensure(graph)

        def first(tx):
            mark(tx)
            second = pool.submit(graph.write, mark)
            until(lambda: second.done() or neo.cypher(BLOCKED))
            return second

        graph.write(first).result()
    left = neo.cypher("MATCH (n) RETURN n.name ORDER BY n.name")
    assert left == [(name,) for name in FAMILY.graph_migrations]
