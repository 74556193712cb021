import shutil
from datetime import UTC, datetime

import pytest
from confluent_kafka import TopicPartition

from pipeline.reconcile.replay import replay
from tests.support.waiting import until

FORGE = "MATCH (n:Outcome) SET n.status = 'forged'"


def forged(rig):
    return {node["outcome_id"] for node in rig.graph()[0] if node.get("status") == "forged"}


def test_it_goes_back_as_far_as_asked_and_no_further(fresh):
    fresh.start_worker()
    fresh.outcome("old", "a")
    fresh.wait()
    offset, time = fresh.checkpoints()[1], datetime.now(UTC).isoformat()
    fresh.outcome("new", "a")
    fresh.outcome("elsewhere", "b")
    fresh.wait()

    fresh.cypher(FORGE)
    assert (
        "Nothing was changed" in fresh.ok("replay", "--from", "earliest", "--wipe", "--dry-run").out
    )
    assert fresh.cli("replay", "--from", "earliest", "--wipe", stdin="no\n").code == 2
    assert fresh.cli("replay", "--from", "0", "--partition", "4").code == 2
    assert fresh.cli("replay", "--from", "yesterday-ish").code == 2
    fresh.ok("replay", "--from", 10**9)  # never forward
    fresh.wait()
    assert forged(fresh) == {"old", "new", "elsewhere"}

    fresh.ok("replay", "--from", offset, "--partition", "1")
    fresh.wait()
    assert forged(fresh) == {"old", "elsewhere"}
    fresh.cypher(FORGE)
    fresh.ok("replay", "--from", time)
    fresh.wait()
    assert forged(fresh) == {"old"}


@pytest.mark.extra
def test_a_wipe_with_less_than_the_whole_log_is_filled_in_from_postgres(fresh):
    fresh.fill(40)
    fresh.catch_up()
    result = fresh.ok("replay", "--from", "0s", "--partition", "1", "--wipe", stdin="y\n")
    assert "fill in the rest from Postgres" in result.out
    assert {node["tenant_id"] for node in fresh.graph()[0]} == {"b", "c", "d"}
    assert fresh.idle_status()["complete_through"] is None
    fresh.catch_up()
    fresh.assert_graph_equals_rows()


def test_a_wiped_graph_catches_up_unaided_even_when_retention_has_removed_the_log(fresh):
    worker = fresh.start_worker()
    fresh.fill(40)
    fresh.wait()
    fresh.cypher("MATCH (n) DETACH DELETE n")
    until(lambda: len(fresh.graph()[1]) == 36)
    fresh.converges()
    assert "filling in" not in worker.log

    everything = [TopicPartition(fresh.topic, p, at) for p, at in fresh.checkpoints().items()]
    for deleting in fresh.admin.delete_records(everything).values():
        deleting.result()
    fresh.cypher("MATCH (n) DETACH DELETE n")
    fresh.converges()
    assert "filling in from Postgres" in worker.log
    assert (
        "Retention has removed" in fresh.ok("replay", "--from", "earliest", "--wipe", "--yes").out
    )
    fresh.converges()


@pytest.mark.extra
@pytest.mark.long
def test_a_restored_backup_and_a_lost_volume_catch_up_under_a_running_worker(fresh, tmp_path):
    def while_stopped(action):
        fresh.stack.stop("neo4j")
        action(fresh.stack.data_dir("neo4j"))
        fresh.stack.start("neo4j")

    def restore(data):
        shutil.rmtree(data)
        shutil.copytree(tmp_path / "backup", data)

    fresh.start_worker()
    fresh.fill(40)
    fresh.wait()
    while_stopped(lambda data: shutil.copytree(data, tmp_path / "backup"))
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")
    fresh.fill(40, prefix="later")
    fresh.wait()
    for loss in restore, shutil.rmtree:
        while_stopped(loss)
        fresh.converges()
        fresh.ok("verify")


@pytest.mark.extra
def test_a_wipe_that_stalls_past_its_lease_is_still_filled_in(fresh):
    fresh.fill(40)
    fresh.catch_up()

    def stall(stage, removed):
        if stage == "wiping agent_lineage_links" and removed:
            fresh.cypher("MATCH (r:LineageRepair) DELETE r")  # as a worker that finishes it would

    replay(fresh.settings, 10**9, wipe=True, progress=stall)
    assert fresh.graph() == ([], [])
    fresh.catch_up()
    fresh.assert_graph_equals_rows()
