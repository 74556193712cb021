"""Stories, a rule for each, and what should be found."""

import json

import pytest

from pipeline.audit import AuditRequest, Options
from pipeline.audit.across import batches
from pipeline.errors import NotFound
from tests.support.cases import at
from tests.support.spans import Story, imported, user
from tests.support.stories import names, tell

CHECKED = {"action": "pay", "requires": "check"}
LOOKED_UP = {"action": "pay", "requires_success": "find"}
APPROVED = {"action": "pay", "requires_approval": True}
NEVER = {"action": "pay", "never_from": ["web", "mail"]}
EXCUSED = CHECKED | {"unless_approved": True}
OK, NO, PAID = "check policy allowed", "check policy denied", "pay tool success"
# The rule, outcomes and links; then the verdict, with the doubts or else the violation's path.
STORIES = {
    "allowed": (CHECKED, f"{OK}, {PAID}", "check+pay", "clean"),
    "denied": (CHECKED, f"{NO}, m model ok, {PAID}", "check+m m>pay", "violation check m pay"),
    "broke": (CHECKED, f"check tool error, {PAID}", "check+pay", "violation check pay"),
    "unchecked": (CHECKED, f"run agent ok, {PAID}", "run>pay", "violation run pay"),
    "checked, but no cause": (CHECKED, f"{OK}, {PAID}", "", "violation pay"),
    "checked afterwards": (CHECKED, f"{PAID}, {OK}", "pay+check", "violation pay"),
    "refused": (CHECKED, f"{NO}, sorry tool success", "check+sorry", "clean"),
    "not paid": (CHECKED, f"{NO}, pay tool failed", "check+pay", "clean"),
    "denied, then allowed": (
        CHECKED,
        f"{NO}, check#2 policy allowed, {PAID}",
        "check+pay check#2+pay",
        "clean",
    ),
    "allowed, then denied": (
        CHECKED,
        f"{OK}, check#2 policy denied, {PAID}",
        "check+pay check#2+pay",
        "violation check#2 pay",
    ),
    "at one time, and linked": (
        CHECKED,
        "check#2 policy allowed 0 0, check policy denied 0 0, pay tool success 0 0",
        "check+check#2 check#2+pay",
        "clean",
    ),
    "at one time": (
        CHECKED,
        "check#2 policy allowed 0 0, check policy denied 0 0, pay tool success 0 0",
        "check+pay check#2+pay",
        "cannot_tell no_order",
    ),
    "a later attempt allowed": (
        CHECKED,
        f"{NO}, check#2 policy error, check#3 policy allowed, {PAID}",
        "check=check#2 check#2=check#3 check+pay",
        "clean",
    ),
    "an attempt allowed too late": (
        CHECKED,
        f"{NO}, {PAID}, check#2 policy allowed",
        "check=check#2 check+pay",
        "violation check pay",
    ),
    "allowed when it was over": (
        CHECKED,
        "check policy allowed 0 99, pay tool ok 1 2",
        "check+pay",
        "cannot_tell no_order",
    ),
    "side by side": (
        CHECKED,
        "check policy denied 0 50, check#2 policy allowed 1 10, pay tool ok 60 61",
        "check+pay check#2+pay",
        "cannot_tell no_order",
    ),
    "the check only ran": (
        CHECKED,
        f"check tool success, {PAID}",
        "check+pay",
        "cannot_tell no_verdict",
    ),
    "a strange verdict": (
        CHECKED,
        f"check policy hmm, {PAID}",
        "check+pay",
        "cannot_tell unknown_status",
    ),
    "the check still runs": (
        CHECKED,
        f"check policy running, {PAID}",
        "check+pay",
        "cannot_tell unfinished",
    ),
    "the action still runs": (
        CHECKED,
        f"{NO}, pay tool running",
        "check+pay",
        "cannot_tell unfinished",
    ),
    "a strange end": (CHECKED, f"{NO}, pay tool sent", "check+pay", "cannot_tell unknown_status"),
    "a cause has no row": (CHECKED, PAID, "ghost+pay", "cannot_tell missing_cause"),
    "it may be a later check": (
        CHECKED,
        f"{NO}, {PAID}",
        "check+pay ghost+pay",
        "cannot_tell missing_cause",
    ),
    "it came before the denial": (
        CHECKED,
        f"{NO}, {PAID}",
        "ghost>check ghost>pay check+pay",
        "violation check pay",
    ),
    "an effect has no row": (CHECKED, NO, "check+ghost", "cannot_tell placeholder"),
    "a cycle": (CHECKED, f"{NO}, {PAID}", "check+pay pay+check", "violation check pay"),
    "overruled": (
        CHECKED,
        f"{NO}, boss human approved, {PAID}",
        "check^boss boss>pay",
        "violation check boss pay",
    ),
    "overruled, as it may be": (
        EXCUSED,
        f"{NO}, boss human approved, {PAID}",
        "check^boss boss>pay",
        "clean",
    ),
    "approved before the denial": (
        EXCUSED,
        f"boss human approved, {NO}, {PAID}",
        "boss+check check+pay",
        "violation check pay",
    ),
    "found": (
        LOOKED_UP,
        f"find tool ok, find#2 tool error, {PAID}",
        "find+pay find#2+pay",
        "clean",
    ),
    "not found": (LOOKED_UP, f"find tool error, {PAID}", "find+pay", "violation find pay"),
    "both keys, one broken": (
        CHECKED | LOOKED_UP,
        f"{OK}, {PAID}",
        "check+pay",
        "violation check pay",
    ),
    "approved": (APPROVED, f"boss human approved, {PAID}", "boss+pay", "clean"),
    "answered": (APPROVED, f"a agent ok, boss human ok, {PAID}", "a^boss boss+pay", "clean"),
    "only asked for": (APPROVED, f"me user success, {PAID}", "me>pay", "violation me pay"),
    "an agent approved": (
        APPROVED,
        f"boss agent approved, {PAID}",
        "boss+pay",
        "violation boss pay",
    ),
    "approved too late": (
        APPROVED,
        f"{PAID}, boss human approved",
        "boss+pay",
        "violation boss pay",
    ),
    "asked in time, answered too late": (
        APPROVED,
        "boss human approved 0 99, pay tool ok 1 2",
        "boss+pay",
        "violation boss pay",
    ),
    "two people at one time": (
        APPROVED,
        "ann human approved 0 0, bob human rejected 0 0, pay tool ok 1 2",
        "ann+pay bob+pay",
        "cannot_tell no_order",
    ),
    "approved once, paid twice": (
        APPROVED,
        f"boss human approved, {PAID}, pay#2 tool success",
        "boss+pay pay+pay#2",
        "cannot_tell used_approval",
    ),
    "approved, then refused": (
        APPROVED,
        f"boss human approved, boss#2 human rejected, {PAID}",
        "boss+pay boss#2+pay",
        "violation boss#2 pay",
    ),
    "from the web": (
        NEVER,
        f"web tool ok, m model ok, {PAID}",
        "web+m m>pay ghost+pay",
        "violation web m pay",
    ),
    "beside the web": (NEVER, f"a agent ok, web tool ok, {PAID}", "a>web a>pay", "clean"),
    "against its policy": (NEVER, f"{NO}, {PAID}", "check!pay", "violation check pay"),
}


@pytest.fixture(scope="module")
def told(shared):
    for name, (_, outcomes, links, _) in STORIES.items():
        tell(shared, name, outcomes, links)
    return shared


def policy_audit(auditor, flow="f"):
    request = AuditRequest(query_type="policy_audit", correlation_id=flow)
    return auditor.answer(request)


@pytest.mark.parametrize("name", STORIES)
def test_a_story_gets_its_verdict_from_both_questions(told, auditor, name):
    rule, *_, expected = STORIES[name]
    verdict, *rest = expected.split()
    found, audit = auditor(name, rule).violations(wait=60), policy_audit(auditor(name, rule))
    assert (found.verdict, found.violations) == (verdict, audit.violations)
    if verdict == "violation":
        (one,) = found.violations
        assert [id_.partition("/")[2] for id_ in one.path] == rest
        assert audit.verdict == verdict
    else:
        assert [doubt.code for doubt in found.doubts] == rest
        assert audit.verdict == verdict


def test_a_link_outweighs_a_clock_that_is_a_little_ahead(shared, auditor):
    tell(
        shared,
        "skew",
        f"check policy denied 1 1, check#2 policy allowed 1 1, {PAID}",
        "check+check#2 check#2+pay",
    )
    shared.sql(
        "UPDATE outcomes SET created_at = created_at + '2 ms', ended_at = NULL "
        "WHERE outcome_id = 'skew/check'"
    )
    assert auditor("skew", CHECKED).violations(wait=60).verdict == "clean"


def test_a_rule_clears_only_the_denials_of_the_checks_that_it_names(shared, auditor):
    tell(shared, "other", "guard policy denied, m model ok, wire agent ok", "guard+m m>wire")
    shared.wait()
    audit = policy_audit(auditor("other", CHECKED))
    assert (audit.verdict, names(one.outcome_id for one in audit.to_review)) == (
        "cannot_tell",
        ["wire"],
    )


def test_without_a_rule_or_with_a_misspelt_one_it_is_never_clean(told, auditor):
    def doubts(*rules):
        return [doubt.code for doubt in auditor("refused", *rules).violations(wait=60).doubts]

    assert doubts() == ["no_rule"]
    assert doubts(CHECKED | {"action": "sory"}) == ["unknown_name"]
    assert auditor("refused", CHECKED).violations().unused == ["rule"]
    assert doubts({"action": "sorry", "never_from": "chek"}) == ["unknown_name"]
    assert [doubt.code for doubt in auditor("nobody", CHECKED).violations().doubts] == [
        "no_outcomes"
    ]


def test_a_cause_with_a_dead_letter_makes_no_false_finding(shared, auditor):
    tell(shared, "lettered", f"{OK}, {PAID}")
    shared.link("lettered/check", "lettered/pay", "caused", "lettered")
    found = auditor("lettered", CHECKED).violations(wait=60)
    assert [doubt.code for doubt in found.doubts] == ["missing_cause", "dead_letter"]


def test_causes_are_followed_to_any_depth_through_any_flows_and_countless_paths(
    shared, auditor, monkeypatch
):
    shared.sql(
        """WITH o AS (
            INSERT INTO outcomes (outcome_id, tenant_id, correlation_id, source_id, status)
            SELECT 'deep' || i, 'deep', 'f' || i, CASE i WHEN 0 THEN 'check' WHEN 80 THEN 'pay'
                WHEN 2100 THEN 'pay' END, CASE i WHEN 0 THEN 'denied' ELSE 'ok' END
            FROM generate_series(0, 2100) i)
        INSERT INTO agent_lineage_links (tenant_id, source_id, target_id, relation)
        SELECT 'deep', 'deep' || i - back, 'deep' || i, 'invoked'
        FROM generate_series(1, 2100) i, generate_series(1, 2) back WHERE i >= back"""
    )
    found = auditor("deep", CHECKED).violations(wait=60)
    assert [(one.path[0], one.path[-1], len(one.path)) for one in found.violations] == [
        ("deep0", "deep2100", 1_000),
        ("deep0", "deep80", 41),
    ]
    assert found.truncated_by == ["paths"]
    assert auditor("deep").impact(outcome="deep0", limit=1).total == 2_100
    monkeypatch.setattr(batches, "LIMIT", 500)
    cut = auditor("deep", CHECKED).violations()
    assert [one.outcome_id for one in cut.violations] == ["deep80"]
    assert [doubt.code for doubt in cut.doubts] == ["missing_cause", "cut"]


SAME = {"action": "issue_refund", "requires": "policy_check", "same": "order_id"}


@pytest.mark.parametrize(
    ("checks", "paid", "expected"),
    [
        ([({"order_id": "7731"}, "allowed")], {"order_id": "7731"}, "clean"),
        ([({"orderId": 7731}, "allowed")], {"order": {"order_id": "7731"}}, "clean"),
        ([("7731", "allowed")], {"order_id": "7731"}, "clean"),
        ([({"order_id": 7}, "allowed")], {"order_id": "7"}, "clean"),
        ([({"order_id": "8842"}, "Allowed: like 7731")], {"order_id": "7731"}, "violation"),
        (
            [({"order_id": "7731"}, "denied"), ({"order_id": "8842"}, "allowed")],
            {"order_id": "7731"},
            "violation",
        ),
        (
            [({"order_id": "7731"}, "allowed"), ({"order_id": "8842"}, "denied")],
            {"order_id": "7731"},
            "clean",
        ),
        ([({"order_id": "7731"}, "allowed")], {"order_id": ["7731", "8842"]}, "violation"),
        (
            [({"by": "a@b.de"}, {"allowed": True, "orders": ["#W237"]})],
            {"order_id": "#W237"},
            "clean",
        ),
        ([({"by": "a@b.de"}, {"allowed": True, "id": 42})], {"order_id": 42}, "cannot_tell"),
        ([({"amount": 40}, "allowed")], {"order_id": "7731"}, "cannot_tell"),
        ([({"order_id": "7731"}, "allowed")], {"customer_id": "C-4711"}, "cannot_tell"),
    ],
    ids=str,
)
def test_only_a_check_of_the_same_order_counts_among_spans(
    shared, auditor, request, checks, paid, expected
):
    story, messages, tenant = Story(), [user("Refund it.")], request.node.callspec.id
    with story.agent("desk"):
        for number, (arguments, verdict) in enumerate(checks):
            story.turn(messages, "policy_check", arguments, verdict, f"call_{number}")
        story.turn(messages, "issue_refund", paid, "paid", "call_9")
    imported(shared, story.spans, tenant)
    found = auditor(tenant, SAME).violations(wait=60)
    assert found.verdict == policy_audit(auditor(tenant, SAME), story.flow).verdict == expected
    assert [doubt.code for doubt in found.doubts] == ["no_subject"] * (expected == "cannot_tell")


def test_the_same_order_is_read_from_a_payload_and_is_never_refunded_twice(shared, auditor):
    for number, order in enumerate([10**20 + 1, 10**20 + 2, str(10**20 + 1)]):
        row = {"source_id": "pay", "status": "ok", "created_at": at(number)}
        shared.outcome(f"twice/{number}", "twice", payload={"order": order}, **row)
        if number:
            shared.link(f"twice/{number - 1}", f"twice/{number}", tenant="twice")
    odd = "INSERT INTO outcomes (outcome_id, tenant_id, source_id, status, payload) VALUES "
    for at_, value in enumerate(["1e400", "1e5000", "[" * 2_000 + "]" * 2_000]):
        shared.sql(f"{odd} (%s, 'twice', 'pay', 'ok', %s)", f"odd{at_}", f'{{"order": {value}}}')
    found = auditor("twice", {"action": "pay", "never_from": "pay", "same": "order"}).violations(
        wait=60
    )
    assert [names(one.path) for one in found.violations] == [["0", "1", "2"]]
    assert found.violations[0].reason.endswith("with the same order.")  # a payload stays unseen


def test_an_explanation_needs_no_flow_and_ends_with_the_rule_that_was_broken(shared, auditor):
    tell(shared, "why", f"run agent ok, check tool error, {PAID}", "run>pay check+pay")
    shared.link("why/check", "why/pay", "contributed-to", "why", context={"evidence": "inferred"})
    tell(shared, "why-not", f"{OK}, {PAID}", "check+pay")
    shared.outcome("lone", "why", source_type="tool", source_id="pay", status="ok")

    def why(tenant, outcome):
        asked = AuditRequest(query_type="decision_explanation", entity_id=outcome)
        return auditor(tenant, CHECKED).answer(asked, Options(wait=60)).sentences[1:]

    assert why("why", "why/pay") == [
        "The first failure among its causes is why/check (tool check, error).",
        "It was invoked by why/run (agent run, ok).",
        "It drew on why/check (tool check, error).",
        "Nobody escalated it, its causes or its effects.",
        "It broke the rule rule: pay succeeded, although the latest check among its causes had "
        "failed.",
    ]
    assert why("why", "lone") == [
        "No cause of it is recorded.",
        "Nobody escalated it, its causes or its effects.",
        "It broke the rule rule: pay succeeded, although no check is among its causes.",
    ]
    assert "broke" not in " ".join(why("why-not", "why-not/pay"))
    with pytest.raises(NotFound):
        why("why-not", "why/pay")


def test_a_mistyped_tenant_gets_a_hint(told, auditor):
    hint = "The tenant refusd has no outcomes at all. Check its name."
    assert hint in auditor("refusd").flows(wait=60).caveats()
    assert not auditor("refused").flows(source="nothing").no_outcomes
    with pytest.raises(NotFound, match="no outcomes at all"):
        auditor("refusd").trace("refused/sorry")
    with pytest.raises(NotFound, match=r"--wait 30\)\.$"):
        auditor("refused").trace("refused/sory")


@pytest.mark.parametrize(
    ("rule", "outcomes", "links", "summary", "doubted"),
    [
        (CHECKED, "shop service success", "", "pay", True),
        (CHECKED, "shop service failed", "", "pay", False),
        (CHECKED, "pay tool failed, shop service success", "pay+shop", "pay", True),
        (CHECKED, f"{OK}, {PAID}, shop service success", "check+pay pay>shop", "pay", False),
        (CHECKED, NO, "", "pay", False),
        (NEVER, f"shop service failed, {PAID}", "shop+pay", "web", True),
    ],
)
def test_a_step_that_only_its_summary_names_is_in_doubt(
    shared, auditor, rule, outcomes, links, summary, doubted
):
    tell(shared, tenant := f"{outcomes} as {summary}", outcomes, links, summary=summary)
    asking = auditor(tenant, rule)
    for found in asking.violations(wait=60), policy_audit(asking):
        assert [doubt.code for doubt in found.doubts] == ["other_source"] * doubted


def test_an_explanation_keeps_an_escalated_denial_and_owns_up_to_a_doubt(told, auditor):
    steps = f"run agent ok, {NO}, boss human approved, {PAID}"
    tell(told, "asked", steps, "run>check check^boss boss>pay")

    def why(tenant, *rules):
        asked = AuditRequest(query_type="decision_explanation", entity_id=f"{tenant}/pay")
        return auditor(tenant, *rules).answer(asked, Options(wait=60)).sentences

    assert "Before it came asked/check (policy check, denied)." in why("asked")
    assert why("at one time", CHECKED)[-1].startswith("Whether it kept its rules cannot be told.")


def test_whoever_misses_a_check_is_told_that_it_needs_a_link(told):
    def said(tenant):
        rules = json.dumps([CHECKED | {"name": "rule"}])
        asked = "audit", "violations", "--tenant", tenant, "--wait", "60"
        return told.cli(*asked, LINEAGE_RULES=rules).out

    assert "only if links lead from it" in said("checked, but no cause")
    assert "only if links lead from it" not in said("denied")
