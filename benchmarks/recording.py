"""Getting rows in: the recorder beside plain INSERTs, and spans over OTLP."""

import gzip
import json
import random
import statistics
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

import httpx
import psycopg
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from psycopg.types.json import Jsonb

from benchmarks.workload import Workload, peak_mb, workload
from pipeline.local import ports
from pipeline.record import Cause, Outcome, Recorder

_FLOWS, _ROUNDS = 40, 9
_REQUESTS, _SPANS = 60, 512  # the SDK's own batch
_OUTCOME = """INSERT INTO lineage.outcomes (outcome_id, tenant_id, correlation_id, source_type,
    source_id, status, created_at) VALUES (%s, %s, %s, %s, %s, %s, %s)"""
_LINK = """INSERT INTO lineage.agent_lineage_links (tenant_id, source_id, target_id, relation,
    context, created_at) VALUES (%s, %s, %s, 'invoked', %s, %s)"""

Record = Callable[[str, str, list[str]], None]


def seconds(connection: psycopg.Connection, record: Record, per_flow: bool) -> float:
    """Flows of ten outcomes and twelve links."""
    began = time.perf_counter()
    for _ in range(_FLOWS):
        flow = uuid.uuid4().hex
        with connection.transaction() if per_flow else nullcontext():
            for step in range(10):
                causes = [step - 1] * (step > 0) + [step - 2] * (step in (3, 6, 9))
                record(flow, f"{flow}/{step}", [f"{flow}/{cause}" for cause in causes])
    return time.perf_counter() - began


def recorder_ratio(load: Workload, per_flow: bool) -> None:
    with psycopg.connect(load.url, autocommit=True) as connection:
        recorder = Recorder(connection)

        def plain(flow: str, id_: str, causes: list[str]) -> None:
            now = datetime.now(UTC)
            with nullcontext() if per_flow else connection.transaction():
                connection.execute(_OUTCOME, (id_, "t", flow, "agent", "a", "success", now))
                for cause in causes:
                    connection.execute(
                        _LINK, ("t", cause, id_, Jsonb({"correlation_id": flow}), now)
                    )

        def ours(flow: str, id_: str, causes: list[str]) -> None:
            outcome = Outcome(
                id_, "t", flow, None, "agent", "a", "success", created_at=datetime.now(UTC)
            )
            recorder.record(outcome, map(Cause, causes))

        rounds = [
            [seconds(connection, way, per_flow) for way in (plain, ours)] for _ in range(_ROUNDS)
        ]
    ratios = [recorded / inserted for inserted, recorded in rounds]
    each = statistics.median(recorded for _, recorded in rounds) / _FLOWS / 10 * 1e6
    print(
        f"a transaction per {'flow' if per_flow else 'outcome'}: {each:.0f} µs an outcome, "
        f"{statistics.median(ratios):.2f} of plain INSERTs ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def body(chance: random.Random, as_json: bool) -> bytes:
    """Traces of eight spans, each with six attributes, of which one is a prompt."""
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for number in range(_SPANS):
        if number % 8 == 0:
            trace, parent = chance.randbytes(16), b""
        span = spans.add(
            trace_id=trace, span_id=chance.randbytes(8), parent_span_id=parent, name="chat"
        )
        span.start_time_unix_nano = span.end_time_unix_nano = time.time_ns()
        for name in "operation.name", "agent.name", "request.model":
            span.attributes.add(key=f"gen_ai.{name}").value.string_value = "some-name"
        for name in "input_tokens", "output_tokens":
            span.attributes.add(key=f"gen_ai.usage.{name}").value.int_value = 100
        span.attributes.add(key="gen_ai.input.messages").value.string_value = chance.randbytes(
            250
        ).hex()
        parent = span.span_id
    if not as_json:
        return gzip.compress(request.SerializeToString())
    plain = json_format.MessageToDict(request)
    for one, span in zip(plain["resourceSpans"][0]["scopeSpans"][0]["spans"], spans, strict=True):
        one.update(
            traceId=span.trace_id.hex(),
            spanId=span.span_id.hex(),
            parentSpanId=span.parent_span_id.hex(),
        )
    return gzip.compress(json.dumps(plain).encode())


def otlp(load: Workload) -> None:
    port, chance = ports.choose(avoid=()), random.Random(11)
    token = load.command("token", "create", "--tenant", "spans", "--role", "recorder").output
    server = load.start("serve", "--port", str(port))
    headers = {"Authorization": f"Bearer {token.strip()}", "Content-Encoding": "gzip"}
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False
        ) as client:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    client.get("/livez")
                    break
                time.sleep(0.2)

            def post(content: bytes, kind: str) -> int:
                headers = {"Content-Type": f"application/{kind}"}
                return client.post("/v1/traces", content=content, headers=headers).status_code

            for kind in "x-protobuf", "json":
                bodies = [body(chance, kind == "json") for _ in range(_REQUESTS)]
                began = time.perf_counter()
                with ThreadPoolExecutor(2) as pool:
                    statuses = set(pool.map(post, bodies, [kind] * _REQUESTS))
                rate = _REQUESTS * _SPANS / (time.perf_counter() - began)
                print(f"{kind}: {rate:,.0f} spans/s in {peak_mb([server]):.0f} MB {statuses}")
            for what, kind, content in [
                ("4 GB of gzip", "json", gzip.compress(bytes(1 << 24)) * 256),
                ("8 million empty groups", "x-protobuf", gzip.compress(b"\x0a\x00" * (1 << 23))),
                ("5 million JSON objects", "json", gzip.compress(b"[" + b"{}," * 5_000_000)),
            ]:
                began = time.perf_counter()
                status = post(content, kind)
                took = time.perf_counter() - began
                print(f"{what}: {status} after {took:.2f} s, {peak_mb([server]):.0f} MB")
    finally:
        server.terminate()
        server.wait()
    with psycopg.connect(load.url) as postgres:
        query = "SELECT count(*) FROM lineage.outcomes WHERE tenant_id = 'spans'"
        if postgres.execute(query).fetchall()[0][0] != 2 * _REQUESTS * _SPANS:
            raise SystemExit("Postgres does not have all the spans")


def main() -> None:
    with workload() as load:
        for per_flow in False, True:
            recorder_ratio(load, per_flow)
        load.await_debezium()
        otlp(load)


if __name__ == "__main__":
    main()
