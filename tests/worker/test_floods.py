import json

import httpx
import pytest

from tests.support.rig import free_port
from tests.support.stores import TENANTS
from tests.support.waiting import until


def test_one_tenants_flood_raises_an_alert_and_stops_nobody(fresh):
    fresh.sql(
        """INSERT INTO agent_lineage_links (tenant_id, source_id, target_id, relation)
        SELECT 'a', 'x', 'y' || i, 'called' FROM generate_series(1, 1001) i"""
    )
    others = [f"{tenant}{n}" for tenant in TENANTS for n in range(3)]
    for tenant in others:
        fresh.outcome(tenant, tenant)
    port = free_port()
    # A producer's queue that is smaller than the batch has to be waited for.
    options = fresh.settings.kafka_options | {"queue.buffering.max.messages": 100}
    worker = fresh.start_worker(
        LINEAGE_METRICS_PORT=port, LINEAGE_KAFKA_OPTIONS=json.dumps(options)
    )
    worker.says("agent_lineage_links.*a flood of dead letters")
    fresh.wait()
    assert {node["tenant_id"] for node in fresh.graph()[0]} == set(others)
    assert len(fresh.consume(fresh.letter_topic)) == 1001
    status = fresh.cli("status")
    assert (status.code, "1,001 dead letters are open" in status.out + status.err) == (1, True)
    figures = {"lineage_open_dead_letters 1001.0", "lineage_dead_letter_limit 1000.0"}
    url = f"http://127.0.0.1:{port}/metrics"
    until(lambda: figures <= set(httpx.get(url, trust_env=False).text.splitlines()))

    fresh.sql("UPDATE agent_lineage_links SET relation = 'invoked'")
    fresh.converges()
    assert fresh.letters() == []
    fresh.ok("status")


@pytest.mark.extra
def test_a_replay_lists_and_copies_no_dead_letter_twice(fresh):
    fresh.start_worker()
    fresh.produce(b"not json")
    fresh.link("x", "y", "caused")
    mended = fresh.link("x", "z", "caused")
    fresh.wait()
    fresh.sql("UPDATE agent_lineage_links SET relation = 'invoked' WHERE id = %s", mended)
    fresh.wait()
    before = fresh.letters("--state", "all")
    assert sorted(letter["state"] for letter in before) == ["open", "open", "resolved"]

    fresh.ok("replay", "--from", "earliest")
    fresh.converges()
    assert fresh.letters("--state", "all") == before
    assert len(fresh.consume(fresh.letter_topic)) == 3

    fresh.cypher("MATCH (n) DETACH DELETE n")
    fresh.converges()
    after = fresh.letters("--state", "all")
    assert [(e["id"], e["state"]) for e in after] == [(e["id"], e["state"]) for e in before]
