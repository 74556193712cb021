"""Which failure is to blame, and which flows are dead."""

import pytest

from pipeline.audit import Auditor, AuditRequest, Options, TimeRange
from pipeline.graph.connection import Graph
from tests.support.cases import at
from tests.support.stories import names, tell

RETRY = "bank tool timeout, bank#2 tool success"
FLOWS = {
    "nested": (
        "agent agent failed 0 99, cache tool failed, sub agent failed 20 90, bank tool failed",
        "agent>cache agent>sub sub>bank",
        "failed",
    ),
    "later": (f"{RETRY}, pay tool failed", "bank>bank#2 bank#2>pay", "failed"),
    "beside": (
        f"run agent failed 0 99, {RETRY}, pay tool failed",
        "run>bank run>bank#2 run>pay bank+pay",
        "failed",
    ),
    "retried": (RETRY, "", "recovered"),
    "caught": ("run agent success 0 99, bank tool failed", "run>bank", "recovered"),
    "told": (
        "run workflow success, bank tool failed, mail tool success",
        "run>bank bank>mail",
        "failed",
    ),
    "worked once": ("bank tool success, bank#2 tool failed", "", "failed"),
    "killed": ("run agent started", "", "unfinished"),
    "asking": ("ask agent interrupted", "", "waiting"),
    "answered": ("ask agent interrupted, boss human approved", "ask^boss", "finished"),
}


@pytest.fixture(scope="module")
def auditor(shared):
    for name, (outcomes, links, _) in FLOWS.items():
        tell(shared, name, outcomes, links)
    for number in range(12):
        outcomes = f"bank#{number} tool timeout" + f", bank#{number}b tool success" * (
            number % 6 > 0
        )
        tell(shared, "month", outcomes, flow=f"f{number:02}")
    shared.wait()
    with Graph(shared.settings) as graph:
        yield lambda tenant: Auditor(shared.settings, graph, tenant)


def ask(auditor, query, outcome=None, options=None, **scope):
    entity = outcome and f"{auditor.tenant}/{outcome}"
    request = AuditRequest(query_type=query, correlation_id="f", entity_id=entity, **scope)
    return auditor.answer(request, options or Options())


@pytest.mark.parametrize("name", FLOWS)
def test_how_a_flow_stands(auditor, name):
    [flow] = auditor(name).flows().flows
    assert flow.result == ask(auditor(name), "run_summary").result == FLOWS[name][2]


def test_an_agent_that_fails_with_its_tool_is_explained_by_that_tool(auditor):
    found = ask(auditor("nested"), "decision_explanation", "agent")
    assert [node.source_id for node in found.failed_within] == ["sub", "bank"]
    assert found.first_failure.source_id == "bank"
    assert "nested/bank (tool bank, failed), which it invoked" in found.sentences[2]
    assert not any("No cause" in sentence for sentence in found.sentences)
    own = ask(auditor("nested"), "decision_explanation", "bank")
    assert own.first_failure.source_id == "bank"


@pytest.mark.parametrize("name", ["later", "beside"])
def test_a_timeout_that_a_retry_overcame_is_not_to_blame(auditor, name):
    found = ask(auditor(name), "decision_explanation", "pay")
    assert found.first_failure.source_id == "pay"
    assert "bank" not in names(node.outcome_id for node in found.root_causes)
    summary = ask(auditor(name), "run_summary")
    assert (summary.first_failure.outcome.source_id, names(summary.retried)) == ("pay", ["bank"])


def test_a_cut_makes_no_root_cause_and_undoes_no_retry(auditor):
    assert ask(auditor("told"), "decision_explanation", "mail", Options(depth=1)).root_causes == []
    late = {"time_range": TimeRange(start=at(10))}
    assert ask(auditor("told"), "decision_explanation", "mail", **late).root_causes == []
    assert ask(auditor("told"), "run_summary", **late).roots == []
    early = ask(auditor("retried"), "run_summary", time_range=TimeRange(end=at(10)))
    assert (early.first_failure, early.result) == (None, "recovered")


def test_dead_and_recovered_flows_are_listed_apart_page_by_page(auditor):
    month = auditor("month")
    first = month.flows(failed=True, limit=1)
    second = month.flows(failed=True, limit=1, cursor=first.next_cursor)
    assert [flow.correlation_id for flow in first.flows + second.flows] == ["f00", "f06"]
    assert second.next_cursor is None
    assert len(month.flows(recovered=True).flows) == 10


def test_forgetting_by_age_leaves_no_half_of_a_flow(shared, auditor):
    tell(shared, "aged", "limit policy allowed 0 1, pay tool success 99 100", "limit!pay")
    tell(shared, "aged", "old policy allowed 0 1, done tool success 2 3", "old!done", flow="old")
    tell(shared, "aged", "late tool success 99 100", "old!late", flow="late")
    shared.wait()
    shared.ok("forget", "--tenant", "aged", "--before", at(50).isoformat(), "--yes")
    rows = shared.sql("SELECT outcome_id FROM outcomes WHERE tenant_id = 'aged'")
    assert names(row["outcome_id"] for row in rows) == ["late", "limit", "pay"]
    assert ask(auditor("aged"), "policy_audit").verdict == "clean"
    late = auditor("aged").answer(AuditRequest(query_type="policy_audit", correlation_id="late"))
    assert (late.verdict, late.ungoverned, late.placeholders) == ("cannot_tell", [], ["aged/old"])
