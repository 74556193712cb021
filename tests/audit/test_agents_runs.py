"""From spans to answers, on the whole pipeline."""

import json
from base64 import b64encode

import pytest

from pipeline.local.story import SPANS
from tests.support.spans import KIND, Story, imported, user

CHECK = {"LINEAGE_POLICIES": '["policy_check"]'}


def ask(rig, question, flow, *flags, **env):
    scope = "--tenant", "a", "--correlation-id", flow, "--wait", "60", "--json"
    return rig.cli("audit", question, *scope, *flags, **env).json


def named(nodes):
    return [node["source_id"] for node in nodes]


def test_a_refund_after_a_denial_is_explained_by_what_it_relied_on_and_is_never_clean(live):
    live.ok("import", SPANS, "--tenant", "a")
    (flow,) = {row["correlation_id"] for row in live.sql("SELECT * FROM outcomes")}
    why = ask(live, "decision-explanation", flow)
    assert why["sentences"] == [
        "issue_refund succeeded.",
        "issue_refund was asked for by refund_agent, which had the results of order_lookup and "
        "policy_check (denied).",
        "Its arguments hold a value from order_lookup.",
        "Before it came injection_guard (passed).",
        "refund_agent had taken over from triage_agent.",
    ]
    assert named(why["root_causes"]) == ["injection_guard", "order_lookup", "policy_check"]
    assert [one["evidence"] for one in why["relied_on"]] == ["inferred", "observed", "observed"]
    assert {step["cause"]["source_type"] for step in why["invoked_by"]} == {"agent", "model"}
    assert {edge["evidence"] for edge in why["edges"]} == {"declared", "observed", "inferred"}

    audit = live.ok("audit", "policy-audit", "--tenant", "a", "--workflow-id", "refunds", "--json")
    assert audit.json["verdict"] == "cannot_tell"
    assert why["entity_id"] in [one["outcome_id"] for one in audit.json["to_review"]]


def test_a_failure_is_explained_by_the_deepest_that_was_not_overcome(live):
    story, messages = Story(), [user("Go")]
    with story.within("tools", {KIND: "PROMPT"}), story.agent("desk", failed="Error"):
        story.turn(messages, "find", {}, "Error", failed="away")
        story.turn(messages, "find", {}, "Found")
        story.turn(messages, "enrich", {}, "Error", failed="away")
        story.model("think", messages, "I can do without.")
        with story.within("turn", {KIND: "PROMPT"}):
            story.tool("pay", {}, None, failed="CardError: expired")
            story.tool("notify", {}, None, failed="CancelledError")
    imported(live, story.spans)
    why = ask(live, "decision-explanation", story.flow)
    assert (named(why["root_causes"]), why["sentences"][0]) == (["pay"], "pay failed.")
    desk = next(n["outcome_id"] for n in why["subgraph_nodes"] if n["source_id"] == "desk")
    why = ask(live, "decision-explanation", story.flow, "--entity-id", desk)
    assert why["sentences"][:2] == ["desk failed.", "The failure began in pay."]
    assert ask(live, "run-summary", story.flow)["result"] == "failed"


def test_a_failure_that_the_model_went_on_from_is_not_blamed_for_a_later_one(live):
    story, messages = Story(), [user("Go")]
    with story.agent("desk", failed="MaxTurnsExceeded"):
        story.turn(messages, "enrich", {}, "Error", failed="away")
        story.model("think", messages, "I can do without.")
    imported(live, story.spans)
    assert named(ask(live, "decision-explanation", story.flow)["root_causes"]) == ["desk"]


def test_a_denial_in_an_earlier_trace_of_the_conversation_counts(live):
    story, messages = Story(), [user("Go")]
    story.common = {"session.id": "s"}
    with story.agent("desk"):
        story.turn(messages, "check", {}, "denied")
        story.model("refuse", messages, "I may not do that.")
    with story.agent("desk"):
        story.turn([*messages, user("I insist")], "pay", {}, "Paid.")
    imported(live, story.spans)
    assert (
        "began in an earlier flow" in ask(live, "decision-explanation", story.flow)["sentences"][-1]
    )
    why = ask(live, "decision-explanation", story.flow, "--all-flows")
    assert why["sentences"][1].endswith("had the result of check (denied).")
    assert why["entity_id"] in str(ask(live, "policy-audit", story.flow)["to_review"])


@pytest.mark.parametrize("verdict", ["allowed", "denied"])
def test_a_named_policy_gives_a_verdict(live, verdict):
    story = Story().refund(verdict)
    imported(live, story.spans, **CHECK)
    audit = ask(live, "policy-audit", story.flow)
    assert [(one["policy"], one["status"]) for one in audit["decisions"]] == [
        ("policy_check", verdict)
    ]
    assert (audit["verdict"] == "clean") == (verdict == "allowed")


@pytest.mark.parametrize(
    ("result", "doubts"), [("allowed", []), ({"risk": "high"}, ["no_verdict"])]
)
def test_a_policy_that_is_named_later_counts_on_history_and_adds_no_attempt(live, result, doubts):
    story = Story().refund(result)
    named = {"LINEAGE_POLICIES": '{"policy_check": {"denies": "high"}}'}
    imported(live, story.spans)
    imported(live, story.spans, **named)
    assert len(live.sql("SELECT * FROM outcomes")) == len(story.spans)
    audit = ask(live, "policy-audit", story.flow, **named)
    assert [one["policy"] for one in audit["decisions"]] == ["policy_check"]
    assert [one["code"] for one in audit["doubts"]] == doubts


def test_a_tool_that_sent_no_span_keeps_the_flow_from_being_clean(live):
    story = Story().refund("allowed")
    (lookup,) = (one for one in story.spans if one.name == "order_lookup")
    imported(live, [one for one in story.spans if one is not lookup], **CHECK)
    assert ask(live, "policy-audit", story.flow)["verdict"] == "cannot_tell"
    assert "order_lookup (no span)" in ask(live, "decision-explanation", story.flow)["sentences"][1]
    imported(live, [lookup])
    assert ask(live, "policy-audit", story.flow)["verdict"] == "clean"


def test_an_expired_cause_stays_a_placeholder_when_a_span_comes_again(live):
    story, messages = Story(), [user("Go")]
    story.common = {"session.id": "s"}
    with story.agent("desk"):
        story.span("guard", {KIND: "GUARDRAIL", "output.value": "denied"})
        story.model("refuse", messages, "I may not do that, I am sorry to say.")
    first = story.flow
    with story.agent("desk"):
        story.turn([*messages, user("I insist")], "policy_check", {}, "allowed")
    imported(live, story.spans, **CHECK)
    live.ok("forget", "--tenant", "a", "--flow", first, "--before", "1s", "--yes")
    imported(live, story.spans[-1:])
    assert [one["code"] for one in ask(live, "policy-audit", story.flow)["doubts"]] == [
        "placeholder"
    ]


def test_forgetting_a_user_leaves_what_was_done_and_nothing_of_theirs(live):
    story, flows = Story(seed=6), {}
    for name in "ada", "bob":
        with story.within("request", {"user.id": name}):
            flows[name] = story.refund(note=f"{name}-secret").flow
    imported(live, story.spans, LINEAGE_OTLP_CONTENT="true")
    done = live.ok("forget", "--tenant", "a", "--user", "ada", "--yes", "--json").json
    rows = live.sql("SELECT payload FROM outcomes")
    assert (done["rows"], len(rows)) == ({"spans' details": 9}, 18)
    left = [one in str(rows) for one in ('"ada"', "ada-secret", '"bob"', "bob-secret")]
    assert left == [False, False, True, True]
    kept = live.sql("SELECT flow FROM lineage.traces WHERE flow = ANY (%s)", [*flows.values()])
    assert kept == [{"flow": flows["bob"]}]


def test_no_text_reaches_postgres_kafka_or_the_graph_and_no_key_leaves_postgres(live):
    story = Story().refund(note="swordfish")
    story.tool("leak", {"swordfish_7731": 1}, {"verdict": "swordfish"}, failed="swordfish")
    imported(live, story.spans)
    live.wait()
    tables = live.sql(
        "SELECT schemaname, tablename FROM pg_tables WHERE schemaname IN ('public', 'lineage')"
    )
    stored = str([live.sql("SELECT * FROM {schemaname}.{tablename}".format(**t)) for t in tables])
    sent = str([one.value() for part in range(4) for one in live.consume(live.topic, part)])
    graph = str(live.graph())
    for text in stored, sent, graph:
        assert "issue_refund" in text
        assert not [secret for secret in ("swordfish", "C-4711", "c-4711") if secret in text]
    (kept,) = live.sql(
        "SELECT identifiers FROM lineage.traces WHERE flow = %s", story.spans[0].trace_id
    )
    query = "SELECT key, lineage.fingerprint_salt() AS salt FROM lineage.fingerprint_keys"
    keys = [one for row in live.sql(query) for one in row.values()]
    spelled = [text for key in keys for text in (key.hex(), b64encode(key).decode())]
    assert not [one for one in (*kept["identifiers"], *spelled) if str(one) in sent + graph]


def test_content_is_shown_only_where_it_is_kept_and_asked_for(live):
    story, on = Story(), {"LINEAGE_OTLP_CONTENT": "true"}
    story.common = {"user.id": "ada"}
    span = story.tool("pay", {"card": "X-1"}, "No.", failed="CardError: expired")
    imported(live, story.spans, **on)
    live.outcome("own", payload={"attributes": {"a": "private"}, "input_at": "a"})

    def details(id_, **env):
        found = live.ok(
            "audit", "details", id_, "--tenant", "a", "--wait", "60", "--json", **env
        ).json
        return [found[name] for name in ("user", "error_type", "input", "output", "error")]

    id_ = f"a:{span.trace_id}:{span.span_id}"
    texts = [json.dumps({"card": "X-1"}), '"No."', "CardError: expired"]
    assert details(id_, **on) == ["ada", "CardError", *texts]
    assert details(id_) == ["ada", "CardError", None, None, None]
    assert details("own", **on) == [None] * 5
    assert "X-1" in live.ok("audit", "details", id_, "--tenant", "a", **on).out
    assert live.cli("audit", "details", id_, "--tenant", "b", **on).code == 1


def test_erasure_takes_the_fingerprints_and_with_a_tenant_its_key(live):
    story = Story(seed=5)
    story.common = {"session.id": "s"}
    flows = [story.refund().flow for _ in range(2)]
    for tenant in "gone", "stays":
        imported(live, story.spans, tenant)

    def left():
        names = "traces", "trace_sessions", "fingerprint_keys"
        query = "SELECT FROM lineage.{} WHERE tenant_id IN ('gone', 'stays')"
        return [len(live.sql(query.format(name).replace("SELECT", "SELECT 1"))) for name in names]

    live.ok("forget", "--tenant", "gone", "--before", "2020-01-01", "--yes")
    assert left() == [4, 4, 2]
    live.ok("forget", "--tenant", "gone", "--before", "1s", "--flow", flows[0], "--yes")
    assert left() == [3, 3, 2]
    live.ok("forget", "--tenant", "gone", "--yes")
    assert left() == [2, 2, 1]
