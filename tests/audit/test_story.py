"""A story is the four answers in one, and opens on what matters."""

import pytest

from pipeline.audit import AuditRequest
from pipeline.audit.flow.story import Viewing
from pipeline.errors import NotFound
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


def test_an_outcome_without_a_row_is_shown_only_within_a_flow(auditor):
    assert auditor("a").story(Viewing(flow="loan", outcome="ghost")).outcome.placeholder
    with pytest.raises(NotFound, match="no row for the outcome ghost"):
        auditor("a").story(Viewing(outcome="ghost"))
