"""A reader can meet a node while it is being deleted, and then sees some of its properties."""

from dataclasses import replace

import pytest

from pipeline.bookkeeping import checkpoints, letters, repair_queue
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun
from pipeline.graph.connection import Graph

IDENTITY = Identity("ours", "ours.changes", 1)
READERS = {
    "LineageCheckpoint": lambda graph: checkpoints.require(graph, IDENTITY),
    "LineageRepair": repair_queue.pending,
    "LineageDeadLetter": lambda graph: list(letters.find(graph)),
}


@pytest.fixture
def graph(neo):
    with Graph(neo.settings) as graph:
        graph.write(lambda tx: checkpoints.lock_partitions(tx, IDENTITY, [0]))
        graph.write(lambda tx: repair_queue.enqueue(tx, Repair(reason="why"), held_at=0, due=None))
        graph.write(lambda tx: letters.record(tx, [letters.Letter("id", "code", "reason", 1)]))
        yield graph


def test_whichever_property_has_gone_the_node_is_read_or_passed_over(neo, graph):
    for label, read in READERS.items():
        ((node,),) = neo.cypher(f"MATCH (n:{label}) RETURN properties(n)")
        assert len(read(graph)) == 1
        found = set()
        for gone in node.keys() - {"_lineage"}:
            rest = {name: value for name, value in node.items() if name != gone}
            neo.cypher(f"MATCH (n:{label}) SET n = $rest", rest=rest)
            found.add(len(read(graph)))
        assert found == {0, 1}


def test_only_a_repair_that_could_never_run_is_replaced(neo, graph):
    ((node,),) = neo.cypher("MATCH (r:LineageRepair) RETURN properties(r)")
    for gone in "nothing", *node.keys() - {"_lineage"}:
        rest = {name: value for name, value in node.items() if name != gone}
        neo.cypher("MATCH (r:LineageRepair) SET r = $rest", rest=rest)
        graph.write(repair_queue.replace_damaged)
        (queued,) = repair_queue.pending(graph)
        assert (queued.repair.reason == "why") == (gone in ("nothing", "format")), gone
        assert repair_queue.count(graph) == 1
    neo.cypher("MATCH (r:LineageRepair) SET r.format = 99 REMOVE r.due")
    graph.write(repair_queue.replace_damaged)
    assert [tuple(row) for row in neo.cypher("MATCH (r:LineageRepair) RETURN r.format")] == [(99,)]


def test_a_repair_without_our_marker_does_not_swallow_the_next_request(neo, graph):
    neo.cypher("MATCH (r:LineageRepair) REMOVE r._lineage")
    graph.write(lambda tx: repair_queue.enqueue(tx, Repair(reason="again"), held_at=0, due=None))
    assert [queued.requests for queued in repair_queue.pending(graph)] == [2]


def test_a_checkpoint_that_is_damaged_for_good_names_its_cure(neo, graph):
    neo.cypher("MATCH (c:LineageCheckpoint) REMOVE c.next_offset")
    with pytest.raises(CannotRun, match=r"'ours\.changes/0' has lost properties\. Delete it"):
        graph.write(lambda tx: checkpoints.rewind(tx, IDENTITY, 0, None))


def test_a_damaged_checkpoint_does_not_carry_its_offset_into_a_new_topic(neo, graph):
    neo.cypher("MATCH (c:LineageCheckpoint) SET c.next_offset = 7 REMOVE c.partitions")
    with pytest.raises(CannotRun, match="has lost properties"):
        graph.write(lambda tx: checkpoints.adopt(tx, replace(IDENTITY, topic_id="new"), {0: 9}))
