"""A story is the four answers in one, and opens on what matters."""

import pytest

from pipeline.audit import AuditRequest
from pipeline.audit.flow.story import Viewing
from tests.support.asking import auditors
from tests.support.cases import record_loan
from tests.support.stories import names, tell

RULE = {"action": "pay", "requires": "limit"}
# Outcomes, links, and what the story is about.
FLOWS = {
    "violation": (
        "limit policy denied, pay tool ok, mail tool failed",
        "limit+pay pay>mail",
        "pay",
    ),
    "failure": ("desk agent failed 0 99, bank tool failed, log service ok", "desk>bank", "bank"),
    "waiting": ("limit policy denied, boss human pending, mail tool ok", "limit^boss", "boss"),
    "act": ("desk agent ok 0 99, mail tool ok, reply model ok", "desk>mail mail+reply", "mail"),
}


@pytest.fixture(scope="module")
def auditor(shared):
    record_loan(shared)
    for name, (outcomes, links, _) in FLOWS.items():
        tell(shared, name, outcomes, links)
    tell(shared, "turns", "limit policy denied, think model ok", "limit+think", flow="first")
    tell(shared, "turns", "pay tool ok 50 55", "think>pay", flow="second")
    shared.wait()
    with auditors(shared) as made:
        yield made


@pytest.mark.parametrize("name", FLOWS)
def test_it_is_about_a_violation_a_failure_a_question_or_the_last_act(auditor, name):
    assert auditor(name, RULE).story(Viewing(flow="f")).outcome.source_id == FLOWS[name][2]


def test_it_says_what_the_four_queries_say(auditor):
    story = auditor("a").story(Viewing(flow="loan", outcome="hold"))
    audit, summary, trace, why = (
        auditor("a").answer(AuditRequest(query_type=kind, correlation_id="loan", entity_id=id_))
        for kind, id_ in (
            *((kind, None) for kind in ("policy_audit", "run_summary", "lineage_trace")),
            ("decision_explanation", "hold"),
        )
    )
    assert (story.verdict, story.doubts, story.to_review) == (
        *(audit.verdict, audit.doubts, audit.to_review),
    )
    assert (story.flow.result, story.flow.by_result) == (summary.result, summary.by_result)
    assert (story.edges, story.crossings) == (trace.edges, trace.crossings)
    assert story.findings()["apply"] == why.findings()["apply"] == ["root cause"]
    assert len(story.sentences) == len(why.sentences)
    assert [one.outcome.source_id for one in story.relied_on] == ["bureau", "clerk", "cap"]


def test_a_violations_path_is_shown_from_the_flow_in_which_it_began(auditor):
    story = auditor("turns", RULE).story(Viewing(flow="second"))
    assert story.lit == [["turns/limit", "turns/think", "turns/pay"]]
    assert names(node.outcome_id for node in story.subgraph_nodes) == ["limit", "pay", "think"]
    assert (len(story.edges), story.crossings, story.flow.outcome_count) == (2, [], 1)


def test_an_outcome_without_a_row_is_shown_in_the_flow_that_names_it(auditor):
    story = auditor("a").story(Viewing(outcome="ghost"))
    assert (story.outcome.placeholder, story.flow.correlation_id) == (True, "loan")


def test_an_outcome_without_a_flow_takes_nothing_from_the_flow_that_it_began(auditor, shared):
    tell(shared, "lone", "cron service failed", flow=None, summary="Timed out")
    tell(shared, "lone", "limit policy denied 10 11, pay tool ok 12 13", "cron>limit limit!pay")
    story = auditor("lone").story(Viewing(outcome="lone/cron"), wait=60)
    assert (story.flow.outcome_count, story.violations, len(story.crossings)) == (1, [], 1)
    assert story.sentences[0] == "cron failed."
    listed = auditor("lone").flows(source="cron", verdicts=True).flows
    assert [one.verdict for one in listed] == [story.verdict] == ["cannot_tell"]
    request = AuditRequest(query_type="decision_explanation", correlation_id="f")
    assert "(service cron, failed): “Timed out”." in auditor("lone").answer(request).sentences[1]


def test_plumbing_that_a_policy_governed_is_not_folded(auditor, shared):
    outcomes = "limit policy denied, turn plumbing ok, pay tool ok, end plumbing ok"
    tell(shared, "governed", outcomes, "limit!turn turn>pay pay>end")
    assert auditor("governed").story(Viewing(flow="f"), wait=60).folded == ["governed/end"]


def test_a_flow_that_no_answer_holds_opens_at_its_failure_all_the_same(auditor, shared):
    outcomes = ",".join(f"s{n} tool {'failed' if n == 29 else 'ok'}" for n in range(30))
    tell(shared, "huge", outcomes, "s0>s1 s28>s29")
    story = auditor("huge").story(Viewing(flow="f"), max_edges=10, wait=60)
    assert (story.flow.first_failure, story.truncated_by) == ("huge/s29", ["nodes"])
    assert names(node.outcome_id for node in story.subgraph_nodes) == ["s28", "s29"]
