"""Rows committed in Postgres, through real Debezium and Kafka, into Neo4j."""

import json
import secrets
from datetime import UTC, datetime

import psycopg
import pytest

from pipeline.changes.routing import partition_of
from tests.support.oracle import RELATIONS
from tests.support.waiting import until

NOON = datetime(2026, 8, 1, 12, 0, 0, 123456, UTC)


def test_an_outcome_becomes_a_node_with_native_times_and_no_payload(live):
    live.outcome("x", status="success", causation_id="event-7", payload={"a": 1}, created_at=NOON)
    live.wait()
    node = {"outcome_id": "x", "tenant_id": "a", "status": "success", "causation_id": "event-7"}
    assert live.graph() == ([node | {"created_at": NOON}], [])


def test_each_relation_becomes_an_edge_from_cause_to_effect(live):
    for relation in RELATIONS:
        live.link("cause", "effect", relation, context={"correlation_id": "f"}, created_at=NOON)
    live.converges()
    edges = live.cypher(
        "MATCH (:Outcome {outcome_id: 'cause'})-[r]->() RETURN type(r), r.correlation_id"
    )
    assert sorted(edges) == sorted((relation, "f") for relation in RELATIONS)


def test_a_placeholder_fills_in_and_comes_back_and_goes_with_its_last_edge(live):
    first, second = live.link("x", "y"), live.link("x", "z")
    live.wait()
    assert live.node("x") == {"outcome_id": "x", "placeholder": True}
    live.outcome("x")
    live.wait()
    assert live.node("x") == {"outcome_id": "x", "tenant_id": "a"}
    live.sql("DELETE FROM outcomes")
    live.sql("DELETE FROM agent_lineage_links WHERE id = %s", first)
    live.wait()
    assert live.node("x") == {"outcome_id": "x", "placeholder": True}
    assert live.node("y") is None
    live.sql("DELETE FROM agent_lineage_links WHERE id = %s", second)
    live.wait()
    assert live.graph() == ([], [])


@pytest.mark.parametrize(
    "change", ["source_id = 'w'", "target_id = 'w'", "relation = 'governed-by'", "context = NULL"]
)
def test_updating_a_link_leaves_one_edge(live, change):
    live.link("x", "y", context={"correlation_id": "f"})
    live.wait()
    live.sql(f"UPDATE agent_lineage_links SET {change}")
    live.converges()


def test_a_link_to_another_tenants_outcome_changes_nothing_of_it(live):
    live.outcome("x", "a", correlation_id="mine")
    live.link("theirs", "x", tenant="b", context={"correlation_id": "other"})
    live.converges()
    assert live.node("x") == {"outcome_id": "x", "tenant_id": "a", "correlation_id": "mine"}


def test_links_of_two_flows_give_their_target_neither(live):
    live.link("p", "x", context={"correlation_id": "one"})
    live.link("q", "x", context={"correlation_id": "two"})
    live.converges()
    assert live.node("x") == {"outcome_id": "x", "placeholder": True}


def test_a_toasted_value_survives_updates_beside_it_and_a_key_change(live):
    large = secrets.token_urlsafe(20_000)
    live.outcome("x", summary=large)
    live.link("x", "y")
    live.sql("UPDATE outcomes SET status = 'same batch'")
    live.wait()
    live.sql("UPDATE outcomes SET status = 'another batch'")
    live.converges()
    live.sql("UPDATE outcomes SET outcome_id = 'renamed'")
    live.converges()
    assert live.node("renamed")["summary"] == large
    assert live.node("x") == {"outcome_id": "x", "placeholder": True}


def test_update_delete_and_reinsert_keep_their_order_across_batches(live):
    """Each key's history stops at another step, so no step can be left out or overtaken."""
    steps = [
        "INSERT INTO outcomes (outcome_id, tenant_id, status) VALUES (%s, 'a', 'inserted')",
        "UPDATE outcomes SET status = 'updated' WHERE outcome_id = %s",
        "DELETE FROM outcomes WHERE outcome_id = %s",
    ]
    for number, step in enumerate(steps * 3):
        for key in range(number, 9):
            live.sql(step, str(key))
        if number % 2:
            live.wait()
    live.wait()
    assert {node["outcome_id"]: node["status"] for node in live.graph()[0]} == {
        **dict.fromkeys("036", "inserted"),
        **dict.fromkeys("147", "updated"),
    }


def test_commit_order_wins_over_the_order_of_writing(live):
    with psycopg.connect(live.url) as slow:
        slow.execute("INSERT INTO outcomes (outcome_id, tenant_id) VALUES ('early', 'a')")
        live.outcome("late")
        live.wait()
        assert live.node("early") is None
    live.converges()


def test_a_rolled_back_row_never_appears(live):
    with psycopg.connect(live.url) as writer:
        writer.execute("INSERT INTO outcomes (outcome_id, tenant_id) VALUES ('x', 'a')")
        writer.rollback()
    live.wait()
    assert live.graph() == ([], [])


def test_null_stays_null_over_a_default(live):
    live.sql("ALTER TABLE outcomes ALTER status SET DEFAULT 'pending'")
    try:
        live.outcome("x", status=None)
        live.wait()
        assert live.node("x") == {"outcome_id": "x", "tenant_id": "a"}
    finally:
        live.sql("ALTER TABLE outcomes ALTER status DROP DEFAULT")


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("9999-12-31 23:59:59Z", "9999-12-31T23:59:59Z"),
        ("infinity", "9999-12-31T23:59:59.999999Z"),
        ("-infinity", "0001-01-01T00:00:00Z"),
        ("1969-12-31 23:59:59.75Z", "1969-12-31T23:59:59.75Z"),
        ("1500-03-01 12:00:00Z", "1500-03-01T12:00:00Z"),
        ("2026-08-01 14:00:00+02", "2026-08-01T12:00:00Z"),
    ],
)
def test_times_at_the_edges_are_the_same_from_debezium_and_from_postgres(live, given, stored):
    live.outcome("x", created_at=given)
    live.wait()
    same = live.cypher("MATCH (n:Outcome) RETURN n.created_at = datetime($time)", time=stored)
    assert same == [(True,)]
    live.ok("verify")


def test_json_that_neo4j_cannot_hold_as_a_value_is_kept_as_text(live):
    context = '{"list": [1, null, [2]], "map": {"a": {}}, "huge": 1e400, "correlation_id": "f"}'
    live.link("x", "y", context=context)
    live.converges()


def test_text_that_looks_like_cypher_or_sql_stays_text(live):
    hostile = "x'}) DETACH DELETE n //`\"; DROP TABLE outcomes; -- \\ \t\n%s 🙂"
    live.outcome(hostile, hostile, summary=hostile)
    live.link(hostile, "y", tenant=hostile)
    live.converges()
    assert (
        live.ok("rebuild", "--tenant", hostile, "--json").json["tenants"][0]["graph"]["elements"]
        == 2
    )


def test_a_five_megabyte_payload_stalls_nothing_and_never_enters_kafka(live):
    live.outcome("large", payload={"blob": secrets.token_urlsafe(4_000_000)})
    live.sql("UPDATE outcomes SET status = 'done'")
    live.outcome("next")
    live.converges()
    assert max(len(r.value()) for r in live.consume(live.topic, 1) if b"large" in r.key()) < 2000


def test_writers_that_share_ends_across_tenants_make_no_duplicates(live):
    second = live.start_worker()
    live.balanced(2)
    for _ in range(5):
        live.sql(
            """INSERT INTO agent_lineage_links (tenant_id, source_id, target_id, relation)
            SELECT t, 'n' || (random() * 20)::int, 'n' || (random() * 20)::int, 'invoked'
            FROM generate_series(1, 100), unnest(ARRAY['a', 'b', 'c', 'd']) t"""
        )
        live.sql("DELETE FROM agent_lineage_links WHERE random() < 0.97")
    live.converges()
    second.stop()
    assert live.letters() == []


def test_we_know_which_partition_debezium_gives_a_tenant(live):
    tenants = ["acme", "globex", "Ünïcode 🙂", "a much longer name than fits in thirty-two bits"]
    for tenant in tenants:
        live.outcome(f"routed {tenant}", tenant)
    live.wait()
    seen = {
        json.loads(record.value())["after"]["tenant_id"]: partition
        for partition in range(4)
        for record in live.consume(live.topic, partition)
        if b"routed" in record.key() and b'"op":"c"' in record.value()
    }
    assert seen == {tenant: partition_of(tenant, 4) for tenant in tenants}


@pytest.mark.extra
def test_the_slot_and_freshness_move_on_when_only_other_tables_are_written(live):
    live.sql("CREATE TABLE elsewhere AS SELECT generate_series(1, 1000)")
    (now,) = live.sql("SELECT pg_current_wal_lsn() AS lsn, now() AS time")
    flushed = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND confirmed_flush_lsn >= %s"
    until(lambda: live.sql(f"SELECT EXISTS ({flushed})", live.name, now["lsn"])[0]["exists"])

    def fresh():
        through = live.ok("status", "--json").json["complete_through"]
        return datetime.fromisoformat(through) > now["time"]

    until(fresh)
