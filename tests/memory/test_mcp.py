"""`lineage mcp`, as the official client sees it."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from pipeline.memory.raw import REPLY_CHARACTERS
from pipeline.record import Cause, Outcome, Recorder
from tests.support.clients import listening, over_http, over_sse, over_stdio
from tests.support.rig import free_port

pytestmark = pytest.mark.extra

TWENTY = """navigate_genesis open_envisioning advance_frame measure time_travel create_entities
create_relations delete_entities delete_relations search_memories find_memories_by_name
list_allowed_types list_allowed_relation_types get_neo4j_schema read_neo4j_cypher
gds_create_projection gds_drop_projection gds_pagerank gds_louvain gds_wcc"""
AUDITS = {"lineage_trace", "decision_explanation", "policy_audit", "run_summary"}
QUESTIONS = {
    *AUDITS,
    "details",
    "escalation",
    "dependencies",
    *("flows", "impact", "violations", "failures", "compare", "waiting"),
}
PATIENT = {"LINEAGE_MCP_WAIT": "90"}


@pytest.fixture(scope="module")
def curator(rig):
    env = PATIENT | {"LINEAGE_MCP_TOOL_POLICY": "read_neo4j_cypher", "LINEAGE_MCP_TENANT": "ours"}
    with over_stdio(rig, "--role", "curator", **env) as agent:
        yield agent


def token(rig, tenant, role):
    return rig.ok("token", "create", "--tenant", tenant, "--role", role).out.strip()


def several_days(call):
    """Returns moments at which the answers differ."""
    first = call("navigate_genesis", date="2026-03-01")["genesis"]
    opened = [
        call("open_envisioning", genesis_name=first, name=name, description=f"We {name} it")
        for name in ("ship", "polish", "rewrite")
    ]
    assert call.trust == {"readable": True, "truncated": False}
    frame = call("advance_frame", genesis_name=first, description="Get the build green")
    assert frame["name"].endswith("_Getthebuildgreen")
    assert (frame["is_first_of_day"], frame["sequence_predecessor"]) == (True, first)
    following = call("advance_frame", envisioning_name="ship", description="Get the build green")
    assert (following["name"], following["sequence_predecessor"]) == (
        f"{frame['name']}_2",
        frame["name"],
    )

    day = call("navigate_genesis", date="2026-03-02", detail_limit=2)
    assert ([x["name"] for x in day["possibility_space"]], day["also_open"]) == (
        ["rewrite", "polish"],
        ["ship"],
    )
    evolved = call(
        "measure",
        target_envisioning="polish",
        measurement_type="evolved",
        new_name="simplify",
        new_description="Less of it",
        genesis_name=day["genesis"],
    )
    third = call("navigate_genesis", date="2026-03-03")["genesis"]
    last = call("advance_frame", source=third, description="Decide")["name"]
    call("measure", source=last, target_envisioning="ship", measurement_type="actualized")
    call("measure", source=last, target_envisioning="rewrite", measurement_type="released")
    found = [
        {"name": "Flaky build", "type": "Challenge", "description": "The cache is shared"},
        {"name": "Own cache", "type": "Solution", "t_valid": "2026-03-02T10:00:00+01:00"},
        {"name": "Noise", "type": "Pattern"},
    ]
    call("create_entities", entities=found)
    relations = [
        {"source": source, "target": target, "relationType": "ENABLING"}
        for source, target in [
            ("Own cache", "ship"),
            (last, "Flaky build"),
            ("Flaky build", "ship"),
        ]
    ]
    call("create_relations", relations=relations)
    assert "1 relation" in call("delete_relations", relations=relations[2:])
    assert "Not found: 'x'" in call("delete_entities", entityNames=["Noise", "x"])
    return [opened[0]["t_created"], evolved["measured_at"], None]


def answers(call, moments):
    call("gds_create_projection", name="g")
    found = [call("time_travel", t=moment) for moment in moments]
    found += [call(f"gds_{kind}", projection="g") for kind in ("pagerank", "louvain", "wcc")]
    call("gds_drop_projection", name="g")
    return [
        *found,
        call("search_memories", query="cache"),
        call("find_memories_by_name", names=["ship", "Own cache"]),
        call("get_neo4j_schema"),
    ]


def remember(call):
    user = {"user_identifier": "ours:mira"}
    call("memory_upsert_user", **user)
    call("memory_upsert_conversation", session_id="s")
    message = call("memory_add_message", session_id="s", role="user", content="Ask Sarah")["id"]
    trace = call("memory_add_trace", session_id="s", task="Find her")["id"]
    step = call("memory_add_step", trace_id=trace, thought="Look")["id"]
    pending = call("memory_record_tool_call", step_id=step, tool_name="t", status="pending")["id"]
    call("memory_finish_tool_call", call_id=pending, status="success")
    call("memory_complete_trace", trace_id=trace, success=True)
    sarah, sara = (
        call("memory_upsert_entity", entity_type="Person", properties={"name": name})["id"]
        for name in ("Sarah Kim", "Sara Kim")
    )
    call("memory_relate", source_id=sarah, target_id=sara, type="knows")
    call("memory_mention", message_id=message, entity_id=sarah)
    call("memory_touch", step_id=step, entity_id=sarah)
    call("memory_add_fact", subject="Sarah Kim", predicate="drives", object="a car")
    call("memory_add_preference", category="contact", preference="email", **user)
    call("memory_record_run", kind="k", started_at="2026-01-01", completed_at="2026-01-02")
    call("memory_record_read", kind="k", query="q")
    assert call("memory_entity", name="sarah kim")["facts"][0]["object"] == "a car"
    assert call("memory_item", id=sarah)["item"]["name"] == "Sarah Kim"
    assert len(call("memory_entities")["entities"]) == 2
    assert len(call("memory_provenance", entity_id=sarah)["assertions"]) == 1
    assert call("memory_conversation", session_id="s")["messages"][0]["id"] == message
    assert call("memory_preferences", **user)["preferences"][0]["preference"] == "email"
    assert call("memory_recall", query="Sarah Kim")["hits"][0]["item"]["id"] == sarah
    assert "Sarah Kim" in call("memory_context", message="Sarah?")["context"]
    call("memory_accept_duplicate", first_id=sarah, second_id=sara)
    assert call("memory_forget_entity", entity_id=sara)["found"]
    assert call("memory_forget_subject", **user)["found"]


def test_every_tool_of_the_curator_works_and_a_rebuild_changes_no_answer(rig, curator):
    moments = several_days(curator)
    live = answers(curator, moments)
    assert [[(aim["name"], aim["status"]) for aim in found] for found in live[:3]] == [
        [("ship", "OPEN")],
        [("simplify", "OPEN"), ("rewrite", "OPEN"), ("ship", "OPEN"), ("polish", "evolved")],
        [
            ("simplify", "OPEN"),
            ("ship", "actualized"),
            ("polish", "evolved"),
            ("rewrite", "released"),
        ],
    ]
    assert (live[2][0]["opened_by"], live[2][2]["measured_by"]) == (
        "Genesis_2026-03-02",
        "simplify",
    )
    assert live[-2]["entities"][1]["t_valid"] == "2026-03-02T09:00:00Z"
    assert live[-1]["node_counts"]["Envisioning"] == 4
    rig.processes[0].stop()
    rig.wipe_neo4j()
    assert curator("time_travel") == []
    assert (curator.trust["complete_through"], "may lack" in curator.trust["note"]) == (None, True)
    rig.ok("rebuild")
    assert answers(curator, moments) == live
    rig.start_worker()

    types = curator("list_allowed_types")["categories"]
    assert [len(types[layer]["types"]) for layer in ("process", "experience")] == [3, 18]
    layers = curator("list_allowed_relation_types")["layers"]
    assert sum(map(len, layers["experience"]["subcategories"].values())) == 12
    query = "MATCH (n:Solution {name: $name}) RETURN labels(n) AS labels"
    assert curator("read_neo4j_cypher", query=query, params={"name": "Own cache"}) == [
        {"labels": ["Solution"]}
    ]
    assert "must only read" in curator.refused("read_neo4j_cypher", query="CREATE (:Insight)")
    remember(curator)

    tools = curator.tools()
    assert curator.called == tools.keys()
    assert {name for name in tools if not name.startswith("memory_")} == set(TWENTY.split())
    hints = {name: tool.annotations for name, tool in tools.items()}
    assert hints["time_travel"].read_only_hint and not hints["measure"].read_only_hint  # noqa: PT018
    assert not hints["gds_create_projection"].read_only_hint
    assert hints["delete_entities"].destructive_hint
    assert hints["memory_forget_entity"].destructive_hint
    assert (hints["memory_add_fact"].idempotent_hint, hints["advance_frame"].idempotent_hint) == (
        True,
        False,
    )
    assert tools["time_travel"].input_schema["properties"]["limit"]["maximum"] == 200


def test_a_result_is_bounded_and_says_so(curator):
    long = [{"name": f"n{n}", "type": "Lesson", "description": "word " * 9_000} for n in range(6)]
    curator("create_entities", entities=long)
    found = curator("find_memories_by_name", names=[one["name"] for one in long])
    assert (len(found["entities"]), curator.trust["truncated"]) == (6, True)
    assert len(json.dumps(found)) < REPLY_CHARACTERS
    whole = curator.raw("find_memories_by_name", names=["n0"]).structured_content
    assert (whole["entities"][0]["description"], whole["truncated"]) == (
        long[0]["description"],
        False,
    )
    assert len(curator("read_neo4j_cypher", query="UNWIND range(1, 99999) AS n RETURN n")) < 99_999
    assert "limit cut" in curator.trust["note"]


def test_the_auditor_and_the_reflector_have_their_own_tools_and_no_others(rig, memory):
    with memory.services.postgres() as connection:
        for tenant in "ours", "theirs":
            outcome = Outcome(f"{tenant}-b", tenant, tenant, status="failed")
            Recorder(connection).record(outcome, [Cause(f"{tenant}-a")])
        causes = [Cause(f"wide-{n:040}") for n in range(450)]
        Recorder(connection).record(Outcome("hub", "ours", "wide"), causes)
        for n in range(900):
            Recorder(connection).record(Outcome(f"after-{n:040}", "ours", "after"), [Cause("hub")])
    for name in "Jon Smith", "John Smith":
        memory.curator("pairs", wait=60).upsert_entity(
            entity_type="Person", properties={"name": name}
        )

    uri = {"NEO4J_URI": "", "NEO4J_URL": rig.env["NEO4J_URI"]}
    with over_stdio(rig, "--tenant", "ours", "--role", "os-agt-008", **uri) as auditor:
        assert auditor.tools().keys() == QUESTIONS
        for name in AUDITS:
            assert auditor(name, correlation_id="ours")["placeholders"] == ["ours-a"]
            assert auditor.trust["complete_through"]
            assert "has no outcomes" in auditor.refused(name, correlation_id="theirs")
        wide = auditor("lineage_trace", correlation_id="wide")
        assert (wide["truncated_by"], len(wide["edges"]) > 100) == (["edges"], True)
        assert {edge["source"] for edge in wide["edges"]} == set(wide["placeholders"])
        assert auditor("impact", outcome="ours-a")["affected"][0]["path"] == ["ours-a", "ours-b"]
        assert (auditor("failures", since="1d")["total"], auditor("waiting")["total"]) == (1, 0)
        assert auditor("violations")["verdict"] == "cannot_tell"
        assert auditor("compare", flow="ours", other="ours")["alike"] == 1
        page = auditor("impact", outcome="hub")  # it is made smaller, and not cut
        rest = auditor("impact", outcome="hub", cursor=page["next_cursor"], limit=1)
        assert rest["affected"][0]["outcome_id"] == f"after-{len(page['affected']):040}"
        assert auditor("escalation")["agents"] == []
        assert "Unknown tool" in auditor.refused("navigate_genesis")
    with over_stdio(rig, "--tenant", "pairs", "--role", "reflector", NEO4J_NAMESPACE="my") as agent:
        assert list(agent.tools()) == ["my-memory_duplicates"]
        assert len(agent("my-memory_duplicates")["pairs"]) == 1


@pytest.mark.parametrize(("transport", "connect"), [("http", over_http), ("sse", over_sse)])
def test_over_the_network_a_token_gives_the_tenant_and_the_role(rig, transport, connect):
    url = listening(rig, transport, "--allow-origins", "https://app.example", **PATIENT)
    ours = token(rig, transport, "curator")
    with connect(url, ours) as agent, ThreadPoolExecutor(20) as pool:
        assert "read_neo4j_cypher" not in agent.tools()
        (day,) = {
            one["genesis"] for one in pool.map(lambda _: agent("navigate_genesis"), range(20))
        }
        assert agent("get_neo4j_schema")["node_counts"] == {"Genesis": 1}
        assert "Unknown tool" in agent.refused("escalation")
    with connect(url.rstrip("/"), token(rig, "other", "curator")) as agent:
        assert agent("find_memories_by_name", names=[day])["entities"] == []
    with connect(url, token(rig, transport, "auditor")) as agent:
        assert agent.tools().keys() == QUESTIONS
        assert "Unknown tool" in agent.refused("navigate_genesis")
    logged = (json.loads(line) for line in rig.processes[-1].log.splitlines() if '"access"' in line)
    assert {
        (one["action"], one["tenant"], one["token"]) for one in logged if one["token"] in ours
    } == {
        (f"MCP {name}", transport, ours.split("_")[1])
        for name in ("navigate_genesis", "get_neo4j_schema")
    }

    bearer = {"Authorization": f"Bearer {ours}"}
    for headers, status in [
        ({}, 401),
        ({"Authorization": "Bearer lin_x"}, 401),
        ({"Authorization": f"Bearer {token(rig, transport, 'recorder')}"}, 403),
        (bearer | {"Origin": "https://other.example"}, 403),
        (bearer | {"Host": "other.example"}, 400),
    ]:
        assert httpx.post(url, json={}, headers=headers, trust_env=False).status_code == status
    assert rig.processes[-1].log.count('"status": 401') == 2
    asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    assert httpx.options(url, headers=asking, trust_env=False).status_code == 200


def test_a_server_for_one_tenant_stores_while_neo4j_is_away_and_says_so(rig):
    url = listening(rig, "http", "--tenant", "away", "--db-url", f"bolt://127.0.0.1:{free_port()}")
    with over_http(url, token(rig, "away", "curator")) as agent:
        agent("navigate_genesis")
        assert (agent.trust["readable"], "is stored" in agent.trust["note"]) == (False, True)
        assert "not available" in agent.refused("time_travel")
    assert len(rig.sql("SELECT * FROM lineage.memory_journal_nodes WHERE tenant_id = 'away'")) == 1
    headers = {"Authorization": f"Bearer {token(rig, 'ours', 'curator')}"}
    assert httpx.post(url, json={}, headers=headers, trust_env=False).status_code == 403
    assert "--tenant and --role" in rig.cli("mcp").err
