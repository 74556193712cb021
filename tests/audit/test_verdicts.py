"""Stories, and what an auditor should be told of each."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from pipeline.audit import Auditor, AuditRequest, Options, TimeRange
from pipeline.audit.flow import grounds, verdicts
from pipeline.graph.connection import Graph
from tests.support.cases import at
from tests.support.stories import RELATIONS, names, tell

DENIED, PAID = "limit policy denied", "pay tool success"
AFTER, UNKNOWN = "success_after_denial", "unknown_status"
ASKED = "limit^boss boss>pay"
# Outcomes, links, and then the verdict with its doubts.
STORIES = {
    "allowed": (f"limit policy allowed, {PAID}", "limit!pay", "clean"),
    "denied and not paid": (f"{DENIED}, pay tool blocked", "limit!pay", "clean"),
    "approved": (f"{DENIED}, boss human approved, {PAID}", f"{ASKED} limit!pay", "clean"),
    "held and approved": (
        f"run agent success 0 99, {DENIED}, hold agent pending, boss agent success, {PAID}",
        "run>limit run>hold limit!hold hold^boss boss>pay",
        "clean",
    ),
    "approved at the second level": (
        f"{DENIED}, boss human timeout, chief human approved, {PAID}",
        "limit^boss boss^chief chief>pay limit!pay",
        "clean",
    ),
    **{
        f"paid after {status}": (f"limit policy {status}, {PAID}", "limit!pay", "violation")
        for status in "denied deny FORBIDDEN refused failed error fail errored Timed-Out".split()  # noqa: SIM905
    },
    **{
        f"escalation {status}{linked}": (
            f"{DENIED}, boss human {status}, {PAID}",
            ASKED + linked,
            verdict,
        )
        for status in ("pending", "timeout", "failed", "rejected", "-")
        for linked, verdict in ((" limit!pay", "violation"), ("", f"cannot_tell {AFTER}"))
    },
    "escalation without a row": (f"{DENIED}, {PAID}", f"{ASKED} limit!pay", "violation"),
    "escalation of unknown meaning": (
        f"{DENIED}, boss human greenlit, {PAID}",
        f"{ASKED} limit!pay",
        f"cannot_tell {UNKNOWN}",
    ),
    "only a ticket was opened": (
        f"{DENIED}, boss tool success, {PAID}",
        f"{ASKED} limit!pay",
        f"cannot_tell {AFTER}",
    ),
    "passed on and never answered": (
        f"{DENIED}, boss agent success, chief human timeout, {PAID}",
        f"{ASKED} boss^chief limit!pay",
        f"cannot_tell {AFTER}",
    ),
    "only a service was told": (
        f"{DENIED}, boss service success, {PAID}",
        f"{ASKED} limit!pay",
        f"cannot_tell {AFTER}",
    ),
    **{
        f"the supervisor's person: {status}": (
            f"{DENIED}, boss agent success 10 40, chief human {status}, {PAID} 50 51",
            f"{ASKED} boss>chief chief+pay limit!pay",
            f"cannot_tell {AFTER}",
        )
        for status in ("timeout", "rejected")
    },
    "the payer approves itself": (
        f"{DENIED}, pay agent success",
        "limit^pay limit!pay",
        f"cannot_tell {AFTER}",
    ),
    "approved after the payment had ended": (
        f"{DENIED}, {PAID}, boss human approved",
        f"{ASKED} limit!pay",
        f"cannot_tell {AFTER}",
    ),
    "another denial was approved": (
        f"{DENIED}, fraud policy denied, boss human approved, {PAID}",
        f"{ASKED} fraud!pay",
        "violation",
    ),
    "approved but paid without waiting": (
        f"{DENIED}, {PAID}, boss human approved",
        "limit^boss limit!pay",
        "violation",
    ),
    "an unlinked sibling": (
        f"run workflow success 0 99, {DENIED}, {PAID}",
        "run>limit run>pay",
        f"cannot_tell {AFTER}",
    ),
    "a tool that asked and went on": (
        f"{PAID} 0 99, {DENIED}",
        "pay>limit",
        f"cannot_tell {AFTER}",
    ),
    "a sibling of a broken policy": (f"limit policy error, {PAID}", "", f"cannot_tell {AFTER}"),
    "a hold": (f"{DENIED}, hold agent success", "limit!hold", f"cannot_tell {AFTER}"),
    "a notice": (f"{DENIED}, mail tool success", "limit>mail", f"cannot_tell {AFTER}"),
    "a lookup before the denial": (f"find tool success, {DENIED}", "", "clean"),
    "a policy that worked the second time": (
        f"limit policy error, limit#2 policy allowed, {PAID}",
        "limit=limit#2 limit!pay",
        f"cannot_tell {AFTER}",
    ),
    "an unknown word": (f"limit policy nope, {PAID}", "limit!pay", f"cannot_tell {UNKNOWN}"),
    "no verdict": (f"limit policy -, {PAID}", "limit!pay", "cannot_tell no_verdict"),
    "no policy": (PAID, "", "cannot_tell no_policy"),
    "a policy without a row": (PAID, "limit!pay", "cannot_tell placeholder"),
    "killed": (f"{DENIED}, pay tool started", "limit!pay", "cannot_tell unfinished"),
    "waiting": (f"{DENIED}, ask agent interrupted", "limit!ask", "cannot_tell unfinished"),
}
TENANTS = {name: f"t{number}" for number, name in enumerate(STORIES)}


@pytest.fixture(scope="module")
def ask(shared):
    for name, (outcomes, links, _) in STORIES.items():
        tell(shared, TENANTS[name], outcomes, links)
    shared.wait()
    with Graph(shared.settings) as graph:

        def answer(tenant, options=None, **scope):
            scope = scope if "workflow_id" in scope else {"correlation_id": "f"} | scope
            request = AuditRequest(query_type="policy_audit", **scope)
            return Auditor(shared.settings, graph, tenant).answer(request, options or Options())

        yield answer


def codes(audit):
    return {doubt.code for doubt in audit.doubts}


@pytest.mark.parametrize("name", STORIES)
def test_the_verdict(ask, name):
    audit, (verdict, *doubts) = ask(TENANTS[name]), STORIES[name][2].split()
    assert audit.verdict == verdict
    assert codes(audit) >= {*doubts}
    assert names(v.outcome_id for v in audit.violations) == ["pay"] * (verdict == "violation")
    approved = [
        one.escalated for one in audit.successes_after_denial if one.outcome_id[-3:] == "pay"
    ]
    assert approved in ([], [verdict == "clean"])


def test_a_doubt_names_its_outcomes_and_words(ask):
    [doubt] = ask(TENANTS["an unknown word"]).doubts
    assert (names(doubt.outcomes), "nope" in doubt.reason) == (["limit"], True)
    [review] = ask(TENANTS["an unlinked sibling"]).to_review
    assert names([review.outcome_id, review.denial]) == ["limit", "pay"]


def test_a_denial_and_its_approval_count_from_another_flow(shared, ask):
    for tenant, status in ("far1", "approved"), ("far2", "timeout"):
        tell(shared, tenant, f"{DENIED}, boss human {status}", "limit^boss", flow="earlier")
        tell(shared, tenant, f"own policy allowed 20 21, {PAID} 30 31", "own!pay boss>pay")
    shared.wait()
    assert [ask(tenant).verdict for tenant in ("far1", "far2")] == ["clean", "cannot_tell"]


def test_a_row_with_no_end_is_not_cleared_by_the_time_its_transaction_began(shared, ask):
    tell(shared, "early", f"{DENIED} 10 11")
    paid = {"source_type": "tool", "status": "success", "created_at": at(0)}
    shared.outcome("early/pay", "early", correlation_id="f", **paid)
    shared.wait()
    assert names(review.outcome_id for review in ask("early").to_review) == ["pay"]


@pytest.mark.parametrize("flow", ["f", "g"])
def test_a_denial_that_was_overridden_in_another_workflow_is_in_doubt(shared, ask, flow):
    tenant = f"overridden in {flow}"
    tell(shared, tenant, DENIED, workflow_id="w")
    tell(shared, tenant, f"{PAID} 20 21", "limit!pay", flow, workflow_id="payments")
    shared.wait()
    [doubt] = ask(tenant, workflow_id="w").doubts
    assert (doubt.code, names(doubt.outcomes)) == (AFTER, ["pay"])
    assert ask(tenant, workflow_id="payments").verdict == "violation"


def test_a_dead_letter_or_a_graph_that_is_behind_is_never_clean(shared, ask, monkeypatch):
    tell(shared, "holed", f"{DENIED}, boss human approved, {PAID}", "limit^boss limit!pay")
    shared.link("holed/boss", "holed/pay", "caused", "holed")
    shared.wait()
    audit = ask("holed")
    assert (audit.verdict, "dead_letter" in codes(audit)) == ("cannot_tell", True)
    monkeypatch.setattr(verdicts, "STALE", timedelta(0))
    assert codes(ask(TENANTS["allowed"])) == {"freshness"}


def test_the_exit_status_follows_the_verdict_and_a_workflow_needs_no_flow(shared, ask):
    def status(name, *flags):
        scope = "--tenant", TENANTS[name], "--correlation-id", "f"
        return shared.cli("audit", "policy-audit", *scope, *flags).code

    stories = "allowed", "a hold", "paid after deny"
    assert [status(name) for name in stories] == [0, 0, 1]
    assert [status(name, "--strict") for name in stories] == [0, 1, 1]
    tell(shared, "wf", f"{DENIED}, {PAID}", "limit!pay", workflow_id="w")
    found = shared.cli(
        "audit", "policy-audit", "--tenant", "wf", "--workflow-id", "w", "--wait", "60"
    )
    assert (found.code, "Verdict: violation." in found.out) == (1, True)
    assert shared.cli("audit", "run-summary", "--tenant", "wf", "--workflow-id", "w").code == 2


def findings(audit):
    lists = "violations", "governed", "decisions", "successes_after_denial"
    return {
        *((name, one.model_dump_json()) for name in lists for one in getattr(audit, name)),
        *(("ungoverned", id_) for id_ in audit.ungoverned),
        *(("to_review", one.outcome_id) for one in audit.to_review),
    }


def random_workflow(rig, tenant, chance):
    kinds = [
        *[("policy", "allowed")] * 4,
        *[("policy", "denied"), ("tool", "success"), ("human", "approved")] * 2,
        *[("agent", "success"), ("tool", "failed"), ("human", "timeout"), ("policy", "error")],
    ]
    ids = [f"{tenant}/{number}" for number in range(chance.randint(3, 12))]
    for number, id_ in enumerate(ids):
        type_, status = chance.choice(kinds)
        rig.outcome(
            id_,
            tenant,
            correlation_id=chance.choice(["f", "f", "f", "g", None]) if number else "f",
            workflow_id=chance.choice(["w", "w", "w", None]) if number else "w",
            source_type=type_,
            status=status,
            created_at=at(number),
        )
        usual = {"human": "^^>", "tool": "!!>"}.get(type_, ">+")
        for cause in chance.sample(ids[: number + 2], min(number, chance.randint(0, 2))):
            rig.link(cause, id_, RELATIONS[chance.choice(usual)], tenant)


def test_a_cut_answer_may_miss_a_finding_but_never_makes_one(shared, ask, monkeypatch):
    chance, seen = random.Random(22), Counter()
    tenants = [f"random{number}" for number in range(60)]
    for tenant in tenants:
        random_workflow(shared, tenant, chance)
    shared.wait()
    for tenant in tenants:
        scope = chance.choice([{}, {"workflow_id": "w"}])
        far = chance.random() < 0.2
        whole = ask(tenant, Options(depth=10_000, all_flows=far), **scope)
        seen[whole.verdict] += 1
        for _ in range(5):
            options = Options(
                depth=chance.choice([0, 1, 20]),
                max_edges=chance.choice([1, 3, 6, 99]),
                all_flows=far,
            )
            times = TimeRange(end=at(chance.randint(1, 12))) if chance.random() < 0.3 else None
            with monkeypatch.context() as patch:
                patch.setattr(grounds, "LIMIT", chance.choice([2, 5, 9, 99]))
                patch.setattr(grounds, "_AT_ONCE", chance.choice([1, 3, 99]))
                cut = ask(tenant, options, time_range=times, **scope)
            assert findings(cut) <= findings(whole), tenant
            if cut.verdict == "clean":
                assert (whole.verdict, cut.truncated) == ("clean", False), tenant
            seen["missed"] += findings(cut) < findings(whole)
            seen["found though cut"] += cut.truncated and bool(cut.violations)
    assert min(seen[name] for name in ("clean", "violation", "missed", "found though cut")) >= 3


def test_a_workflow_past_the_limit_calls_no_governed_payout_ungoverned(shared, ask, monkeypatch):
    for number in range(30):
        outcomes = f"limit#{number} policy allowed, pay#{number} tool success"
        tell(shared, "big", outcomes, f"limit#{number}!pay#{number}", f"f{number}", workflow_id="w")
    shared.wait()
    assert ask("big", workflow_id="w").verdict == "clean"
    monkeypatch.setattr(grounds, "LIMIT", 45)
    for options in Options(), Options(max_edges=40), Options(max_edges=10):
        cut = ask("big", options, workflow_id="w")
        assert (cut.verdict, codes(cut), cut.ungoverned) == ("cannot_tell", {"cut"}, [])


def test_a_list_of_flows_gives_each_the_verdict_of_its_own_audit(ask, shared):
    """Here all are one tenant's, and are read together."""
    for number, (outcomes, links, _) in enumerate(STORIES.values()):
        tell(shared, f"all{number}", outcomes, links, flow=f"f{number}")
    for table in "outcomes", "agent_lineage_links":
        shared.sql(f"UPDATE {table} SET tenant_id = 'all' WHERE tenant_id ~ '^all'")
    shared.outcome("all/lost", "all", correlation_id="f1", status="x" * 2000)  # a dead letter
    shared.wait()
    with Graph(shared.settings) as graph:
        listed = Auditor(shared.settings, graph, "all").flows(limit=500, verdicts=True)
    wanted = {f"f{n}": story[2].split()[0] for n, story in enumerate(STORIES.values())}
    assert wanted["f1"] == "clean"
    assert {one.correlation_id: one.verdict for one in listed.flows} == wanted | {
        "f1": "cannot_tell"
    }
    assert (listed.truncated_by, len(listed.dead_letters)) == ([], 1)
