"""Each finding reaches its receiver under one id, whatever happens to the pipeline."""

import random
from collections import defaultdict
from datetime import UTC, datetime

import pytest

from pipeline.graph.connection import Graph, TooMuch
from pipeline.postgres.connection import connect
from pipeline.webhooks import looking
from tests.support.receivers import receiving
from tests.support.stores import TENANTS
from tests.support.stories import tell
from tests.support.waiting import until

RULE = '[[rules]]\nname = "checked"\naction = "pay"\nrequires = "check"\n'


def idle(rig):
    """Nothing settles, and nothing is left to send."""
    left = "SELECT 1 FROM lineage.outbox UNION SELECT 1 FROM lineage.findings WHERE due IS NOT NULL"
    until(lambda: not rig.sql(left))


def test_a_cause_that_comes_within_the_settling_time_raises_no_alarm(fresh):
    with receiving() as receiver:
        fresh.use('settling_time = "10m"\n' + RULE + receiver.setting("all"))
        assert "accepted the test" in fresh.ok("webhooks", "--test").out
        fresh.start_worker()
        tell(fresh, "a", "pay tool success")
        until(lambda: fresh.sql("SELECT 1 FROM lineage.findings"))
        assert fresh.cli("audit", "violations", "--tenant", "a").code == 1  # which does not wait
        tell(fresh, "a", "check policy allowed", "check+pay")
        until(lambda: not fresh.sql("SELECT 1 FROM lineage.findings"))
        assert [one["type"] for one in receiver.accepted()] == ["test"]


@pytest.mark.extra
def test_kills_a_replay_a_rebuild_and_a_recovery_lose_none_and_give_none_a_second_id(fresh):
    chance, planted = random.Random(7), set()
    fresh.outcome("history", source_id="pay", status="ok", created_at="2020-01-01")

    def plant(count):
        for _ in range(count):
            tenant, flow = chance.choice(TENANTS), f"f{chance.getrandbits(40)}"
            verdict = chance.choice(["denied", "allowed"])
            story = f"check#{flow} policy {verdict}, pay#{flow} tool success"
            fresh.sql("BEGIN")
            tell(fresh, tenant, story, f"check#{flow}+pay#{flow}", flow)
            fresh.sql("UPDATE outcomes SET created_at = now() WHERE correlation_id = %s", flow)
            fresh.sql("COMMIT")
            planted.update([f"{tenant}/pay#{flow}"] * (verdict == "denied"))

    def all_told():
        plant(8)
        until(lambda: planted <= {id_ for _, id_ in receiver.told()}, timeout=120)
        idle(fresh)

    with receiving() as receiver:
        fresh.catch_up()
        fresh.sql("INSERT INTO lineage.watching VALUES (%s, now())", fresh.name)
        fresh.use("settling_time = 0.5\n" + RULE + receiver.setting("all"))
        for round_ in range(4):
            worker, before = fresh.start_worker(), len(receiver.got)
            if round_ % 2:  # it dies while the receiver has a message and has not answered
                receiver.open.clear()
            plant(20)
            until(lambda before=before: len(receiver.got) > before, timeout=120)
            plant(5)
            worker.kill()
            worker.wait()
            receiver.open.set()
        fresh.start_worker(), fresh.start_worker()
        all_told()
        assert len(receiver.got) > len(planted)

        sent, earlier = len(receiver.got), len(planted)
        fresh.ok("replay", "--from", "earliest", "--yes")
        all_told()
        fresh.ok("replay", "--from", "earliest", "--wipe", "--yes")
        all_told()
        fresh.ok("rebuild")
        fresh.stop_connector()
        fresh.drop_slot()
        plant(8)  # the log never has these as changes
        fresh.ok("recover")
        all_told()
    ids = defaultdict(set)
    for id_, message, _ in receiver.got:
        ids[message["type"], message["data"]["outcome_id"]].add(id_)
    assert {key: len(own) for key, own in ids.items()} == {
        ("violation.found", i): 1 for i in planted
    }
    assert len(receiver.got) - sent == len(planted) - earlier


def test_a_flow_that_cannot_be_examined_is_put_off_and_holds_up_no_other(fresh, monkeypatch):
    def examine(reading, flows, real=looking.examine):
        if ("3", None) in flows:
            raise TooMuch("It ran out of time.")
        return real(reading, flows)

    def look(ids):
        with Graph(fresh.settings) as graph, connect(fresh.settings) as postgres:
            now = datetime.now(UTC)
            looking.look(fresh.settings, graph, postgres, "a", ids, now).save(postgres, now)
        found = fresh.sql("SELECT outcome_id, event FROM lineage.findings")
        return {row["outcome_id"]: row["event"] for row in found}

    fresh.use(RULE)
    for flow in range(8):
        tell(fresh, "a", f"pay#{flow} tool ok", flow=str(flow))
    fresh.catch_up()
    found = {f"a/pay#{flow}": "violation" for flow in range(8)}
    with monkeypatch.context() as patched:
        patched.setattr(looking, "examine", examine)
        assert look({*found}) == found | {"a/pay#3": "again"}
    assert look({"a/pay#3"}) == found
