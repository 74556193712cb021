"""Raising the partition count loses nothing, and never puts an old row over a newer one."""

import json

import pytest
from confluent_kafka import Producer

from pipeline.changes.mapping import REFERENCE
from pipeline.changes.routing import partition_of
from pipeline.errors import TryLater
from pipeline.graph.connection import Graph
from pipeline.reconcile.sides import open_sides
from pipeline.stream.cluster import Cluster
from tests.support.load import Load
from tests.support.stores import TENANTS
from tests.support.waiting import until


def outcome_events(rig, partition):
    events = (json.loads(record.value()) for record in rig.consume(rig.topic, partition))
    return [event for event in events if event["source"]["table"] == "outcomes"]


@pytest.mark.extra
def test_running_workers_follow_and_a_replay_across_the_change_gives_the_same_graph(fresh):
    worker = fresh.start_worker()
    fresh.fill(200)
    with Graph(fresh.settings) as graph, open_sides(fresh.settings, REFERENCE, graph) as earlier:
        with Load(fresh, seed=3, keys=200) as load:
            fresh.balanced(1)
            grown = fresh.ok("grow", "--partitions", "7", "--json").json
            commits = load.commits
            until(lambda: load.commits > commits + 100)
        with pytest.raises(TryLater, match="partition count changed"):
            earlier.locked(lambda _: None)
    assert (grown["before"], grown["partitions"]) == (4, 7)
    fresh.sql("UPDATE outcomes SET status = 'newest'")
    fresh.converges()
    assert worker.poll() is None
    for tenant in TENANTS:
        events = outcome_events(fresh, partition_of(tenant, 7))
        rows = [event["after"] for event in events if event["after"]]
        assert any((row["tenant_id"], row["status"]) == (tenant, "newest") for row in rows)
        assert not any(event["op"] == "r" for event in events)

    # A tenant's old partition comes last, which is the worst order.
    fresh.ok("replay", "--from", "earliest", "--partition", partition_of("a", 4))
    fresh.converges()
    assert "7 already" in fresh.ok("grow", "--partitions", "7").out
    assert "can only grow" in fresh.cli("grow", "--partitions", "6").err
    assert fresh.setup("--json").json["sql"] == []


@pytest.mark.extra
def test_it_needs_the_old_partitions_drained_and_finishes_after_an_interruption(fresh, monkeypatch):
    fresh.fill(40)
    until(lambda: outcome_events(fresh, 3))
    assert "No worker is applying" in fresh.cli("grow", "--partitions", "5").err
    assert fresh.connect("GET", "/status").json()["connector"]["state"] == "RUNNING"

    def interrupt(*_):
        raise TryLater("Kafka went away.")

    worker = fresh.start_worker()
    fresh.wait()
    fresh.stop_connector()
    exactly_once = Producer(fresh.kafka | {"transactional.id": fresh.name})
    exactly_once.init_transactions(60)
    exactly_once.begin_transaction()
    exactly_once.produce(fresh.topic, b'{"ts_ms": 1}', partition=0)
    exactly_once.commit_transaction(60)  # its marker is the partition's last offset
    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "ensure_topic", interrupt)
        assert "away. The connector stays stopped" in fresh.cli("grow", "--partitions", "5").err
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")
    assert "run `lineage grow --partitions 5`" in fresh.cli("status").out
    worker.says("being raised")
    fresh.ok("grow", "--partitions", "5")
    fresh.converges()
    assert worker.poll() is None
