import csv
import io
import json
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import httpx
import pytest
from prov.model import ProvActivity, ProvCommunication, ProvDocument

from pipeline.serve.access import AT_ONCE
from pipeline.text import plain
from tests.support.cases import HOSTILE, LOAN, LOAN_LINKS, at
from tests.support.rig import free_port
from tests.support.waiting import until

QUERIES = ["lineage_trace", "decision_explanation", "policy_audit", "run_summary"]
FORMATS = ["json", "csv", "svg", "mermaid", "prov", "drawing"]
LOAN_TRACE = {"query_type": "lineage_trace", "correlation_id": "loan"}
HOSTILE_TRACE = {"query_type": "lineage_trace", "correlation_id": HOSTILE[0]}
ROUTES = {
    "/v1/audit": "post",
    "/v1/flows": "get",
    **{f"/v1/{name}": "get" for name in ("impact", "violations", "failures", "compare", "waiting")},
    "/v1/escalation": "get",
    "/v1/dependencies": "get",
    "/v1/details": "get",
    "/v1/token": "get",
}


@pytest.fixture(scope="module")
def api(served):
    with served.client(served.token()) as client:
        yield client


def timeless(text):
    return re.sub(r"20\d\d-\d\d-\d\d[T ][\d:.]+", "", text)


def export(api, format_, request=HOSTILE_TRACE):
    reply = api.post("/v1/audit", json=request, params={"format": format_})
    assert reply.status_code == 200, reply.text
    return reply.content.decode("utf-8-sig")


@pytest.mark.parametrize("query", QUERIES)
def test_http_and_the_command_line_give_one_answer(served, api, query):
    body = {"query_type": query, "correlation_id": "loan", "entity_id": "hold"}
    over_http = api.post("/v1/audit", json=body).json()
    flags = "--tenant", "a", "--correlation-id", "loan", "--entity-id", "hold", "--json"
    printed = served.rig.ok("audit", query.replace("_", "-"), *flags).json
    assert over_http.pop("complete_through")
    assert over_http == {name: v for name, v in printed.items() if name != "complete_through"}


def test_flows_can_be_narrowed_to_those_with_a_failure(api):
    def names(**options):
        return [
            one["correlation_id"] for one in api.get("/v1/flows", params=options).json()["flows"]
        ]

    assert names(failed=True) == ["loan"]
    assert {"loan"} < set(names(failed=False))


def test_another_tenants_ids_answer_exactly_like_ids_that_do_not_exist(served):
    rig = served.rig

    def everything(client):
        replies = [
            client.post("/v1/audit", json=body, params={"format": format_, "all_flows": crossing})
            for query in QUERIES
            for names in ({}, {"entity_id": "secret"}, {"entity_id": "seen"}, {"workflow_id": "w"})
            for flow in ("hidden", "mine")
            for body in [{"query_type": query, "correlation_id": flow, **names}]
            for format_, crossing in (("json", False), ("drawing", True), ("csv", False))
        ]
        replies += [
            client.get("/v1/flows"),
            client.get("/v1/flows", params={"search": "secret"}),
            client.get("/v1/flows", params={"failed": True}),
            *(client.get(f"/v1/{name}") for name in ("violations", "failures", "waiting")),
            *(client.get("/v1/flows", params={name: "secret"}) for name in ("agent", "user")),
            *(
                client.get("/v1/impact", params={start: name, "format": format_})
                for start in ("outcome", "source", "value", "document")
                for name in ("secret", "seen", "own")
                for format_ in ("json", "csv")
            ),
            *(
                client.get("/v1/compare", params={"flow": "mine", "other": o})
                for o in ("mine", "hidden")
            ),
            *(client.get(f"/page/{name}") for name in ("activity", "failed", "session")),
            *(
                client.get("/page/story", params={"flow": flow, "format": "drawing"} | named)
                for flow in ("hidden", "mine")
                for named in ({}, {"outcome": "secret"}, {"start": "seen", "all_flows": True})
            ),
            client.get("/v1/flows", params={"verdicts": True, "search": "twin"}),
            client.get("/v1/flows", params={"verdicts": True}),
            client.get("/v1/escalation"),
            *(client.get("/v1/details", params={"id": id_}) for id_ in ("secret", "seen")),
            client.get("/v1/dependencies", params={"type": "agent", "id": "secret"}),
        ]
        return [(reply.status_code, timeless(reply.text)) for reply in replies]

    rig.outcome("own", "c", correlation_id="mine", source_type="agent", source_id="me")
    rig.link("seen", "own", "escalated-to", "c")
    rig.wait()
    with served.client(served.token("c")) as client:
        before = everything(client)
        for name, flow in ("secret", "hidden"), ("seen", "hidden"), ("twin", "mine"):
            rig.outcome(
                name,
                "d",
                correlation_id=flow,
                workflow_id="w",
                source_type="agent",
                source_id="secret",
                status="failed",
                payload={"user": "secret", "documents": ["secret"]},
            )
        rig.outcome("bad", "d", correlation_id="mine", status="x" * 2000)
        for ends in ("secret", "seen"), ("secret", "own"), ("own", "twin"):
            rig.link(*ends, "escalated-to", "d")
        rig.agent("secret", "d", escalation_path=["me"])
        rig.wait()
        assert everything(client) == before
    assert {status for status, _ in before} == {200, 404}


def test_every_lineage_route_only_reads_and_needs_an_auditors_active_token(served, api):
    paths = api.get("/openapi.json").json()["paths"]
    assert "post" in paths.pop("/v1/traces")  # the recorder's, which test_otlp.py covers
    lineage = {path: one for path, one in paths.items() if not path.startswith("/v1/memory/")}
    assert {path: "".join(methods) for path, methods in lineage.items()} == ROUTES
    revoked, expired = served.token(), served.token("a", "--expires", "1h", "--note", "old")
    assert served.client(revoked).get("/v1/flows").status_code == 200
    served.rig.ok("token", "revoke", revoked.split("_")[1])
    served.rig.sql("UPDATE lineage.tokens SET expires_at = now() WHERE note = 'old'")
    others = [served.token("a", "--role", "curator"), served.token("a", "--agent", "os-agt-011")]
    pages = [f"/page/{name}" for name in ("session", "story", "activity", "failed")]
    for path, method in (ROUTES | dict.fromkeys(pages, "get")).items():
        for token in revoked, expired, "lin_guess", "x":
            assert served.client(token).request(method, path, json=LOAN_TRACE).status_code == 401
        assert httpx.request(method, served.url + path, trust_env=False).status_code == 401
        for token in others:
            status = served.client(token).request(method, path, json=LOAN_TRACE).status_code
            assert status == (200 if path == "/v1/token" else 403)


def test_each_read_and_each_change_of_a_token_is_one_log_line_without_content(served, tmp_path):
    def lines(text):
        return [json.loads(line) for line in text.splitlines() if '"access"' in line]

    made = served.rig.ok("token", "create", "--tenant", "a", "--json")
    id_, secret = made.json["id"], made.json["token"]
    with served.client(secret) as client:
        client.post("/v1/audit", json={"query_type": "run_summary", "correlation_id": "none"})
        client.get("/v1/flows", params={"search": "swordfish", "format": "csv"})
        client.get("/readyz")
        revoked = served.rig.ok("token", "revoke", id_)
        client.get("/v1/token")
    assert [
        (one["action"], one["tenant"], one["token"], one["status"], one["asked"])
        for one in lines(served.process.log)[-3:]
    ] == [
        ("POST /v1/audit", "a", id_, 404, {"query_type": "run_summary", "correlation_id": "none"}),
        ("GET /v1/flows", "a", id_, 200, {"search": "…", "format": "csv"}),
        ("GET /v1/token", None, None, 401, {}),
    ]
    exported = served.rig.ok("audit", "flows", "--tenant", "a", "-o", tmp_path / "flows.csv")
    assert [
        (one["action"], one["tenant"], one["token"])
        for one in lines(made.err + revoked.err + exported.err)
    ] == [("token created", "a", id_), ("token revoked", "a", id_), ("export", "a", None)]
    assert secret not in served.process.log + made.err


def test_a_token_is_stored_only_as_a_hash_and_only_three_agents_get_one(served):
    secret = served.token("listed").split("_", 2)[2]
    assert secret not in str(served.rig.sql("SELECT * FROM lineage.tokens"))
    listed = served.rig.ok("token", "list", "--tenant", "listed").out
    assert (secret in listed, "auditor  active" in listed) == (False, True)
    refused = served.rig.cli("token", "create", "--tenant", "a", "--agent", "os-agt-002")
    assert (refused.code, refused.out) == (2, "")
    assert "may not use the graph" in refused.err


@pytest.mark.parametrize(
    ("body", "query", "status", "named"),
    [
        (LOAN_TRACE | {"outcome_id": "pay"}, "", 422, "outcome_id"),
        (LOAN_TRACE | {"tenant_id": "b"}, "", 422, "tenant_id"),
        (LOAN_TRACE, "tenant=b", 422, "tenant"),
        ({"query_type": "lineage_trace"}, "", 422, "correlation_id"),
        (LOAN_TRACE | {"query_type": "MATCH (n) RETURN n"}, "", 422, "query_type"),
        (LOAN_TRACE | {"entity_id": "x" * 1025}, "", 422, "1024"),
        (LOAN_TRACE | {"entity_id": "\ud800"}, "", 422, "entity_id"),
        (
            LOAN_TRACE | {"time_range": {"start": "2026-02-01", "end": "2026-01-01"}},
            "",
            422,
            "ends",
        ),
        (LOAN_TRACE | {"time_range": {"start": "0001-01-01T00:00+14:00"}}, "", 422, "time_range"),
        (LOAN_TRACE, "depth=1001", 422, "1000"),
        (LOAN_TRACE, "wait=nan", 422, "wait"),
        (LOAN_TRACE | {"entity_id": "'}) DETACH DELETE n //\0"}, "", 404, "has no outcome"),
        ("{", "", 422, "JSON object"),
        ("[" * 60_000, "", 400, "body"),
        ("[" * 70_000, "", 413, "65,536 bytes"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_request_is_refused_with_its_cause(api, body, query, status, named):
    content = body if isinstance(body, str) else json.dumps(body)
    reply = api.post(
        f"/v1/audit?{query}", content=content, headers={"Content-Type": "application/json"}
    )
    assert reply.status_code == status
    assert named in reply.json()["detail"]


def test_a_cut_answer_says_so_in_every_format_and_in_the_metrics(served, api):
    for format_ in FORMATS:
        reply = api.post("/v1/audit", json=LOAN_TRACE, params={"format": format_, "max_edges": 3})
        assert re.search(r'Truncated|"truncated":true|"edges nodes"', reply.text), format_
    metrics = httpx.get(f"http://127.0.0.1:{served.metrics_port}", trust_env=False).text
    assert 'lineage_query_truncated_total{limit="edges",query="lineage_trace"} 6.0' in metrics
    for name in "lineage_query_seconds", "lineage_query_nodes":
        assert f'{name}_count{{query="lineage_trace"}}' in metrics


def test_rate_is_limited_per_token_and_an_outage_shows_no_address(serve, served):
    closed = free_port()
    server = serve(LINEAGE_RATE_LIMIT=3, NEO4J_URI=f"bolt://127.0.0.1:{closed}")
    eager, other = (server.client(server.token()) for _ in range(2))
    replies = [eager.get("/v1/token") for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429]
    assert 0 < int(replies[-1].headers["Retry-After"]) <= 60
    outage = other.get("/v1/flows")
    assert (outage.status_code, str(closed) in outage.text) == (503, False)
    assert str(closed) in server.process.log
    nobody = server.client("none")
    probes = [nobody.get(path) for path in ("/livez", "/readyz")]
    assert [(r.status_code, r.text) for r in probes] == [(200, "ok\n"), (503, "not ready\n")]
    until(lambda: served.client("none").get("/readyz").status_code == 200)
    assert all(json.loads(line)["level"] for line in server.process.log.splitlines())


def test_one_tenants_waiting_requests_leave_room_for_another(served, api):
    stuck = served.client(served.token("slow"))
    served.rig.cypher(
        "CREATE (:LineageRepair {_lineage: true, id: 'held', held_at: 1, "
        'lease_until: 9e15, unstamped: 0, due: 0, requests: 1, repair: \'{"reason": "x"}\'})'
    )
    with ThreadPoolExecutor(AT_ONCE + 1) as pool:
        asked = [pool.submit(stuck.get, "/v1/flows?wait=30") for _ in range(AT_ONCE + 1)]
        try:
            until(lambda: any(one.done() for one in asked))
            assert api.get("/v1/flows").status_code == 200
        finally:
            served.rig.cypher("MATCH (r:LineageRepair {id: 'held'}) DELETE r")
    assert sorted(one.result().status_code for one in asked) == [200] * AT_ONCE + [429]


def test_the_prov_library_reads_the_export_back(api):
    def read(request):
        document = ProvDocument.deserialize(content=export(api, "prov", request), format="json")
        activities = {a.identifier: a for a in document.get_records(ProvActivity)}
        links = {
            (activities[link.args[1]].label, type_.localpart, activities[link.args[0]].label)
            for link in document.get_records(ProvCommunication)
            for type_ in link.get_asserted_types()
        }
        return {activity.label: activity for activity in activities.values()}, links

    activities, links = read(LOAN_TRACE)
    assert set(activities) == {row[0] for row in LOAN} | {"ghost", "kyc"}
    assert links == set(LOAN_LINKS)
    assert (activities["pay"].get_startTime(), activities["pay"].get_endTime()) == (at(21), at(30))
    assert set(read(HOSTILE_TRACE)[0]) == set(HOSTILE)


def test_json_keeps_text_exactly(api):
    assert [n["summary"] for n in json.loads(export(api, "json"))["subgraph_nodes"]] == HOSTILE


def test_no_csv_cell_is_a_formula(api):
    rows = list(csv.DictReader(io.StringIO(export(api, "csv"))))
    assert [row["summary"].removeprefix("'") for row in rows[:6]] == [plain(t) for t in HOSTILE]
    assert len(rows) == 11
    assert not [cell for row in rows for cell in row.values() if re.match(r"\s*[-=+@]", cell)]


def test_the_svg_holds_text_only_as_text(api):
    svg = ElementTree.fromstring(export(api, "svg"))
    tags = {element.tag.split("}")[1] for element in svg.iter()}
    assert tags == {"svg", "defs", "marker", "path", "rect", "g", "text", "title"}
    titles = [title.text for title in svg.iterfind(".//{*}title")]
    assert all(plain(text) in title for text, title in zip(HOSTILE, titles, strict=True))


def test_mermaid_labels_hold_nothing_that_it_would_interpret(api):
    lines = export(api, "mermaid").splitlines()
    label = r"(?:[^\W_]|[ ,]|#\d+;|<br/>)+"
    shapes = rf'flowchart TD|  \w+\["{label}"\]:::\w+|  n\d -->\|"[a-z-]+"\| n\d|  classDef .*'
    assert [line for line in lines if not re.fullmatch(shapes, line)] == []
    decoded = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), "".join(lines))
    assert all(plain(text)[:70] in decoded for text in HOSTILE)


@pytest.mark.parametrize("query", [*QUERIES, "flows"])
def test_the_terminal_gets_no_control_characters(served, query):
    flow = () if query == "flows" else ("--correlation-id", HOSTILE[0])
    out = served.rig.ok("audit", query.replace("_", "-"), "--tenant", "a", *flow).out
    assert "<img src=x" in out
    assert not re.search("[\x1b\r\u202e]|^fake", out, re.MULTILINE)


def test_a_files_suffix_chooses_its_format(served, tmp_path):
    command = "trace", "pay", "--tenant", "a", "--output"
    served.rig.ok(*command, tmp_path / "Trace.SVG")
    assert ElementTree.parse(tmp_path / "Trace.SVG").find(".//{*}title") is not None
    served.rig.ok(*command, tmp_path / "trace.prov.json")
    assert "wasInformedBy" in json.loads((tmp_path / "trace.prov.json").read_text())
    assert "--format" in served.rig.cli(*command, tmp_path / "trace.png").err


def test_an_export_that_fails_leaves_the_earlier_file(served, tmp_path):
    earlier = tmp_path / "trace.json"
    earlier.write_text("the earlier export")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))  # as on a disk that fills up
    try:
        failed = served.rig.cli("trace", "pay", "--tenant", "a", "--output", earlier)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (failed.code, "cannot be written" in failed.err) == (2, True)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [
        (earlier, "the earlier export")
    ]
