"""A reader can meet a node while it is being deleted, and then sees some of its properties."""

from dataclasses import replace

import pytest

from pipeline.bookkeeping import checkpoints, letters
from pipeline.bookkeeping import repair_queue as repairs
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun
from pipeline.graph.connection import Graph

IDENTITY = Identity("ours", "ours.changes", 1)
READERS = {
    "LineageCheckpoint": lambda graph: checkpoints.require(graph, IDENTITY),
    "LineageRepair": repairs.pending,
    "LineageDeadLetter": lambda graph: list(letters.find(graph)),
}


@pytest.fixture
def graph(bare):
    with Graph(bare.settings) as graph:
        graph.write(lambda tx: checkpoints.lock_partitions(tx, IDENTITY, [0]))
        graph.write(lambda tx: repairs.enqueue(tx, Repair(reason="why"), held_at=0, due=None))
        graph.write(lambda tx: letters.record(tx, [letters.Letter("id", "code", "reason", 1)]))
        yield graph


def test_whichever_property_has_gone_the_node_is_read_or_passed_over(bare, graph):
    for label, read in READERS.items():
        ((node,),) = bare.cypher(f"MATCH (n:{label}) RETURN properties(n)")
        assert len(read(graph)) == 1
        found = set()
        for gone in node.keys() - {"_lineage"}:
            rest = {name: value for name, value in node.items() if name != gone}
            bare.cypher(f"MATCH (n:{label}) SET n = $rest", rest=rest)
            found.add(len(read(graph)))
        assert found == {0, 1}


def test_only_a_repair_that_could_never_run_is_replaced(bare, graph):
    ((node,),) = bare.cypher("MATCH (r:LineageRepair) RETURN properties(r)")
    for gone in "nothing", *node.keys() - {"_lineage"}:
        rest = {name: value for name, value in node.items() if name != gone}
        bare.cypher("MATCH (r:LineageRepair) SET r = $rest", rest=rest)
        graph.write(repairs.replace_damaged)
        (queued,) = repairs.pending(graph)
        assert (queued.repair.reason == "why") == (gone in ("nothing", "format")), gone
        assert repairs.count(graph) == 1
    bare.cypher("MATCH (r:LineageRepair) SET r.format = 99 REMOVE r.due")
    graph.write(repairs.replace_damaged)
    assert [tuple(row) for row in bare.cypher("MATCH (r:LineageRepair) RETURN r.format")] == [(99,)]


def test_a_repair_without_our_marker_does_not_swallow_the_next_request(bare, graph):
    bare.cypher("MATCH (r:LineageRepair) REMOVE r._lineage")
    graph.write(lambda tx: repairs.enqueue(tx, Repair(reason="again"), held_at=0, due=None))
    assert [queued.requests for queued in repairs.pending(graph)] == [2]


def test_a_checkpoint_that_is_damaged_for_good_names_its_cure(bare, graph):
    bare.cypher("MATCH (c:LineageCheckpoint) REMOVE c.next_offset")
    with pytest.raises(CannotRun, match=r"'ours\.changes/0' has lost properties\. Delete it"):
        graph.write(lambda tx: checkpoints.rewind(tx, IDENTITY, 0, None))


def test_a_damaged_checkpoint_does_not_carry_its_offset_into_a_new_topic(bare, graph):
    bare.cypher("MATCH (c:LineageCheckpoint) SET c.next_offset = 7 REMOVE c.partitions")
    with pytest.raises(CannotRun, match="has lost properties"):
        graph.write(lambda tx: checkpoints.adopt(tx, replace(IDENTITY, topic_id="new"), {0: 9}))
