"""Each way for the log to break is reported with a command, and that command works."""

import pytest
from confluent_kafka.admin import NewPartitions, NewTopic

from tests.support.waiting import until


def problems(rig):
    result = rig.cli("status", "--json")
    assert result.code == bool(result.json["problems"])
    return " ".join(result.json["problems"])


def survives_a_replay(rig):
    rig.converges()
    rig.ok("replay", "--from", "earliest")
    rig.converges()
    rig.ok("replay", "--from", "earliest", "--wipe", "--yes")
    rig.converges()
    assert problems(rig) == ""


def test_status_shows_lag_members_letters_and_the_slot(fresh):
    fresh.outcome("bad", None)
    fresh.catch_up()
    fresh.fill(40)
    until(lambda: all(p["lag"] >= 19 for p in fresh.idle_status()["partitions"]))
    assert "none; start `lineage run`" in fresh.cli("status").out
    fresh.start_worker()
    fresh.wait()
    status = fresh.ok("status", "--json").json
    assert all(p["lag"] < 19 and p["complete_through"] for p in status["partitions"])
    assert [member["partitions"] for member in status["members"]] == [[0, 1, 2, 3]]
    assert (status["open_dead_letters"], status["pending_repairs"]) == (1, 0)
    assert (status["connector"]["state"], status["slot"]["wal_status"]) == ("RUNNING", "reserved")
    assert status["slot"]["retained_bytes"] > 0


def test_a_row_deleted_while_the_slot_was_gone_stays_deleted(fresh):
    fresh.start_worker()
    fresh.fill(40)
    fresh.wait()
    fresh.stop_connector()
    fresh.drop_slot()
    fresh.sql("DELETE FROM outcomes WHERE outcome_id = 'o1'")
    fresh.sql("DELETE FROM agent_lineage_links WHERE source_id = 'o1'")
    assert "is missing, so changes do not reach Kafka. Run `lineage recover`" in problems(fresh)
    fresh.sql("CREATE TABLE old () INHERITS (outcomes)")  # a second fault must not hide it
    both = problems(fresh)
    assert ("is missing" in both, "old NO INHERIT" in both) == (True, True)
    fresh.sql("DROP TABLE old")
    assert "lineage recover" in fresh.cli("setup").err
    fresh.ok("recover")
    survives_a_replay(fresh)
    assert fresh.node("o1") is None


@pytest.mark.extra
def test_a_slot_that_outgrew_its_cap_is_reported_as_lost_and_recovered(fresh):
    fresh.start_worker()
    fresh.fill(40)
    fresh.wait()
    fresh.stop_connector()
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")

    def lost():
        fresh.sql("CREATE TABLE filler (); DROP TABLE filler; SELECT pg_switch_wal()")
        fresh.sql("CHECKPOINT")
        return "is lost" in problems(fresh)

    try:
        fresh.on_server("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'")
        fresh.on_server("SELECT pg_reload_conf()")
        until(lost)
    finally:
        fresh.on_server("ALTER SYSTEM RESET max_slot_wal_keep_size")
        fresh.on_server("SELECT pg_reload_conf()")
    fresh.connect("PUT", "/resume")  # as Connect would by itself, to no avail
    fresh.ok("recover")
    survives_a_replay(fresh)


def test_a_second_snapshot_is_swept_unaided(fresh):
    fresh.start_worker()
    fresh.fill(40)
    fresh.wait()
    fresh.stop_connector()
    fresh.connect("DELETE", "/offsets")
    fresh.drop_slot()
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")
    fresh.connect("PUT", "/resume")
    fresh.converges()


@pytest.mark.extra
def test_a_recreated_topic_stops_the_worker_until_it_is_recovered(fresh):
    worker = fresh.start_worker()
    fresh.fill(40)
    fresh.wait()
    fresh.admin.delete_topics([fresh.topic])[fresh.topic].result()
    assert worker.wait(60) == 2
    assert "lineage recover" in worker.log
    until(
        lambda: not fresh.admin.create_topics([NewTopic(fresh.topic, 4)])[fresh.topic].exception()
    )
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")
    until(lambda: "created again" in fresh.cli("status").out)
    refused = fresh.start_worker()
    assert refused.wait(60) == 2
    assert "was deleted and created again" in refused.log
    assert "lineage recover" in fresh.cli("replay", "--from", "earliest").err

    fresh.ok("recover")
    fresh.start_worker()
    survives_a_replay(fresh)


@pytest.mark.extra
def test_partitions_added_under_lag_stop_the_worker_until_they_are_recovered(fresh):
    fresh.catch_up()
    fresh.fill(40)
    until(lambda: any(b"o39" in record.value() for record in fresh.consume(fresh.topic, 3)))
    fresh.admin.create_partitions([NewPartitions(fresh.topic, 7)])[fresh.topic].result()
    until(lambda: "changed from 4 to 7" in problems(fresh))
    refused = fresh.start_worker()
    assert refused.wait(60) == 2
    assert "changed from 4 to 7, which moves tenants between partitions" in refused.log

    assert fresh.ok("recover", "--json").json["partitions"] == 7
    fresh.sql("UPDATE outcomes SET status = 'in its new partition'")
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")
    fresh.start_worker()
    survives_a_replay(fresh)


@pytest.mark.extra
def test_the_graph_follows_a_database_that_was_restored_from_nothing_only_when_forced(fresh):
    fresh.fill(40)
    fresh.catch_up()
    fresh.stop_connector()
    fresh.sql(f"DROP SCHEMA lineage CASCADE; DROP PUBLICATION {fresh.name}")
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")
    assert "recover --force" in fresh.cli("setup").err
    assert fresh.cli("recover").code == 2
    fresh.ok("recover", "--force")
    fresh.start_worker()
    survives_a_replay(fresh)


@pytest.mark.extra
def test_changes_that_the_publication_missed_are_repaired_by_setup(fresh):
    fresh.start_worker()
    fresh.fill(40)
    fresh.wait()
    fresh.sql(f"ALTER PUBLICATION {fresh.name} DROP TABLE outcomes")
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")
    assert "Run `lineage setup`" in problems(fresh)
    fresh.setup()
    survives_a_replay(fresh)
