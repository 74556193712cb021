"""No command claims more than it saw."""

import pytest

from pipeline.bookkeeping import verifications
from pipeline.bookkeeping.waiting import pass_mark
from pipeline.graph.connection import Graph
from pipeline.reconcile import verify
from tests.support.waiting import until


def last_verify(rig):
    with Graph(rig.settings) as graph:
        return verifications.last(graph)


def test_with_no_worker_lag_is_neither_drift_nor_health_nor_compliance(fresh):
    fresh.outcome("old")
    fresh.catch_up()
    assert fresh.ok("check", "--json").json["caught_up"]  # verify has seen that they are equal
    recorded = last_verify(fresh)
    fresh.outcome("theirs", "b")
    fresh.link("old", "theirs")

    lagging = fresh.cli("verify")
    assert (lagging.code, "may be lag and not drift" in lagging.out) == (1, True)
    assert last_verify(fresh) == recorded
    assert recorded.drift == 0
    status = fresh.cli("status")
    assert (status.code, "problem: No worker is running" in status.out) == (1, True)
    for flags in [], ["--quick"]:
        checked = fresh.cli("check", "--json", *flags)
        assert (checked.code, checked.json["caught_up"]) == (1, False)
        assert {point["status"] for point in checked.json["points"]} == {"unchecked"}

    fresh.stop_connector()
    fresh.start_worker()
    fresh.balanced(1)
    fresh.link("old", "old", "caused")
    assert not fresh.cli("check", "--json", "--quick", "--timeout", "0.5").json["caught_up"]
    fresh.connect("PUT", "/resume")
    points = fresh.cli("check", "--json", "--quick").json["points"]
    assert [point["number"] for point in points if point["status"] == "fail"] == [7, 11]


def test_a_row_that_never_rests_keeps_verify_from_calling_the_graph_equal(fresh, monkeypatch):
    fresh.outcome("busy", summary="")
    fresh.start_worker()
    fresh.wait()

    def change_it_meanwhile(settings, graph):
        fresh.sql("UPDATE outcomes SET summary = summary || '.'")
        stamp = pass_mark(settings, graph)
        fresh.cypher("MATCH (n:Outcome) SET n.status = 'forged'")
        return stamp

    fresh.cypher("MATCH (n:Outcome) SET n.status = 'forged'")
    monkeypatch.setattr(verify, "pass_mark", change_it_meanwhile)
    result = fresh.cli("verify")
    assert (result.code, "Not compared: 1 row" in result.out) == (1, True)
    assert "equals Postgres" not in result.out
    assert last_verify(fresh) is None


def test_status_shows_no_offset_or_claim_of_another_log(fresh):
    fresh.fill(8)
    fresh.catch_up()
    topic = f"{fresh.name}.public.outcomes"
    fresh.create_topics(topic, partitions=2)
    status = fresh.cli("status", "--json", LINEAGE_TOPICS=topic).json
    assert "built without LINEAGE_TOPICS" in status["problems"][0]
    assert status["complete_through"] is None
    assert [(p["place"], p["checkpoint"], p["lag"]) for p in status["partitions"]] == [
        (f"{topic}/{number}", None, None) for number in range(2)
    ]


@pytest.mark.extra
def test_status_names_a_connector_that_says_it_runs_and_is_stuck(bare):
    bare.create_loose_tables()
    bare.sql("ALTER TABLE outcomes ADD took interval")
    bare.use(LINEAGE_CONNECTOR_OPTIONS='{"heartbeat.interval.ms": 500}')
    bare.setup()
    bare.start_worker()
    bare.wait()
    bare.ok("status")
    bare.outcome("endless", took="2500000000:00:00")  # more hours than Debezium can parse
    until(lambda: "passed on no mark" in bare.cli("status").out, pause=0.5)
    bare.ok("recover")
    bare.wait()
    assert bare.node("endless")
