import gzip
import json

import grpc
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, StatusCode

from pipeline.spans import from_json, from_protobuf
from pipeline.spans.decoded import BODY_BYTES, SPANS
from pipeline.spans.translation import Lineage
from tests.serve.conftest import Served
from tests.support.manual import examples
from tests.support.rig import free_port

TRACE = "5B8EFFF798038103D269B633813FC60C"
PROTOBUF, JSON = {"Content-Type": "application/x-protobuf"}, {"Content-Type": "application/json"}
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(scope="module")
def server(shared):
    """It can reach neither Neo4j nor Kafka."""
    away = f"127.0.0.1:{free_port()}"
    return Served(shared, NEO4J_URI=f"bolt://{away}", LINEAGE_KAFKA_BOOTSTRAP_SERVERS=away)


def sender(server, tenant="a"):
    return server.client(server.token(tenant, "--role", "recorder"))


def span(number, **more):
    return {"traceId": TRACE, "spanId": f"{number:016x}", "name": "n", **more}


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def as_protobuf(count):
    made = otlp.ExportTraceServiceRequest()
    spans = made.resource_spans.add().scope_spans.add().spans
    for number in range(count):
        spans.add(trace_id=bytes.fromhex(TRACE), span_id=number.to_bytes(8))
    return made


def counts(rig):
    return [len(rig.sql(f"SELECT * FROM {table}")) for table in ("outcomes", "agent_lineage_links")]


def test_the_real_sdk_and_exporter_end_as_the_right_trace(live, server):
    headers = {"Authorization": f"Bearer {server.token('a', '--role', 'recorder')}"}
    exporter = OTLPSpanExporter(
        f"{server.url}/v1/traces", headers=headers, compression=Compression.Gzip, timeout=60
    )
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))  # so children come before parents
    start = provider.get_tracer("test").start_as_current_span
    prompts = {
        "gen_ai.input.messages": "secret",
        "input.value": "secret",
        "card": 4111111111111111,
        "secret": True,
        "gen_ai.usage.input_tokens": 7,
    }
    with start("run", attributes={"gen_ai.agent.name": "planner"} | prompts):
        with start("find", attributes={"gen_ai.tool.name": "search"}) as found:
            found.add_event("gen_ai.choice", {"content": "secret"})
        policy = {"lineage.source_type": "policy", "lineage.source_id": "limit"}
        with start("check", attributes=policy | {"lineage.status": "denied"}) as check:
            pass
        governed = {
            "lineage.governed_by": f"{check.context.span_id:016x}",
            "gen_ai.agent.id": "payer",
        }
        with start("pay", attributes=governed, links=[Link(found.context)]) as pay:
            pay.set_status(StatusCode.ERROR, "secret")
        boss = {
            "gen_ai.agent.name": "boss",
            "lineage.escalated_from": [f"{pay.context.span_id:016x}"],
        }
        with start("decide", attributes=boss) as last:
            pass
    id_ = f"a:{last.context.trace_id:032x}:{last.context.span_id:016x}"
    trace = live.ok("trace", id_, "--tenant", "a", "--wait", "60", "--json").json
    nodes = {node["outcome_id"]: node for node in trace["subgraph_nodes"]}
    assert {(n["source_type"], n["source_id"], n["status"]) for n in nodes.values()} == {
        ("agent", "planner", "success"),
        ("tool", "search", "success"),
        ("policy", "limit", "denied"),
        ("agent", "payer", "failed"),
        ("agent", "boss", "success"),
    }
    assert {
        (nodes[e["source"]]["summary"], e["relation"], nodes[e["target"]]["summary"])
        for e in trace["edges"]
    } == {
        *(("run", "invoked", name) for name in ("find", "check", "pay", "decide")),
        ("find", "contributed-to", "pay"),
        ("check", "governed-by", "pay"),
        ("pay", "escalated-to", "decide"),
    }
    assert trace["correlation_id"] == f"{last.context.trace_id:032x}"
    stored = str(live.sql("SELECT * FROM outcomes"))
    assert ("secret" in stored, "41111111" in stored, '_tokens": 7' in stored) == (
        False,
        False,
        True,
    )


def test_a_retry_stores_nothing_twice_and_tenants_may_use_the_same_ids(live, server):
    child = span(2, parentSpanId=f"{1:016X}", startTimeUnixNano="1785542400123456789", future=1)
    body = request(
        child,
        span(
            1, parentSpanId="", status={"code": 2}, links=None, name="a\0'\ud83d\U0001f600\\ud83d"
        ),
    )
    for tenant in "a", "a", "b":
        reply = sender(server, tenant).post("/v1/traces", content=json.dumps(body), headers=JSON)
        assert (reply.status_code, reply.json()) == (200, {})
    assert counts(live) == [4, 2]
    parent, child = live.sql("SELECT * FROM outcomes WHERE tenant_id = 'b' ORDER BY 1")
    assert (parent["status"], parent["summary"]) == ("failed", "a\ufffd'\ufffd\U0001f600\\ud83d")
    assert (child["causation_id"], child["created_at"].microsecond) == (
        parent["outcome_id"],
        123456,
    )


def test_bad_spans_are_counted_and_the_others_stored(live, server):
    client = sender(server)
    named = [{"key": "lineage.governed_by", "value": {"boolValue": True}}]
    reply = client.post("/v1/traces", json=request(span(9), span(0), span(3, attributes=named)))
    assert (reply.status_code, reply.json()["partialSuccess"]["rejectedSpans"]) == (200, "2")
    odd = [{"key": "n", "value": v} for v in ({"intValue": 1e21}, {"stringValue": 5}, "bare")]
    reply = client.post(
        "/v1/traces", json=request(span(8, attributes=odd), span(7, startTimeUnixNano=-1))
    )
    assert reply.json()["partialSuccess"]["rejectedSpans"] == "1"
    assert "span.startTimeUnixNano" in reply.json()["partialSuccess"]["errorMessage"]
    binary = as_protobuf(4)
    binary.resource_spans[0].scope_spans[0].spans[3].name = "x" * (3 << 20)
    large = binary.resource_spans[0].scope_spans[0].spans[2]
    large.attributes.add(key="prompt").value.string_value = "x" * (3 << 20)
    reply = client.post("/v1/traces", content=binary.SerializeToString(), headers=PROTOBUF)
    partial = otlp.ExportTraceServiceResponse.FromString(reply.content).partial_success
    assert (partial.rejected_spans, "span id" in partial.error_message) == (2, True)
    assert counts(live) == [4, 0]


def test_what_is_too_large_malformed_or_not_allowed_stores_nothing(live, server):
    client, good = sender(server), as_protobuf(3).SerializeToString()
    for content, headers, status in [
        (good + b"\x0a\x7f", PROTOBUF, 400),
        (b"\xff" * 20, PROTOBUF, 400),
        (good, PROTOBUF | GZIP, 400),
        (gzip.compress(good)[:-9], PROTOBUF | GZIP, 400),
        (good, PROTOBUF | {"Content-Encoding": "br"}, 415),
        (good, {"Content-Type": "text/plain"}, 415),
        (bytes(BODY_BYTES + 1), PROTOBUF, 413),
        (gzip.compress(bytes(1 << 24)) * 200, PROTOBUF | GZIP, 413),
        (as_protobuf(SPANS + 1).SerializeToString(), PROTOBUF, 413),
        (b"\x0a\x00" * (BODY_BYTES // 2), PROTOBUF, 413),
        (b"{", JSON, 400),
        (b"[" * 5_000, JSON, 400),
        (gzip.compress(b"") * 700_000, PROTOBUF | GZIP, 413),
        (json.dumps({"resource_spans": [{"scope_spans": [{"spans": [span(1)]}]}]}), JSON, 400),
        (json.dumps({"resourceSpans": [{"instrumentationLibrarySpans": [{}]}]}), JSON, 400),
        (json.dumps(request(*[0] * (SPANS + 2))), JSON, 413),
        (b"\x0a\x05\xc2\x3e\x02\x12\x00", PROTOBUF, 400),  # the field that OTLP 0.14 used
        (b'{"resourceSpans": [' + b"{}," * 600_000 + b"{}]}", JSON, 413),
    ]:
        reply = client.post("/v1/traces", content=content, headers=headers)
        said = (
            reply.json()["message"] if headers == JSON else Status.FromString(reply.content).message
        )
        assert (reply.status_code, bool(said)) == (status, True), (content[:30], said)
    for token, status in (server.token("a"), 403), ("lin_x", 401):
        assert server.client(token).post("/v1/traces", json=request(span(1))).status_code == status
        server.process.says(f'"status": {status}.*spans were turned away')
    for path in "/v1/flows", "/v1/escalation":
        assert client.get(path).status_code == 403
    assert counts(live) == [0, 0]


def test_the_manuals_spans_by_hand_keep_a_rule(live, server, monkeypatch):
    headers = {"Authorization": f"Bearer {server.token('a', '--role', 'recorder')}"}
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers, timeout=60)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace.get_tracer", provider.get_tracer)
    example = examples("docs/recording.md", "python")[0]
    rule = {"name": "checked", "action": "issue_refund", "requires": "policy_check"}
    for status, verdict in ("allowed", "clean"), ("denied", "violation"):
        exec(example.replace("allowed", status), {})
        asked = "audit", "violations", "--tenant", "a", "--wait", "60", "--json"
        assert live.cli(*asked, LINEAGE_RULES=json.dumps([rule])).json["verdict"] == verdict


def test_both_encodings_give_the_same_rows_and_content_is_kept_if_asked_for():
    binary = as_protobuf(2)
    del binary.resource_spans[0].scope_spans[0].spans[0]
    one = binary.resource_spans[0].scope_spans[0].spans[0]
    one.name = "n"
    inner = one.attributes.add(key="prompt").value.kvlist_value.values.add(key="k").value
    inner.array_value.values.add(int_value=5)
    inner.array_value.values.add(string_value="text")
    listed = {"arrayValue": {"values": [{"intValue": "5"}, {"stringValue": "text"}]}}
    value = {"kvlistValue": {"values": [{"key": "k", "value": listed}]}}
    text = json.dumps(request(span(1, attributes=[{"key": "prompt", "value": value}])))
    found = [*from_protobuf.read(binary.SerializeToString()), *from_json.read(text.encode())]
    rows = Lineage("a", content=True, uuids=True)
    for each in found:
        rows.add(each)
    first, second = (one.outcome for one in rows.settled())
    assert first == second
    assert first["payload"]["attributes"] == {"prompt": {"k": [5, "text"]}}
    assert len(first["outcome_id"]) == 36


def said(**attributes):
    return [{"key": f"lineage.{k}", "value": {"stringValue": v}} for k, v in attributes.items()]


def raised(name):
    return [
        {
            "name": "exception",
            "attributes": [{"key": "exception.type", "value": {"stringValue": name}}],
        }
    ]


ERROR, BEGUN = {"code": 2}, {"startTimeUnixNano": 10**18}
ENDED = BEGUN | {"endTimeUnixNano": 10**18 + 5_000}


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({"status": ERROR, "attributes": said(status="approved")}, "failed"),
        ({"status": ERROR, "attributes": said(status="denied")}, "denied"),
        ({"attributes": said(source_type="policy")}, None),
        ({"status": ERROR, "events": raised("langgraph.errors.GraphInterrupt")}, "interrupted"),
        ({"status": ERROR | {"message": "GraphInterrupt((Interrupt(value=1),))"}}, "interrupted"),
        ({"status": ERROR, "events": raised("ParentCommand")}, "success"),
        ({"status": ERROR, "events": raised("KeyError")}, "failed"),
        (BEGUN, "running"),
    ],
)
def test_a_spans_status_is_how_it_ended(given, status):
    rows = Lineage("a", content=False, uuids=False)
    rows.add(*from_json.read(json.dumps(request(span(1, **given))).encode()))
    assert rows.settled()[0].outcome["status"] == status


@pytest.mark.parametrize("at_once", [True, False])
def test_a_span_is_finished_once_and_a_second_attempt_stands_beside_it(live, server, at_once):
    client = sender(server)
    versions = [span(1, **BEGUN), span(1, **ENDED, status=ERROR), span(1, **ENDED)]
    for batch in ([versions] if at_once else [[one] for one in versions]) * 2:
        assert client.post("/v1/traces", json=request(*batch)).json() == {}
    rows = live.sql("SELECT status, ended_at FROM outcomes ORDER BY length(outcome_id) DESC")
    assert [(row["status"], bool(row["ended_at"])) for row in rows] == [
        ("failed", True),
        ("success", True),
    ]
    [link] = live.sql("SELECT context FROM agent_lineage_links")
    assert json.loads(link["context"])["next_attempt"] == 2


def test_a_span_whose_id_another_tenant_has_is_rejected(live, server):
    live.outcome(f"a:{TRACE.lower()}:{2:016x}", "b", status="running")
    body = request(span(1), span(2, parentSpanId=f"{1:016x}"))
    partial = sender(server).post("/v1/traces", json=body).json()["partialSuccess"]
    assert (partial["rejectedSpans"], "is taken" in partial["errorMessage"]) == ("1", True)
    assert counts(live) == [2, 0]
    assert live.sql("SELECT status FROM outcomes WHERE tenant_id = 'b'") == [{"status": "running"}]


def test_the_sdks_default_batch_of_long_prompts_is_stored_also_past_the_rate_limit(live, serve):
    prompt, kept = json.dumps([{"a": n} for n in range(3_000)]), InMemorySpanExporter()
    assert len(prompt) > 34_000
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    for _ in range(512):
        provider.get_tracer("test").start_span("chat", attributes={"input.value": prompt}).end()
    limited = serve(LINEAGE_RATE_LIMIT="30")
    token = limited.token("a", "--role", "recorder")
    client = limited.client(token)
    as_json = [{"key": "input.value", "value": {"stringValue": prompt}}]
    body = request(*(span(n + 1, attributes=as_json) for n in range(512)))
    assert client.post("/v1/traces", json=body, timeout=120).json() == {}
    replies = (client.post("/v1/traces", json={}) for _ in range(200))
    assert next(one for one in replies if one.status_code == 429).headers["retry-after"] == "1"
    exporter = OTLPSpanExporter(
        f"{limited.url}/v1/traces", headers={"Authorization": f"Bearer {token}"}, timeout=25
    )
    assert exporter.export(kept.get_finished_spans()) == SpanExportResult.SUCCESS
    assert counts(live) == [1024, 0]


def test_grpc_takes_the_sdks_spans_and_refuses_as_http_does(live, server):
    recorder, provider = server.token("a", "--role", "recorder"), TracerProvider()
    exporter = over_grpc.OTLPSpanExporter(
        server.grpc,
        insecure=True,
        headers={"authorization": f"Bearer {recorder}"},
        compression=grpc.Compression.Gzip,
        timeout=60,
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    start = provider.get_tracer("test").start_as_current_span
    with start("outer"), start("inner"):
        pass
    assert counts(live) == [2, 1]

    good = as_protobuf(3).SerializeToString()
    with grpc.insecure_channel(server.grpc) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        for token, body, code in [
            ("lin_x", good, "UNAUTHENTICATED"),
            (server.token("a"), good, "PERMISSION_DENIED"),
            (recorder, b"\xff" * 20, "INVALID_ARGUMENT"),
            (recorder, as_protobuf(SPANS + 1).SerializeToString(), "RESOURCE_EXHAUSTED"),
            (recorder, bytes(BODY_BYTES + 1), "RESOURCE_EXHAUSTED"),
        ]:
            with pytest.raises(grpc.RpcError) as refused:
                export(body, metadata=[("authorization", f"Bearer {token}")], timeout=60)
            assert refused.value.code().name == code
        assert counts(live) == [2, 1]
        reply = export(good, metadata=[("authorization", f"Bearer {recorder}")], timeout=60)
    assert otlp.ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans == 1
