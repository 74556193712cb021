"""Agents, registry links and CAN_ESCALATE_TO, through the whole pipeline."""

import pytest

PAIRS = """MATCH (a:Agent)-[r:CAN_ESCALATE_TO]->(b:Agent)
    RETURN a.agent_id, b.agent_id, r.declared, r.observed_count, r.last_observed_at.day
    ORDER BY a.agent_id, b.agent_id"""
PAIR = "MATCH (a)-[r:CAN_ESCALATE_TO]->(b) "
AGENT = "MATCH (n:Agent {agent_id: 'clerk'}) "
TOOL = "MATCH (n:Tool) "
DAMAGE = {
    "count": (PAIR + "SET r.observed_count = 7", "escalations"),
    "count as a float": (PAIR + "SET r.observed_count = 1.0", "escalations"),
    "pair missing": (PAIR + "DELETE r", "escalations"),
    "pair without key": (PAIR + "CREATE (b)-[:CAN_ESCALATE_TO]->(a)", "escalations"),
    "pair doubled": (PAIR + "CREATE (a)-[s:CAN_ESCALATE_TO]->(b) SET s = r {.*}", "escalations"),
    "its link missing": ("MATCH ()-[r:`escalated-to`]->() DELETE r", "agent_lineage_links"),
    "its outcome's agent": ("MATCH (n:Outcome) SET n.source_id = 5", "outcomes"),
    "agent's path": (AGENT + "SET n.escalation_path = ['nobody']", "agents"),
    "agent's marker": (AGENT + "REMOVE n._lineage", "agents"),
    "agent missing": (AGENT + "DETACH DELETE n", "agents"),
    "tool relabelled": (TOOL + "REMOVE n:Tool SET n:Policy", "agents"),
    "tool's tenant": (TOOL + "SET n.tenant_id = 'b'", "agents"),
    "dependency missing": ("MATCH ()-[r:`depends-on`]->() DELETE r", "agent_lineage_links"),
}


def pairs(rig):
    rig.wait()
    return rig.cypher(PAIRS)


def by(rig, agent, outcome_id, tenant="a"):
    rig.outcome(outcome_id, tenant, source_type="agent", source_id=agent)


def escalate(rig, source, target, day, tenant="a"):
    return rig.link(source, target, "escalated-to", tenant, created_at=f"2026-08-0{day}Z")


def staff(rig):
    rig.agent("clerk", escalation_path=["boss"], tools_allowed=["crm"])
    rig.link("clerk", "crm", "depends-on", source_type="agent", target_type="tool")
    by(rig, "clerk", "stuck")
    by(rig, "boss", "decided")
    escalate(rig, "stuck", "decided", 1)
    rig.wait()
    return rig


@pytest.fixture
def office(live):
    return staff(live)


def test_the_registry_has_nodes_per_tenant_and_makes_no_outcome(live):
    for tenant, name in ("a", "b:c"), ("a:b", "c"), ("b", "b:c"):
        live.agent(name, tenant, name="Clerk", tools_allowed=["crm", 'x,"y"'], graph_scope=[])
        live.link(name, "crm", "depends-on", tenant, source_type="agent", target_type="tool")
    live.link("old", "new", "replaced-by", source_type="policy", target_type="policy")
    live.converges()
    assert live.graph() == ([], [])
    assert live.cypher("MATCH (:Agent)-[:`depends-on`]->(t:Tool) RETURN count(DISTINCT t)") == [
        (3,)
    ]
    live.ok("verify")
    live.sql("DELETE FROM agents; DELETE FROM agent_lineage_links")
    live.wait()
    assert live.registry() == ({}, [])


def test_a_pair_follows_late_rows_updates_deletes_and_a_replay(live):
    first, last = escalate(live, "x1", "y", 1), escalate(live, "x2", "y", 3)
    by(live, "boss", "y")
    assert pairs(live) == []
    by(live, "clerk", "x1")
    by(live, "clerk", "x2")
    assert pairs(live) == [("clerk", "boss", False, 2, 3)]
    live.agent("clerk", escalation_path=["boss", "owner"])
    live.ok("replay", "--from", "earliest")
    assert pairs(live) == [("clerk", "boss", True, 2, 3), ("clerk", "owner", True, 0, None)]
    live.sql("DELETE FROM agent_lineage_links WHERE id = %s", last)
    live.sql("UPDATE agents SET escalation_path = '{boss}'")
    assert pairs(live) == [("clerk", "boss", True, 1, 1)]
    live.sql("UPDATE outcomes SET source_id = 'owner' WHERE outcome_id = 'y'")
    assert pairs(live) == [("clerk", "boss", True, 0, None), ("clerk", "owner", False, 1, 1)]
    live.sql("DELETE FROM agents")
    live.sql("UPDATE agent_lineage_links SET relation = 'invoked' WHERE id = %s", first)
    assert pairs(live) == []
    assert live.registry() == ({}, [])


def test_an_escalation_counts_only_within_one_tenant(office):
    by(office, "boss", "theirs", "b")
    escalate(office, "stuck", "theirs", 2)
    escalate(office, "theirs", "stuck", 2)
    escalate(office, "stuck", "decided", 2, "b")
    assert pairs(office) == [("clerk", "boss", True, 1, 1)]
    office.ok("verify")
    office.sql("UPDATE outcomes SET tenant_id = 'b' WHERE outcome_id IN ('stuck', 'decided')")
    office.converges()
    assert sorted(pairs(office)) == [
        ("clerk", "boss", False, 1, 2),
        ("clerk", "boss", True, 0, None),
    ]
    office.ok("verify")


def test_bad_rows_declare_and_observe_nothing_on_either_side(office):
    office.agent("long", escalation_path=["x" * 257])
    office.agent("holes", escalation_path=[None, "boss"])
    office.sql("UPDATE outcomes SET status = repeat('x', 2000) WHERE outcome_id = 'stuck'")
    assert pairs(office) == [("clerk", "boss", True, 0, None), ("holes", "boss", True, 0, None)]
    assert office.cli("verify", "--json").json["counts"] == {"unprojectable": 2}
    assert [
        (letter["key"], letter["reason"]) for letter in office.letters("--table", "agents")
    ] == [("agent:a:long", "An item of escalation_path is over the limit of 256 characters.")]


class TestPlantedDamage:
    """The rows are streamed once, since each repair leaves the graph sound for the next case."""

    @pytest.fixture(scope="class")
    @staticmethod
    def office(shared):
        shared.empty()
        return staff(shared)

    @pytest.mark.parametrize("name", DAMAGE)
    def test_it_is_named_and_repaired(self, office, name):
        query, table = DAMAGE[name]
        office.cypher(query)
        found = office.cli("verify", "--repair", "--json")
        assert table in [finding["table"] for finding in found.json["repaired"]["listed"]]
        assert found.code == 0
        office.assert_graph_equals_rows()


def test_a_rebuild_and_a_wipe_give_the_same_registry(office):
    live = office.digests()
    office.cypher("MATCH ()-[r:`escalated-to`]->() DELETE r")
    assert office.digests("rebuild") == live
    office.ok("replay", "--from", "earliest", "--wipe", "--yes")
    office.converges()
    assert office.digests() == live
