"""The writer's shortcuts give the graph that the long way gives."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from pipeline.bookkeeping import checkpoints, repair_queue
from pipeline.bookkeeping.checkpoints import Checkpoint, Identity
from pipeline.changes.mapping import EXTRAS, REFERENCE, Extras
from pipeline.graph import schema, stored, writer
from pipeline.graph.connection import Graph
from pipeline.graph.parameters import Columns
from pipeline.projections.edits import Edits
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.settings import Settings
from pipeline.worker.fold.ahead import Ahead
from pipeline.worker.fold.batch import Batch
from tests.support.engine import Engine
from tests.support.events import event, records
from tests.support.rig import BLOCKED
from tests.support.stores import GraphDatabase
from tests.support.waiting import until

IDENTITY = Identity("t", "t.changes", 2, "topic")
LINK = {"id": str(uuid.UUID(int=1)), "tenant_id": "a", "relation": "invoked"}
TIME = {"created_at": "1969-12-31T23:59:59.000001Z"}


def outcome(key, op="c", **row):
    return event("outcomes", op, None, {"outcome_id": key, "tenant_id": "a"} | TIME | row)


def link(op, before, after, **more):
    rows = (ends and {"source_id": ends[0], "target_id": ends[1]} for ends in (before, after))
    return event("agent_lineage_links", op, *(row and LINK | TIME | row | more for row in rows))


class Pipeline:
    def __init__(self, rig, graph):
        self.rig, self.graph = rig, graph
        self.engine = Engine(rig.settings, REFERENCE, graph, IDENTITY)
        self.at = [Checkpoint(0), Checkpoint(1)]
        rig.cypher("MATCH (n) DETACH DELETE n")
        graph.write(lambda tx: checkpoints.lock_partitions(tx, IDENTITY, [0, 1]))

    def part(self, partition, *events):
        return records(events, self.at[partition].next_offset, partition), self.at[partition]

    def apply(self, *events, partition=0):
        self.at[partition] = self.engine.apply(*self.part(partition, *events))

    def edges(self):
        return sorted(self.rig.cypher("MATCH (a)-->(b) RETURN a.outcome_id, b.outcome_id"))


@pytest.fixture(scope="module")
def services(stack):
    with GraphDatabase(stack) as rig, Graph(rig.settings) as graph:
        schema.ensure(graph)
        yield rig, graph


@pytest.fixture
def pipeline(services):
    return Pipeline(*services)


def test_an_old_insert_beside_a_newer_edge_is_set_right_by_the_update_that_follows(pipeline):
    pipeline.apply(link("u", "ab", "cd"))  # as a rebuild that ran ahead of the log leaves it
    pipeline.apply(outcome("a"), link("c", None, "ab"))
    pipeline.apply(link("u", "ab", "cd"))
    assert pipeline.edges() == [("c", "d")]


@pytest.mark.parametrize("old_ends", ["ab", "bd"])
def test_an_old_escalation_beside_its_newer_version_is_not_counted_for_good(pipeline, old_ends):
    def by_agents(keys):
        return [outcome(key, source_type="agent", source_id=key) for key in keys]

    update = link("u", old_ends, "ac", relation="escalated-to")
    pipeline.apply(*by_agents("ac"), update)
    pipeline.apply(*by_agents("bd"), link("c", None, old_ends, relation="escalated-to"))
    pipeline.apply(update)
    counts = "MATCH (a)-[r:CAN_ESCALATE_TO]->(b) RETURN a.agent_id, b.agent_id, r.observed_count"
    assert pipeline.rig.cypher(counts) == [("a", "c", 1)]


def test_an_insert_that_is_updated_in_its_batch_replaces_the_edge_that_is_there(pipeline):
    pipeline.apply(link("c", None, "ab"))
    pipeline.apply(outcome("c"), link("c", None, "ab"), link("u", "ab", "cd"))
    assert pipeline.edges() == [("c", "d")]
    pipeline.apply(outcome("e"), link("d", "cd", None), link("c", None, "ef"))
    assert pipeline.edges() == [("e", "f")]


def test_a_repeat_writes_nothing_unless_the_graph_differs(pipeline):
    events = outcome("a", status="ok"), link("c", None, "ab")
    pipeline.apply(*events)
    right = pipeline.rig.graph()

    def hold(tx):
        tx.run("MATCH (n:Outcome)-[r]->() SET n.held = 1, r.held = 1 REMOVE n.held, r.held")
        pool.submit(pipeline.apply, *events).result(20)  # a write would wait for these locks

    with ThreadPoolExecutor() as pool:
        pipeline.graph.write(hold)
    pipeline.rig.cypher("MATCH (n:Outcome)-[r]->() SET n.status = 'x', r.more = 1")
    pipeline.apply(*events)
    assert pipeline.rig.graph() == right


def test_a_number_that_changes_only_its_type_is_written(pipeline):
    for number in 1, 1.0:
        edits = Edits()
        row = {"outcome_id": "x", "tenant_id": "a", EXTRAS: Extras(score=number)}
        edits.put(OUTCOMES, "x", "a", row, inserted=True)
        pipeline.graph.write(lambda tx, edits=edits: writer.write(tx, edits))
    assert type(pipeline.rig.node("x")["score"]) is float


@pytest.mark.parametrize("extras", [{}, {"sources": 7, "a`b": "c"}], ids=["columns", "maps"])
def test_new_rows_keep_their_own_properties_whichever_the_others_have(pipeline, extras):
    full = dict.fromkeys(OUTCOMES.columns, "") | TIME | {"ended_at": 0, EXTRAS: Extras(extras)}
    flow = TIME | {"context": '{"correlation_id": "f"}', EXTRAS: Extras(extras)}
    edits = Edits()
    for key, row in {"x": {}, "y": full, "z": {"status": "ok"}}.items():
        edits.put(OUTCOMES, key, "a", row | {"outcome_id": key, "tenant_id": "a"}, inserted=True)
    for key, row in {"1": {}, "2": flow, "3": {"relation": "governed-by"}}.items():
        ends = {"id": key, "source_id": "x", "target_id": "y" if row else "z"}
        edits.put(LINKS, key, "a", LINK | ends | row, inserted=True)
    pipeline.graph.write(lambda tx: writer.write(tx, edits))

    for table in OUTCOMES, LINKS:
        puts = edits.puts[table]
        held = stored.scan(pipeline.graph, table.kinds, None)
        assert {one.key: (tuple(one.shape or ()), one.properties) for one in held} == {
            key: (put.edge or (), put.properties) for key, put in puts.items()
        }
        columns = Columns(table.kinds[0], (put.properties for put in puts.values()))
        assert ("maps" in columns.creating("(new", ")")) == bool(extras)


def test_a_node_that_another_worker_creates_meanwhile_is_filled_in(pipeline):
    edits = Edits()
    edits.put(OUTCOMES, "x", "a", {"outcome_id": "x", "tenant_id": "a"}, inserted=True)

    def create(tx):
        tx.run("CREATE (:Outcome {outcome_id: 'x', placeholder: true})").consume()
        writing = pool.submit(pipeline.graph.write, lambda tx: writer.write(tx, edits))
        until(lambda: pipeline.rig.cypher(BLOCKED))
        return writing

    with ThreadPoolExecutor() as pool:
        pipeline.graph.write(create).result()
    assert pipeline.rig.node("x") == {"outcome_id": "x", "tenant_id": "a"}


def insert(pipeline, table, *rows):
    edits = Edits()
    for row in rows:
        edits.put(table, table.key_of(row), "a", row, inserted=True)
    pipeline.graph.write(lambda tx: writer.write(tx, edits))


def link_row(number, ends, **more):
    return LINK | {"id": str(number), "source_id": ends[0], "target_id": ends[1]} | more


AGENTS_LINK = {"relation": "depends-on", "source_type": "agent", "target_type": "agent"}


@pytest.mark.parametrize(("ends", "more"), [("ab", {}), ("aa", {}), ("ab", AGENTS_LINK)])
def test_an_insert_that_repeats_an_edge_adds_none(pipeline, ends, more):
    insert(pipeline, LINKS, link_row(1, ends, **more))
    insert(pipeline, LINKS, link_row(2, "cd", **more), link_row(1, ends, **more))
    insert(pipeline, LINKS, link_row(3, ends, **more))  # a second link is no repeat
    ids = pipeline.rig.cypher("MATCH ()-[r]->() RETURN r.link_id AS id ORDER BY id")
    assert ids == [("1",), ("2",), ("3",)]


def test_partitions_that_share_a_key_or_have_moved_on_are_not_written_together(pipeline):
    ours, theirs = pipeline.part(0, outcome("x")), pipeline.part(1, outcome("x", tenant_id="b"))
    assert pipeline.engine.apply_together([ours, theirs]) is None
    stale = pipeline.part(1, outcome("y", tenant_id="b"))
    pipeline.apply(outcome("z", tenant_id="b"), partition=1)
    assert pipeline.engine.apply_together([ours, stale]) is None
    assert pipeline.rig.checkpoints() == {0: 0, 1: 1}
    assert (pipeline.rig.node("x"), repair_queue.count(pipeline.graph)) == (None, 0)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_batch_that_was_folded_ahead_is_used_only_if_it_comes(size):
    log, at = records([outcome(key) for key in "bcd"], 1), Checkpoint(0, 1)
    ahead = Ahead(partial(Batch, settings=Settings(), mapping=REFERENCE))
    ahead.begin(log[:2], at)
    batch = ahead.get(log[:size], at)
    assert (batch.checkpoint.next_offset, [*batch.edits.puts[OUTCOMES]]) == (
        1 + size,
        [*"bcd"[:size]],
    )


def test_a_rewind_forgets_the_columns_but_not_the_mapping(pipeline):
    known = Checkpoint(0, 5, columns={"outcomes": "0ther,outcome_id,status"})
    pipeline.graph.write(lambda tx: checkpoints.advance(tx, IDENTITY, 0, known))
    for reasons in ["the table's mapping changed"], []:
        pipeline.rig.cypher("MATCH (r:LineageRepair) DELETE r")
        pipeline.at[0] = pipeline.graph.write(lambda tx: checkpoints.rewind(tx, IDENTITY, 0, 0))
        pipeline.apply(outcome("x", **dict.fromkeys(reasons and ["summary"], "")))
        assert [queued.repair.reason for queued in repair_queue.pending(pipeline.graph)] == reasons
