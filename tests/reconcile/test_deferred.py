"""Events that reach one partition and concern others, with each partition in turn ahead."""

import json
import secrets
from datetime import datetime

import pytest

from pipeline.bookkeeping import checkpoints, repair_queue
from pipeline.bookkeeping.waiting import Mark
from pipeline.changes.mapping import REFERENCE
from pipeline.changes.marks import Repair
from pipeline.graph.connection import Graph
from pipeline.reconcile.lease import Lease
from tests.support.engine import Engine
from tests.support.events import event
from tests.support.waiting import until

# In one history: a truncate, tenants that change or are NULL, and keys that another tenant reuses.
HISTORY = """
INSERT INTO outcomes (outcome_id, tenant_id) VALUES
    ('t1', 'a'), ('t2', 'b'), ('t3', 'c'), ('t4', 'd');
TRUNCATE outcomes;
INSERT INTO outcomes (outcome_id, tenant_id) VALUES
    ('t2', 'b'), ('moved', 'a'), ('back', 'a'), ('gone', 'a'), ('reused', 'a'), ('nulled', 'a'),
    ('adopted', NULL);
UPDATE outcomes SET status = 'second version';
UPDATE outcomes SET tenant_id = 'b' WHERE outcome_id IN ('moved', 'back', 'gone');
UPDATE outcomes SET tenant_id = 'a', status = 'home' WHERE outcome_id = 'back';
UPDATE outcomes SET tenant_id = NULL WHERE outcome_id = 'nulled';
UPDATE outcomes SET tenant_id = 'b' WHERE outcome_id = 'adopted';
DELETE FROM outcomes WHERE outcome_id IN ('gone', 'reused');
INSERT INTO outcomes (outcome_id, tenant_id) VALUES ('reused', 'b');
INSERT INTO agent_lineage_links (id, tenant_id, source_id, target_id, relation) VALUES
    ('00000000-0000-0000-0000-000000000001', 'a', 'p', 'moved', 'invoked'),
    ('00000000-0000-0000-0000-000000000002', 'a', 'q', 'reused', 'invoked');
UPDATE agent_lineage_links SET tenant_id = 'b', source_id = 'r' WHERE source_id = 'p';
DELETE FROM agent_lineage_links WHERE source_id = 'q';
INSERT INTO agent_lineage_links (id, tenant_id, source_id, target_id, relation) VALUES
    ('00000000-0000-0000-0000-000000000002', 'b', 's', 'reused', 'governed-by');
INSERT INTO outcomes (outcome_id, tenant_id) VALUES ('the end', 'a'), ('the end too', 'b')
"""


def apply_in_order(rig, order):
    """Do the workers' job for one whole partition after another, and then stop, as in a crash."""
    with Graph(rig.settings) as graph:
        stored = checkpoints.read_all(graph)
        for partition in order:
            identity, checkpoint = stored[partition]
            engine = Engine(rig.settings, REFERENCE, graph, identity)
            for record in rig.consume(rig.topic, partition)[checkpoint.next_offset :]:
                checkpoint = engine.apply([record], checkpoint)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0)])
@pytest.mark.extra
def test_the_graph_ends_right_whichever_partition_is_ahead_and_again_after_a_replay(fresh, order):
    for statement in HISTORY.split(";"):
        fresh.sql(statement)
    ended = fresh.sql("SELECT now()")[0]["now"]

    def streamed_past_the_end():
        fresh.sql("SELECT lineage.stamp(%s)", fresh.name)
        logs = [fresh.consume(fresh.topic, partition) for partition in order]
        last = [json.loads(log[-1].value()) if log else {} for log in logs]
        return all(
            e.get("op") == "u" and e["source"]["ts_ms"] > ended.timestamp() * 1000 for e in last
        )

    until(streamed_past_the_end)
    apply_in_order(fresh, order)
    status = fresh.idle_status()
    assert status["pending_repairs"] > 0
    assert all(datetime.fromisoformat(p["complete_through"]) > ended for p in status["partitions"])
    assert datetime.fromisoformat(status["complete_through"] or "2000-01-01T00:00Z") < ended

    fresh.catch_up()
    fresh.assert_graph_equals_rows()
    assert [letter["key"] for letter in fresh.letters()] == ["nulled"]

    fresh.ok("replay", "--from", "earliest", "--wipe", "--yes")
    apply_in_order(fresh, reversed(order))
    fresh.catch_up()
    fresh.assert_graph_equals_rows()
    assert [letter["key"] for letter in fresh.letters()] == ["nulled"]


def test_replaying_a_partition_that_never_saw_the_event_does_not_undo_its_repair(fresh):
    fresh.start_worker()
    fresh.outcome("x", "a")
    fresh.link("x", "y", tenant="a")
    fresh.sql("UPDATE outcomes SET tenant_id = 'b'; UPDATE agent_lineage_links SET tenant_id = 'b'")
    fresh.sql("DELETE FROM outcomes; DELETE FROM agent_lineage_links")
    fresh.converges()
    fresh.ok("replay", "--from", "earliest", "--partition", "1")
    fresh.wait()
    assert fresh.graph() == ([], [])


def test_a_repair_that_no_longer_names_its_rows_is_replaced_by_one_of_everything(fresh):
    fresh.outcome("damaged", status="true")
    fresh.catch_up()
    repair = Repair(reason="why", table="outcomes", keys=("damaged",))
    with Graph(fresh.settings) as graph:
        graph.write(lambda tx: repair_queue.enqueue(tx, repair, held_at=0, due=0))
        fresh.cypher("MATCH (r:LineageRepair), (n:Outcome) SET n.status = 'forged' REMOVE r.repair")
        fresh.start_worker()
        fresh.converges()

        # While someone holds a repair, `wait` can tell that the stream is not what it waits for.
        with Lease(graph, repair) as lease:
            graph.write(lease.queue_and_take)
            mark = Mark(fresh.settings, graph)
            until(lambda: mark.passed() or mark.streamed)
            assert mark.passed() is None
        until(mark.passed)


def test_events_without_a_full_replica_identity_are_repaired_from_postgres(fresh):
    worker = fresh.start_worker()
    fresh.outcome("toasted", summary=secrets.token_urlsafe(20_000))
    fresh.outcome("deleted")
    fresh.wait()
    fresh.sql("ALTER TABLE outcomes REPLICA IDENTITY DEFAULT")
    fresh.sql("UPDATE outcomes SET status = 'done' WHERE outcome_id = 'toasted'")
    fresh.sql("DELETE FROM outcomes WHERE outcome_id = 'deleted'")
    fresh.converges()

    # An incremental snapshot's row has no LSN, and still mends its node.
    fresh.outcome("damaged", status="true")
    fresh.wait()
    fresh.cypher("MATCH (n:Outcome {outcome_id: 'damaged'}) SET n.status = 'forged'")
    (row,) = fresh.sql("SELECT * FROM outcomes WHERE outcome_id = 'damaged'")
    fresh.produce(event("outcomes", "r", None, row, snapshot="incremental", lsn=None), partition=1)
    fresh.converges()

    worker.stop()
    fresh.sql("DELETE FROM outcomes WHERE outcome_id = 'damaged'")
    assert "public.outcomes lacks REPLICA IDENTITY FULL" in fresh.catch_up().log
    fresh.assert_graph_equals_rows()
