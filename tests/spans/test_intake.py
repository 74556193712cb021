import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.local.story import SPANS
from pipeline.postgres.connection import connect
from pipeline.spans import files
from pipeline.spans.dataflow import keeping, places
from pipeline.spans.dataflow.fingerprints import Fingerprints
from pipeline.spans.intake import Intake
from tests.security.manual import rights_for
from tests.support.spans import KIND, OPENAI, Story, user


def everything(tables):
    names = "outcomes", "agent_lineage_links", "traces", "trace_sessions"
    return [sorted(map(str, tables.sql(f"SELECT * FROM {name}"))) for name in names]


def empty(tables):
    tables.sql("DELETE FROM outcomes; DELETE FROM agent_lineage_links; DELETE FROM traces")


def mixed():
    """A real run with a guardrail, twins that differ only by place, a session of six traces, and
    calls that were refused, sent no span, or do not say how they ended."""
    story, messages = Story(), [user("Go")]
    with story.within("request"):
        story.refund().refund()
    for turn in range(6):
        with story.within("request"):
            story.common = {"session.id": "chat"}
            with story.agent("a"):
                arguments = {"id": f"N-{turn:03}", "first": "N-001"}
                story.turn(messages, "next", arguments, {"next": f"N-{turn + 1:03}"})
            story.common = {"session.id": f"other {turn % 2}"}
            story.model("classify", [user("Is it polite?")], "Yes.")
            story.common = {}
    with story.agent("held"):
        messages = [user("Pay")]
        for told in "The tool call was denied.", "Paid.":
            story.spans.remove(story.turn(messages, "pay", {}, told))
        for _ in range(2):
            with story.within("turn", {KIND: "CHAIN"}, library=OPENAI):
                story.model("ask", messages, ("call_1", "notify", {}))
                story.span("notify", {KIND: "TOOL"}, library=OPENAI)
    return [*files.read(SPANS), *story.spans]


def test_any_order_split_and_repetition_gives_the_same_rows(tables, intake, monkeypatch):
    for module in keeping, places:  # so that the session is longer than the reach
        monkeypatch.setattr(module, "SESSION_REACH", 2)
    monkeypatch.setattr(keeping, "_MARGIN", 1)
    spans = mixed()
    intake.store("a", spans)
    whole = everything(tables)
    assert str(whole[1]).count("observed") > 50
    rows = "".join(whole[0] + whole[1])
    assert [rows.count(one) for one in ("'rejected'", "'pending'", '"unseen"')] == [1, 1, 1]

    @settings(max_examples=25)
    @given(st.integers(), st.sampled_from([1, 3, 20]))
    def check(seed, most):
        empty(tables)
        chance = Random(seed)
        left = spans + chance.sample(spans, 10)
        chance.shuffle(left)
        while left:
            size = chance.randint(1, most)
            receipt, left = intake.store("a", left[:size]), left[size:]
            assert (receipt.rejected, receipt.left_out) == ([], set())
        assert everything(tables) == whole

    check()


def test_several_servers_at_once_end_with_the_same_rows(tables, intake):
    spans = mixed()
    intake.store("a", spans)
    whole = everything(tables)

    def serve(some):
        with connect(tables.settings) as connection:
            own = Intake(tables.settings, partial(nullcontext, connection))
            for span in some:
                own.store("a", [span])

    for turn in range(3):
        empty(tables)
        Random(turn).shuffle(spans)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(serve, [spans[at::4] for at in range(4)]))
        assert everything(tables) == whole


def test_each_tenant_has_fingerprints_of_its_own_and_no_links_to_another(tables, intake):
    spans = Story().refund().spans
    intake.store("a", spans[:3])
    intake.store("b", spans[3:])
    intake.store("c", spans)
    first, _, third = (
        {*row["identifiers"]} for row in tables.sql("SELECT * FROM traces ORDER BY tenant_id")
    )
    assert (len(first), first & third) == (3, set())
    ends = tables.sql("SELECT tenant_id, source_id, target_id FROM agent_lineage_links")
    assert all(len({one[0] for one in row.values()}) == 1 for row in ends)


def test_the_flows_that_touched_an_identifier_can_be_found(tables, intake):
    story = Story().refund()
    refund = story.flow
    story.tool("find", {"order_id": "8842"}, "None")
    intake.store("a", story.spans)
    with connect(tables.settings) as connection:
        prints = Fingerprints(keeping.tenant_key(connection, "a"))
    query = "SELECT flow FROM traces WHERE identifiers @> ARRAY[%s]::bigint[]"
    assert [tables.sql(query, prints[one]) for one in ("7731", "c-4711", "8842")] == [
        [{"flow": flow}] for flow in (refund, refund, story.flow)
    ]


def test_without_the_rights_for_data_flow_the_spans_are_stored_and_the_reply_says_so(tables):
    role, spans = f"connector_{tables.name}", Story().refund().spans
    tables.sql(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA lineage TO {role}")
    tables.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA lineage TO {role}")
    tables.sql(f"GRANT INSERT ON outcomes, agent_lineage_links TO {role}")
    with connect(tables.settings) as connection:
        connection.execute(f"SET ROLE {role}")
        intake = Intake(tables.settings, lambda: nullcontext(connection))
        (said,) = intake.store("a", spans).left_out
        assert ("fingerprint_keys" in said, [*map(len, everything(tables))]) == (True, [8, 7, 0, 0])
        for grant in rights_for("derive"):
            tables.sql(grant.replace(" TO r", f" TO {role}"))
        for span in mixed()[::-1]:
            assert intake.store("a", [span]).left_out == set()
    (guard,) = tables.sql("SELECT status, payload FROM outcomes WHERE source_type = 'policy'")
    assert (guard["status"], json.loads(guard["payload"])["user"]) == ("passed", "ada")


@pytest.mark.parametrize(
    "odd",
    [
        {"text": "cut \ud83d", "id": "X-\ud83d"},
        {"wei": 10**21, "fee": float("nan")},
        json.loads("[" * 300 + "]" * 300),
    ],
    ids=["half an emoji", "a huge number", "deep nesting"],
)
def test_an_odd_value_loses_no_span(tables, intake, odd):
    story, messages = Story(), [user("Go")]
    metadata = {"langgraph_node": "n", "langgraph_step": 2**70, "thread_id": "\ud83d", "x": odd}
    with story.within("n", {KIND: "CHAIN", "metadata": json.dumps(metadata)}):
        story.turn(messages, "find", odd, odd)
        story.model("next", messages, "Done.")
    receipt = intake.store("a", story.spans)
    assert (receipt.rejected, receipt.left_out, len(everything(tables)[0])) == ([], set(), 4)


def test_a_status_that_cannot_be_settled_is_reported(tables):
    role, spans = f"connector_{tables.name}", [*files.read(SPANS)]
    tables.sql("DROP TRIGGER lineage_finish ON outcomes")  # as in a table of one's own
    tables.sql(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA lineage TO {role}")
    tables.sql(f"GRANT ALL ON ALL TABLES IN SCHEMA lineage TO {role}")
    tables.sql(f"REVOKE UPDATE ON outcomes FROM {role}")
    with connect(tables.settings) as connection:
        connection.execute(f"SET ROLE {role}")
        intake = Intake(tables.settings, lambda: nullcontext(connection))
        (said,) = (one for span in spans for one in intake.store("a", [span]).left_out)
        assert "stays pending" in said
        tables.sql(f"GRANT UPDATE ON outcomes TO {role}")
        intake.store("a", spans)
    assert tables.sql("SELECT status FROM outcomes WHERE source_type = 'policy'") == [
        {"status": "passed"}
    ]
