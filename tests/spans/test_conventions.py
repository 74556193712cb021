"""What the real frameworks send is in tests/agents. These are the other things that spans say."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import CannotRun
from pipeline.settings import load_settings
from pipeline.settings.policies import Policy
from tests.support.spans import KIND, OPENAI, Story, links, rows_of

OPERATION = "gen_ai.operation.name"


def outcome(attributes, name="n", policies=None, **more):
    story = Story()
    with story.within("root"):
        story.span(name, attributes, **more)
    return rows_of(story.spans, policies=policies)[0].outcome


def node(name, result):
    metadata = json.dumps({"langgraph_node": name, "langgraph_step": 1})
    return {KIND: "CHAIN", "metadata": metadata, "output.value": json.dumps(result)}


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({OPERATION: "chat", "gen_ai.agent.name": "a", "gen_ai.request.model": "m"}, "model m"),
        ({OPERATION: "retrieval", "gen_ai.data_source.id": "kb"}, "retriever kb"),
        ({OPERATION: "invoke_workflow", "gen_ai.workflow.name": "w"}, "workflow w"),
        ({KIND: "RERANKER"}, "retriever n"),
        ({KIND: "CHAIN"}, "step n"),
        ({KIND: "GUARDRAIL", "validator_name": "pii"}, "policy pii None"),
        ({KIND: "GUARDRAIL", "output.value": "fail"}, "policy n denied"),
        ({"gen_ai.guardrail.name": "g", "gen_ai.guardrail.status": "FAILED"}, "policy g denied"),
        ({"gen_ai.guardrail.name": "g", "gen_ai.guardrail.status": "PASSED"}, "policy g passed"),
        (
            {"traceloop.span.kind": "agent", "gen_ai.agent.id": "7", "gen_ai.agent.name": "a"},
            "agent a",
        ),
        ({"gen_ai.handoff.to_agent": "b"}, "handoff n"),
        (
            {
                "gen_ai.tool.name": "t",
                "tool_response": '{"content": [{"type": "text", "text": "x"}], "isError": true}',
            },
            "tool t failed",
        ),
        ({"http.request.method": "GET"}, "service shop"),
        (node("n", {"safe": False}), "agent n denied"),
        (node("n", {"allowed": False, "messages": []}), "agent n"),
    ],
)
def test_a_span_gives_its_kind_name_and_status(attributes, expected):
    row = outcome(attributes)
    assert (
        f"{row['source_type']} {row['source_id']} {row['status']}".removesuffix(" success")
        == expected
    )


def test_a_payload_has_the_facts_and_of_an_error_only_its_kind():
    older = {"llm.request.type": "chat", "gen_ai.request.model": "m", "llm.user": "ada"}
    older |= {"gen_ai.usage.prompt_tokens": 7, "gen_ai.response.model": "m-0613"}
    older |= {"traceloop.association.properties.session_id": "s", "gen_ai.prompt.0.content": "x"}
    payload = outcome(older, failed="openai.RateLimitError: swordfish")["payload"]
    facts = [payload[name] for name in ("version", "session", "user", "input_tokens", "error_type")]
    assert (facts, "swordfish" in str(payload)) == (
        ["m-0613", "s", "ada", 7, "RateLimitError"],
        False,
    )
    found = {KIND: "RETRIEVER", "retrieval.documents.0.document.id": "d1"}
    assert outcome(found)["payload"]["documents"] == ["d1"]


def test_the_older_flattened_messages_are_linked_too():
    story, chat = Story(), {"llm.request.type": "chat", "gen_ai.request.model": "m"}
    call = {"role": "assistant", "tool_calls.0.id": "c", "tool_calls.0.name": "find"}
    call["tool_calls.0.arguments"] = '{"id": "7731"}'
    with story.within("w", {"traceloop.span.kind": "workflow"}):
        chat |= {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hi"}
        story.span("first", chat | {f"gen_ai.completion.0.{k}": v for k, v in call.items()})
        tool = {"traceloop.span.kind": "tool", "traceloop.entity.name": "find"}
        story.span("find", tool | {"traceloop.entity.input": '{"args": ["7731"], "kwargs": {}}'})
        chat |= {f"gen_ai.prompt.1.{k}": v for k, v in call.items()}
        story.span(
            "second", chat | {"gen_ai.prompt.2.role": "tool", "gen_ai.prompt.2.tool_call_id": "c"}
        )
    assert links(story.spans) == [
        ("find", "result", "second"),
        ("first", "call", "find"),
        ("first", "conversation", "second"),
    ]


def test_openais_guardrails_get_their_verdicts_from_the_span_around_them():
    story = Story()
    for message in "", "Guardrail tripwire triggered: {'guardrail': 'pii'}":
        with story.within("turn", {KIND: "CHAIN"}, failed=message, library=OPENAI):
            for name in "pii", "tone", "Tool input (size)":
                story.span(name, {KIND: "GUARDRAIL"}, library=OPENAI)
    assert [row.outcome["status"] for row in rows_of(story.spans)] == [
        *("passed", "passed", None, "success"),
        *("denied", "unknown", None, "blocked"),
    ]
    assert rows_of(story.spans[:1])[0].outcome["status"] == "pending"


@pytest.mark.parametrize(
    ("policy", "result", "status"),
    [
        ({}, True, "allowed"),
        ({}, "Looks fine to me", None),
        ({"verdict": "risk.flagged"}, {"risk": {"flagged": True}}, "denied"),
        ({"verdict": "hit", "denies": True}, {"hit": False}, "allowed"),
        ({"verdict": "hit", "denies": True}, {"hit": "Yes"}, "denied"),
        ({"verdict": "hit", "denies": "yes"}, {"hit": "no"}, "allowed"),
        ({"verdict": "hit", "allows": False}, {"hit": "no"}, "allowed"),
        (
            {"verdict": "0.level", "allows": "low", "denies": ["high"]},
            [{"level": "HIGH"}],
            "denied",
        ),
        ({"verdict": "level", "allows": "low", "denies": "high"}, {"level": "swordfish"}, None),
        ({"verdict": "gone"}, {"allowed": True}, None),
    ],
)
def test_a_tool_or_node_can_be_named_as_a_policy(policy, result, status):
    tool = {"gen_ai.tool.name": "n", "gen_ai.tool.call.result": json.dumps(result)}
    for attributes in tool, node("n", result):
        row = outcome(attributes, policies={"n": Policy(**policy)})
        assert (row["source_type"], row["status"]) == ("policy", status)


def test_policies_are_read_from_the_settings_and_a_mistake_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "lineage.toml"
    file.write_text('policies = ["check"]')
    assert load_settings().policies == {"check": Policy()}
    file.write_text('[policies.check]\nverdikt = "ok"')
    with pytest.raises(CannotRun, match=r"policies\.check\.verdikt"):
        load_settings()


KEYS = "role type content parts text id name function tool_calls kwargs data messages output args"
VALUES = st.recursive(
    st.sampled_from(
        [None, True, 1, 1e300, "", "tool", "tool_call", "assistant", "{", "\0", "[1e999]"]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=8,
)
NAMES = """input.value output.value metadata llm.input_messages.0.message llm.input_messages.x
    gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions tool_response
    gen_ai.retrieval.documents traceloop.entity.input traceloop.entity.output ai.prompt.messages
    ai.response.toolCalls retrieval.documents.0 gen_ai.usage.input_tokens gen_ai.guardrail.status"""
MARKS = [
    *({KIND: kind} for kind in ("LLM", "TOOL", "RETRIEVER", "GUARDRAIL", "CHAIN")),
    *({OPERATION: name} for name in ("chat", "execute_tool", "retrieval")),
    *({"traceloop.span.kind": kind} for kind in ("tool", "task", "workflow")),
    {"ai.operationId": "ai.generateText.doGenerate"},
]


@given(VALUES, st.booleans())
def test_no_attribute_however_odd_stops_a_request(value, as_text):
    story = Story()
    for mark in MARKS:
        story.span(
            "n", dict.fromkeys(NAMES.split(), json.dumps(value) if as_text else value) | mark
        )
    assert len(rows_of(story.spans)) == len(MARKS)
    links(story.spans)


@pytest.mark.parametrize(
    ("output", "error", "goes_on", "status"),
    [
        (None, "", False, "pending"),
        (None, "", True, "success"),
        ("Paid", "", False, "success"),
        ("Tool 'pay' timed out after 2 seconds.", "", True, "timed_out"),
        (None, "{'error': 'Tool input guardrail G triggered tripwire'}", False, "blocked"),
        (None, "{'error': 'Tool output guardrail G triggered tripwire'}", False, "success"),
    ],
)
def test_a_tool_of_openais_has_succeeded_only_if_it_ran(output, error, goes_on, status):
    story, given = Story(), {KIND: "TOOL"} | ({"output.value": output} if output else {})
    with story.agent("desk"):
        with story.within("turn", {KIND: "CHAIN"}, library=OPENAI):
            story.span("pay", given | {"tool.name": "pay"}, failed=error, library=OPENAI)
        with story.within("turn", {KIND: "CHAIN"}, library=OPENAI):
            story.span("next", {KIND: "LLM" if goes_on else "CHAIN"}, library=OPENAI)
    assert rows_of(story.spans)[0].outcome["status"] == status


@pytest.mark.parametrize(
    ("given", "kind"),
    [('{"messages": [{"tool_calls": []}]}', "plumbing"), ('{"order": 7731}', "agent")],
)
def test_a_node_named_tools_is_plumbing_only_if_it_is_given_calls(given, kind):
    metadata = json.dumps({"langgraph_node": "tools", "langgraph_step": 2})
    story = Story()
    with story.agent("graph"):
        story.span("tools", {KIND: "CHAIN", "metadata": metadata, "input.value": given})
    assert rows_of(story.spans)[0].outcome["source_type"] == kind


def test_a_documents_address_is_kept_without_its_login_and_signature():
    source = json.dumps({"source": "https://ada:swordfish@files.example/a.pdf?sig=swordfish"})
    given = {KIND: "RETRIEVER", "retrieval.documents.0.document.metadata": source}
    (row,) = rows_of([Story().span("find", given)])
    assert row.outcome["payload"]["documents"] == ["https://files.example/a.pdf"]
