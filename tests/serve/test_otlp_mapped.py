"""Spans on tables that spell and keep things their own way."""

import json

from tests.serve.test_otlp import BEGUN, ENDED, ERROR, request, said, span
from tests.support.served import Served

TABLES = """CREATE TYPE ending AS ENUM ('OK', 'KO', 'pending');
CREATE TABLE runs (id text PRIMARY KEY, tenant_id text, meta jsonb, state ending, desk integer,
    summary text CHECK (summary <> 'refused'), source_type text);
CREATE TABLE edges (id uuid PRIMARY KEY, tenant_id text, source_id text, target_id text,
    kind text)"""
MAPPING = """
[tables.outcomes]
table = "runs"
[tables.outcomes.columns]
outcome_id = "id"
correlation_id = { column = "meta", path = "trace.id" }
source_id = { column = "meta", path = "who" }
workflow_id = "desk"
status = { column = "state", aliases = { OK = "success", KO = "failure" } }
[tables.links]
table = "edges"
columns.relation = { column = "kind", aliases = { CALLED = "invoked" } }
"""


def test_aliases_paths_and_enums_are_written_and_what_does_not_fit_is_said(bare):
    bare.sql(TABLES)
    bare.use(MAPPING)
    bare.setup()
    server = Served(bare)
    client = server.client(server.token("a", "--role", "recorder"))
    child = {"parentSpanId": f"{1:016x}", "attributes": said(source_id="bank")}
    assert client.post("/v1/traces", json=request(span(2, **child, **BEGUN))).json() == {}
    body = request(
        span(1, attributes=said(workflow_id="refunds")),
        span(2, **child, **ENDED, status=ERROR),
        span(3, name="refused"),
    )
    for _ in range(2):
        partial = client.post("/v1/traces", json=body).json()["partialSuccess"]
        assert partial["rejectedSpans"] == "1"
        assert "runs_summary_check" in partial["errorMessage"]
        assert "cannot hold the workflow_id in desk" in partial["errorMessage"]
    root, failed = bare.sql("SELECT * FROM runs ORDER BY id")
    meta = json.loads(failed["meta"])
    assert (root["state"], failed["state"], meta["who"]) == ("OK", "KO", "bank")
    assert bare.sql("SELECT kind FROM edges") == [{"kind": "CALLED"}]
    bare.catch_up()
    assert bare.node(failed["id"])["correlation_id"] == meta["trace"]["id"]


def test_our_own_table_finishes_a_span_through_its_trigger(bare):
    bare.setup()
    server = Served(bare)
    client = server.client(server.token("a", "--role", "recorder"))
    for version in span(1, **BEGUN), span(1, **ENDED, status=ERROR):
        assert client.post("/v1/traces", json=request(version)).json() == {}
    assert bare.sql("SELECT status FROM lineage.outcomes") == [{"status": "failed"}]
