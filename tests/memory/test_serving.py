"""The memory routes of the API, and the bridge."""

import json
import re
import uuid
from urllib.parse import urlsplit

import httpx
import pytest

from pipeline.memory.curator import WRITES
from pipeline.memory.reader import READS
from tests.support.memory import new_tenant
from tests.support.proxy import Proxy
from tests.support.waiting import until

SARAH = {
    "type": "entity",
    "data": {
        "label": "Person",
        "properties": {"name": "Sarah Kim", "role": "Product Manager", "company": "Acme Corp"},
        "relationships": [
            {"type": "WORKS_AT", "targetLabel": "Organization", "targetName": "Acme Corp"}
        ],
    },
    "session_id": "current-session-id",
    "channel": "telegram",
}
OBSERVATION = {
    "type": "observation",
    "data": {"content": "Prefers async communication over meetings", "subject": "Sarah Kim"},
    "session_id": "current-session-id",
}
MESSAGE = {
    "type": "message",
    "data": {"role": "user", "content": "Can you look into the Q3 roadmap?"},
    "session_id": "current-session-id",
    "channel": "slack",
}


class Server:
    def __init__(self, rig, **env):
        self.rig, self.tenant = rig, new_tenant()
        self.process = rig.spawn(
            "serve", "--port", "0", "--bridge-tenant", self.tenant, "--bridge-port", "0", **env
        )
        bridge = self.process.says(r"http://127.0.0.1:\d+/memory/")
        self.url = self.process.says(r"http://127.0.0.1:\d+")
        self.bridge = httpx.Client(base_url=bridge, timeout=120, trust_env=False)

    def post(self, route, body):
        reply = self.bridge.post(route, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def settled(self, route, **body):
        """A read. On a slow machine the graph may need longer than the bridge waits."""

        def read():
            reply = self.post(route, body)
            return "caught_up" not in reply and reply

        return until(read)

    def client(self, tenant, role):
        token = self.rig.ok("token", "create", "--tenant", tenant, "--role", role).out.strip()
        headers = {"Authorization": f"Bearer {token}"}
        url = f"{self.url}/v1/memory/"
        return httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)


@pytest.fixture(scope="module")
def server(rig):
    return Server(rig)


@pytest.fixture(scope="module")
def allowing(rig):
    return Server(rig, LINEAGE_MCP_TOOL_POLICY="graph_query", LINEAGE_QUERY_TIMEOUT="5")


@pytest.fixture
def tenant(rig, server):
    """The bridge's, emptied."""
    for table in "entities", "facts", "traces", "conversations", "users":
        rig.sql(f"DELETE FROM lineage.memory_{table} WHERE tenant_id = %s", server.tenant)
    return server.tenant


def test_the_api_stores_and_reads_for_the_tokens_tenant(server):
    ours, theirs = (server.client(tenant, "curator") for tenant in ("ours", "theirs"))
    body = {"user_identifier": "ours:mira", "entity_type": "Person", "properties": {"name": "Ana"}}
    stored = ours.post("upsert_entity?wait=20", json=body).json()
    assert (stored["merged"], stored["readable"]) == (False, True)
    (hit,) = ours.post("recall", json={"query": "ana", "user_identifier": "ours:mira"}).json()[
        "hits"
    ]
    assert hit["item"]["id"] == stored["id"]
    assert theirs.post("entity", json={"id": stored["id"]}).status_code == 404
    assert theirs.post("upsert_entity", json=body).status_code == 403
    assert server.client("ours", "reflector").post("duplicates", json={}).json()["pairs"] == []


def test_each_route_is_open_to_one_role(server):
    for role in "curator", "reflector", "auditor":
        client = server.client("ours", role)
        for name in *WRITES, *READS:
            owner = "reflector" if name == "duplicates" else "curator"
            reply = client.post(name, json={"no_such_field": 1})
            assert reply.status_code == (422 if role == owner else 403), (role, name)
    assert httpx.post(f"{server.url}/v1/memory/recall", trust_env=False).status_code == 401


def test_the_api_names_a_bad_field_and_stores_nothing(server, tenant, rows):
    client = server.client(tenant, "curator")
    message = {"session_id": "s", "role": "user", "content": "Hi"}
    for route, body, status, field in [
        ("add_message", message | {"role": "robot"}, 422, "role"),
        ("add_message", message | {"content": "\ud800"}, 422, "content"),
        ("add_message", message | {"metadata": {"x": float("inf")}}, 422, "metadata"),
        ("upsert_entity", {"entity_type": "Person", "properties": []}, 422, "properties"),
        ("add_step", {"trace_id": str(uuid.uuid4())}, 404, "trace_id"),
    ]:
        headers = {"Content-Type": "application/json"}
        reply = client.post(route, content=json.dumps(body), headers=headers)
        assert (reply.status_code, field in reply.text) == (status, True), reply.text
    assert rows() == {}


def test_the_three_documented_requests_are_stored_once_and_then_found(server, tenant, rows):
    first = [server.post("store", body) for body in (SARAH, OBSERVATION, MESSAGE)]
    assert [(one["status"], one["merged"]) for one in first] == [("stored", False)] * 3
    stored = rows()
    again = [server.post("store", body) for body in (SARAH, OBSERVATION, MESSAGE)]
    assert again == [one | {"merged": True} for one in first]
    assert rows() == stored

    recalled = server.settled("recall", query="Sarah Kim", agent_id="x", channel="slack")
    assert (recalled["count"], recalled["query"]) == (2, "Sarah Kim")
    sarah, fact = recalled["results"]
    attributes = {"role": "Product Manager", "company": "Acme Corp"}
    assert sarah == attributes | {
        "id": first[0]["node_id"],
        "graph_id": first[0]["node_id"],
        "name": "Sarah Kim",
        "entity_type": "PERSON",
        "description": None,
        "attributes": attributes,
        "_labels": ["Entity", "Person"],
        "_relationships": [
            {
                "type": "WORKS_AT",
                "direction": "out",
                "target_labels": ["Entity", "Organization"],
                "target_name": "Acme Corp",
            }
        ],
    }
    assert fact["description"] == OBSERVATION["data"]["content"]
    assert server.post("recall", {"query": "roadmap"})["results"][0]["id"] == first[2]["node_id"]


def test_query_context_get_stats_and_health(server, tenant):
    sarah, *_ = [server.post("store", body)["node_id"] for body in (SARAH, OBSERVATION, MESSAGE)]
    (found,) = server.settled("query", entity_type="Person", name="sarah")["results"]
    assert [(one["type"], one["target"]) for one in found["_relationships"]] == [
        ("WORKS_AT", "Acme Corp")
    ]
    context = server.post("context", {"message": "Sarah?", "session_id": "current-session-id"})
    assert all(part in context["context"] for part in ("Product Manager", "async", "Q3 roadmap"))
    assert context["token_estimate"] == len(context["context"]) // 4
    assert (context["entities_used"], context["reasoning_traces"]) == (1, 0)

    page = server.post("get", {"name": "Sarah Kim"})
    assert page["path"] == f"neo4j/entity/{sarah}-sarah-kim"
    for asked in {"path": page["path"]}, {"id": sarah}, {"query": "product manager"}:
        assert server.post("get", asked) == page
    part = server.post("get", {"id": sarah, "from_line": 2, "lines": 1})
    assert (part["text"], part["total_lines"]) == ("Type: PERSON", page["lines"])
    assert server.bridge.post("get", json={"name": "Nobody"}).status_code == 404

    stats = server.bridge.get("stats").json()
    kinds = "conversations", "messages", "entities", "preferences", "facts", "traces"
    assert [stats[kind] for kind in kinds] == [1, 1, 2, 0, 1, 0]
    health = server.bridge.get("health").json()
    assert (health["status"], health["neo4j"]) == ("healthy", "connected")
    assert health.keys() >= {"uri", "agent_id", "timestamp"}


def test_traces_of_three_kinds_are_recorded_once(server, tenant, rows):
    for type_, data in {
        "tool_call": {"tool": "grep", "description": "Seek", "input": "x", "duration_ms": 1.5},
        "reasoning_step": {"content": "Seek further", "evidence": ["a"]},
        "skill_invocation": {"skill": "seek", "input": {"a": 1}, "output": "ok"},
    }.items():
        for message_id in "call_81", str(uuid.uuid4()):
            body = {"type": type_, "data": data, "message_id": message_id}
            reply = server.post("trace", body)
            assert (reply["status"], server.post("trace", body)) == ("recorded", reply)
    assert [len(rows()[table]) for table in ("traces", "steps", "tool_calls")] == [6, 6, 4]
    assert server.settled("recall", query="seek")["results"] == []
    hits = server.post("recall", {"query": "seek", "include_reasoning": True})["results"]
    assert [hit["_type"] for hit in hits] == ["reasoning_trace"] * 6


def test_a_retry_that_comes_after_the_next_message_is_stored_once(server, tenant):
    def say(content, **more):
        return server.post("store", MESSAGE | {"data": {"content": content, **more}})["merged"]

    assert [say("yes"), say("ok"), say("yes"), say("yes", timestamp=5)] == [0, 0, 1, 0]


def test_a_store_without_a_session_or_subject_is_stored_once_too(server, tenant):
    for type_ in "message", "observation":
        body = {"type": type_, "data": {"content": "It rains"}}
        assert [server.post("store", body)["merged"] for _ in range(2)] == [False, True]
    (found,) = server.settled("query", entity_type="Gadget")["results"]
    assert re.fullmatch("observation-[0-9a-f]{8}", found["name"])


@pytest.mark.parametrize(
    ("route", "body", "status", "field"),
    [
        ("store", {"type": "poem", "data": {}}, 400, "type"),
        ("trace", {"type": "entity", "data": {}}, 400, "type"),
        ("store", {"type": "entity"}, 422, "data"),
        ("store", {"type": "entity", "data": {"properties": {}}}, 422, "data.properties.name"),
        (
            "store",
            {"type": "entity", "data": {"properties": {"name": "a"}, "relationships": [{}]}},
            422,
            "data.relationships.0.targetName",
        ),
        ("store", {"type": "message", "data": {"content": "a\0"}}, 422, "data"),
        ("store", {"type": "message", "data": {"content": "x" * 2**20}}, 413, "limit"),
        ("trace", {"type": "tool_call", "data": {"tool": "t", "duration_ms": -1}}, 422, "duration"),
        ("recall", {"query": "a", "limit": 0}, 422, "limit"),
        ("get", {}, 422, "path"),
        ("query", {"cypher": "RETURN 1"}, 403, "cypher"),
    ],
)
def test_the_bridge_names_what_is_wrong(server, tenant, rows, route, body, status, field):
    reply = server.bridge.post(route, json=body)
    assert (reply.status_code, field in str(reply.json()["detail"])) == (status, True), reply.text
    assert rows() == {}


def test_the_bridge_refuses_web_pages_and_is_on_no_other_port(server, tenant, rows):
    for headers in {"Host": "site.example"}, {"Origin": "https://site.example"}, {"Origin": "null"}:
        assert server.bridge.post("store", json=SARAH, headers=headers).status_code == 403
        assert server.bridge.get("stats", headers=headers).status_code == 403
    elsewhere = httpx.post(f"{server.url}/memory/store", json=SARAH, trust_env=False)
    assert elsewhere.status_code in (404, 405)
    assert rows() == {}


def test_raw_cypher_if_allowed_reads_the_graph_and_nothing_else(rig, allowing, tmp_path):
    allowing.post("store", SARAH)
    rig.wait()
    read = "MATCH (e:Entity {tenant_id: $t}) RETURN e.name AS name, date('2026-01-02') AS day"
    asked = {"cypher": f"{read} ORDER BY name", "params": {"t": allowing.tenant}, "limit": 1}
    assert allowing.settled("query", **asked)["results"] == [
        {"name": "Acme Corp", "day": "2026-01-02"}
    ]
    for cypher in (
        "CREATE (:Intruder)",
        "MATCH (n) CALL (n) { DETACH DELETE n } RETURN 1",
        f"LOAD CSV FROM 'file://{tmp_path}/a.csv' AS line RETURN line",
        "CALL dbms.listConfig()",
        "CALL `db`.`labels`",
        "SHOW TRANSACTIONS",
        "USE system SHOW USERS",
        "PROFILE CREATE (:Intruder)",
        "RETURN 1; RETURN 2",
        "RETURN range(1, 100000)",
    ):
        assert allowing.bridge.post("query", json={"cypher": cypher}).status_code == 400, cypher
    huge = allowing.bridge.post("query", json={"cypher": "RETURN $x", "params": {"x": [10**30]}})
    assert (huge.status_code, "params" in huge.text) == (400, True)
    assert rig.cypher("MATCH (n:Intruder) RETURN n") == []
    endless = "UNWIND range(1, 10000000) AS a UNWIND range(1, 10000000) AS b RETURN sum(a % b)"
    reply = allowing.bridge.post("query", json={"cypher": endless})
    assert (reply.is_error, "out of time" in reply.text) == (True, True), reply.text


@pytest.mark.extra
def test_check_reports_a_bridge_for_as_long_as_it_listens(rig, allowing):
    allowing.post("store", SARAH)
    rig.wait()
    said = f"is a curator of {allowing.tenant} without a token"
    listening = rig.cli("check", "--json", "--tenant", allowing.tenant)
    assert (listening.code, said in listening.out) == (1, True)
    allowing.process.terminate()
    allowing.process.wait(60)
    assert said not in rig.cli("check", "--json").out


def test_with_neo4j_away_a_store_succeeds_and_is_found_later(rig):
    with Proxy(urlsplit(rig.env["NEO4J_URI"]).port) as bolt:
        server = Server(rig, NEO4J_URI=f"bolt://127.0.0.1:{bolt.port}")
        bolt.refuse()
        stored = server.post("store", SARAH)
        assert server.bridge.get("health").status_code == 503
        assert server.bridge.post("recall", json={"query": "Sarah"}).status_code == 503
        bolt.admit()
        assert server.settled("recall", query="Sarah")["results"][0]["id"] == stored["node_id"]
