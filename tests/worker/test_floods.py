import pytest


@pytest.mark.extra
def test_a_flood_stops_the_worker_until_the_limit_is_raised(fresh):
    fresh.sql(
        """INSERT INTO agent_lineage_links (tenant_id, source_id, target_id, relation)
        SELECT 'a', 'x', 'y', 'INVOKED' FROM generate_series(1, 300)"""
    )
    for _ in range(2):  # a restart must not drain another limit's worth
        worker = fresh.start_worker(LINEAGE_DEAD_LETTER_LIMIT=50, LINEAGE_BATCH_RECORDS=20)
        assert worker.wait(60) == 2
    assert "More than 50 changes of agent_lineage_links in a row" in worker.log
    assert "The relation 'INVOKED' is not one of" in worker.log
    assert len(fresh.consume(fresh.letter_topic)) <= 50

    fresh.catch_up()
    assert fresh.ok("dlq", "list", "--json").json["counts"] == {"unknown-relation": 300}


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
