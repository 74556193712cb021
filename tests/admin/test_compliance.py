import pytest

from pipeline.admin.checklist import Agent, registry_points
from pipeline.admin.compliance import check
from pipeline.projections.kinds import MARKER
from pipeline.projections.registry import ENTRY, entry_key

SOUND = {
    "os-agt-008": {"systems_allowed": ["Neo4j"], "graph_access": "read"},
    "os-agt-010": {"tools_allowed": ["nams"], "graph_access": "write"},
    "os-agt-011": {"graph_access": "read-only", "graph_scope": ["entity-deduplication"]},
    "clerk": {"tools_allowed": ["dynamics", "project-tracker"], "graph_access": "none"},
}
# Who is changed, how, and the points that must then fail.
BREACHES = [
    ("clerk", {"systems_allowed": ["Neo4j (read)"]}, [1]),
    ("clerk", {"tools_allowed": ["NAMS_memory"]}, [1]),
    ("clerk", {"graph_access": "write"}, [1, 3]),
    ("clerk", {"tools_allowed": ["os-agt-008"]}, [2]),
    ("os-agt-008", {"graph_access": "read-write"}, [2, 3]),
    ("os-agt-011", {"graph_scope": ["entity-deduplication", "lineage"]}, [4]),
    ("os-agt-010", {"tools_allowed": ["projectOutcomeLineage"]}, [6]),
    ("os-agt-010", {"tools_allowed": ["read_neo4j_cypher"]}, [10]),
    ("os-agt-010", {"tools_allowed": ["graph_query"], "mcp_tool_policy": ["graph_query"]}, []),
]


def statuses(rig, *flags, **env):
    rig.wait()
    result = rig.cli("check", "--json", *flags, **env)
    points = {point["number"]: point for point in result.json["points"]}
    assert list(points) == list(range(1, 12))
    return result.code, {n: p["status"] for n, p in points.items() if p["status"] != "pass"}, points


@pytest.mark.parametrize(("changed", "columns", "failing"), BREACHES)
def test_a_breach_in_the_registry_fails_its_point_and_no_other(changed, columns, failing):
    rows = SOUND | {changed: SOUND[changed] | columns}
    agents = [Agent(tenant_id="a", agent_id=name, **row) for name, row in rows.items()]
    failed = [point for point in registry_points(agents, None, False) if point.status != "pass"]
    assert [point.number for point in failed] == failing
    assert all(f"{changed} of a" in point.evidence[0] for point in failed)


def test_what_cannot_be_checked_is_not_passed(live):
    unchecked = dict.fromkeys([1, 2, 3, 4, 5, 6, 10], "unchecked")
    assert statuses(live, "--quick")[:2] == (0, unchecked)
    assert statuses(live, "--quick", "--strict")[0] == 1


def test_a_sound_pipeline_passes_and_each_breach_in_the_graph_gives_evidence(live):
    for name, columns in SOUND.items():
        live.agent(name, **columns)
    live.fill(12)
    assert statuses(live, "--strict")[:2] == (0, {})

    crossing = live.link("o1", "o2")
    live.wait()
    live.cypher(
        "MATCH (a:Outcome {outcome_id: 'o1'}) CREATE (a)-[:caused]->(:Outcome {outcome_id: 'z'})"
    )
    live.cypher("DROP INDEX lineage_Outcome_causation_id")
    try:
        code, found, points = statuses(live, MEMORY_API_KEY="s3cret")
    finally:
        live.cypher("MATCH (n:Outcome {outcome_id: 'z'}) DETACH DELETE n")
        live.ok("verify", "--repair")
    assert live.cli("check", "--tenant", "mistyped").code == 2
    theirs = statuses(live, "--quick", "--tenant", "b")[2][11]["evidence"]
    assert theirs == ["A link of another tenant reaches an outcome of this one."]
    assert (code, found) == (1, dict.fromkeys([3, 5, 7, 8, 9, 11], "fail"))
    assert {number: points[number]["evidence"][0] for number in found} == {
        3: "MEMORY_API_KEY is set in this environment.",
        5: "The node z is extra.",
        7: "An edge of the type caused runs from o1 to z.",
        8: "Outcome.causation_id has none online.",
        9: "The node z has no tenant_id.",
        11: f"The link {crossing} of a reaches the outcome o2 of b.",
    }


def test_one_tenants_report_names_nothing_of_another_whatever_has_lost_its_tenant(live):
    live.wait()
    live.cypher(
        """CREATE (:Outcome {outcome_id: 'ours', tenant_id: 'a'})
            -[:caused]->(:Outcome {outcome_id: 'secret-end', tenant_id: 'b'}),
            (:Outcome {outcome_id: 'secret-outcome'})"""
    )
    for key in entry_key("agent", "a", "clerk"), entry_key("agent", "b", "secret-agent"):
        entry = {ENTRY.key: key, MARKER: True, "placeholder": True}
        live.cypher(f"CREATE (n:{ENTRY.label}) SET n = $entry", entry=entry)

    def evidence(tenant):
        points = check(live.settings, tenant=tenant, compare=False).points
        return [line for point in points if point.status == "fail" for line in point.evidence]

    assert evidence("a") == [
        "An edge of the type caused runs from ours to an outcome that is not shown.",
        "An outcome has no tenant_id. A check of all tenants names it.",
        "The node agent:a:clerk has no tenant_id.",
        "The caused edge from ours to an outcome that is not shown has no tenant_id.",
    ]
    assert " ".join(evidence(None)).count("secret") == 4
