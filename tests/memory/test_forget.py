"""`lineage forget`, on a pipeline that has memory too."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.memory import JUNE, MARCH, tell
from tests.support.rig import Rig

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def rig(stack):
    with Rig(stack) as rig:
        rig.create_loose_tables()
        rig.setup("--memory")
        rig.start_worker()
        rig.wait()
        yield rig


def two_flows(rig, tenant):
    for flow, time in ("old", MARCH), ("new", JUNE):
        for name in "12":
            rig.outcome(f"{tenant}{flow}{name}", tenant, correlation_id=flow, created_at=time)
        rig.link(f"{tenant}{flow}1", f"{tenant}{flow}2", tenant=tenant, created_at=time)
        rig.link(f"{tenant}{flow}1", f"{tenant}{flow}2", f"bad-{flow}", tenant)
    rig.link(f"{tenant}old2", f"{tenant}new1", tenant=tenant, created_at=JUNE)
    registry = {"source_type": "agent", "target_type": "tool", "created_at": MARCH}
    rig.link("x", "y", "depends-on", tenant, **registry)
    rig.agent("x", tenant)


def left(rig, tenant):
    """In the graph, placeholders included, and the dead letters that can be seen."""
    query = "MATCH (n:Outcome) WHERE n.outcome_id STARTS WITH $t RETURN n.outcome_id"
    nodes = sorted(id_.removeprefix(tenant) for (id_,) in rig.cypher(query, t=tenant))
    # Letters that one repair makes anew are equally old, and so in no particular order.
    letters = rig.letters("--state", "all", "--tenant", tenant)
    return nodes, sorted((one["reason"][14:21] for one in letters), reverse=True)


@pytest.mark.parametrize("flags", [("--flow", "old"), ("--before", "2026-04-01")])
def test_a_flow_or_an_age_takes_its_outcomes_their_links_and_their_letters(rig, tenant, flags):
    two_flows(rig, tenant)
    shown = rig.ok("forget", "--tenant", tenant, *flags, "--dry-run", "--json").json["rows"]
    kept = ["old2"] * ("--before" in flags)  # as a placeholder, since it caused what stays
    assert shown == {"public.outcomes": 2, "public.agent_lineage_links": 3 - len(kept)}
    declined = rig.cli("forget", "--tenant", tenant, *flags, stdin="n\n")
    assert (declined.code, "2 rows of public.outcomes" in declined.err) == (2, True)
    done = rig.ok("forget", "--tenant", tenant, *flags, "--json", stdin="y\n").json
    assert (done["rows"], done["dead_letters_hidden"]) == (shown, 1)
    assert left(rig, tenant) == (["new1", "new2", *kept], ["bad-new"])
    if "--before" in flags:
        expiry = datetime.fromisoformat(done["kafka"][0]["expire_by"]) - datetime.now(UTC)
        assert timedelta(days=29) < expiry < timedelta(days=38)
    links = rig.sql("SELECT * FROM agent_lineage_links WHERE tenant_id = %s", tenant)
    assert len(links) == 3 + len(kept)


def test_a_whole_tenant_goes_and_stays_gone_after_a_replay(rig, memory, tenant, rows, monkeypatch):
    monkeypatch.setattr("pipeline.reconcile.comparison.chunks.__defaults__", (2,))
    for one in tenant, "stays":
        two_flows(rig, one)
        tell(memory.curator(one))
        day = memory.journal(one).navigate_genesis().result["genesis"]
        memory.journal(one).advance_frame(genesis_name=day, description="d")
        rig.ok("token", "create", "--tenant", one)
    rig.wait()
    theirs = left(rig, "stays"), rig.cli("verify", "--json", "--tenant", "stays").json["tenants"]
    letter = rig.letters("--tenant", tenant)[0]["id"]
    rig.ok("dlq", "dismiss", letter, "--note", tenant)
    assert "months" in rig.cli("forget", "--tenant", tenant, "--before", "6M", "--yes").err

    done = rig.ok("forget", "--tenant", tenant, "--yes", "--json").json
    assert [(bool(one["cut"]), one["remain"]) for one in done["kafka"]] == [(True, False)] * 2
    assert rows() == {}
    assert [one["tenant_id"] for one in rig.sql("SELECT * FROM lineage.tokens")] == ["stays"]
    assert tenant not in str(rig.sql("SELECT * FROM lineage.dismissals"))
    for state in "live", "replayed":
        assert left(rig, tenant) == ([], [])
        assert rig.cypher("MATCH (n {tenant_id: $t}) RETURN n", t=tenant) == []
        assert rig.cli("dlq", "show", letter).code != 0
        digests = rig.cli("verify", "--json", "--tenant", "stays").json["tenants"]
        assert (left(rig, "stays"), digests) == theirs
        if state == "live":
            rig.wipe_neo4j()
            rig.wait()

    rig.link("p", "q", "bad-now", tenant)
    rig.wait()
    assert left(rig, tenant)[1] == ["bad-now"]


def test_rows_that_a_trigger_keeps_are_reported(rig, tenant):
    rig.outcome("kept", tenant)
    rig.sql("CREATE RULE keep AS ON DELETE TO outcomes DO INSTEAD NOTHING")
    done = rig.cli("forget", "--tenant", tenant, "--yes", "--json")
    rig.sql("DROP RULE keep ON outcomes")
    assert (done.code, done.json["rows"], done.json["rows_left"]) == (1, {}, {"public.outcomes": 1})


def test_without_a_worker_it_says_that_the_graph_is_behind_and_hides_letters_to_come(rig, tenant):
    rig.processes[0].stop()
    rig.connect("PUT", "/pause")
    two_flows(rig, tenant)
    done = rig.cli("forget", "--tenant", tenant, "--flow", "old", "--yes")
    assert (done.code, "may still have them" in done.out) == (1, True)
    rig.connect("PUT", "/resume")
    rig.catch_up()
    assert left(rig, tenant) == (["new1", "new2"], ["bad-new"])
