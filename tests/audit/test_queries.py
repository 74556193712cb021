"""Worked cases, on the rows of `tests.support.cases`."""

import json
from pathlib import Path

import pytest

from pipeline.audit import AuditRequest
from pipeline.audit.schemas import schemas
from tests.support.asking import valid
from tests.support.cases import at, record_loan

SCHEMAS = Path(__file__).parents[2] / "schemas" / "audit"


@pytest.fixture(scope="module")
def loan(shared):
    record_loan(shared)
    shared.wait()
    return shared


def ask(rig, query, *flags, flow="loan", **env):
    command = "audit", query, "--tenant", "a", "--correlation-id", flow, "--json", *flags
    return valid(query.replace("-", "_"), rig.ok(*command, **env).json)


def ids(nodes):
    return [node["outcome_id"] for node in nodes]


def ends(steps):
    return [(step["cause"]["outcome_id"], step["effect"]["outcome_id"]) for step in steps]


def test_the_published_schemas_are_current_and_the_request_is_the_contract():
    assert {path.name: path.read_text() for path in SCHEMAS.iterdir()} == schemas()
    request = json.loads(schemas()["request.json"])
    fields = ["query_type", "entity_id", "workflow_id", "correlation_id", "time_range"]
    assert list(request["properties"]) == fields
    assert request["required"] == ["query_type"]
    with pytest.raises(ValueError, match="correlation_id is required"):
        AuditRequest(query_type="run_summary", workflow_id="loans")
    assert request["additionalProperties"] is False


def test_a_trace_without_an_outcome_is_the_whole_flow_in_order(loan):
    found = ask(loan, "lineage-trace")
    order = ["apply", "credit", "income", "cap", "hold", "approve", "notify", "ghost", "pay"]
    assert sorted(ids(found["subgraph_nodes"])) == sorted(order)
    times = [node["created_at"] for node in found["subgraph_nodes"] if not node["placeholder"]]
    assert times == sorted(times)
    assert (len(found["edges"]), found["placeholders"]) == (9, ["ghost"])
    assert [c["outside"]["correlation_id"] for c in found["crossings"]] == ["onboarding"]
    # Five paths end at hold; so six at notify and at approve, and eight at pay.
    assert (found["branch_count"], found["truncated"]) == (6 + 8, False)


def test_a_time_range_bounds_a_trace_and_lists_where_it_did(loan):
    found = ask(loan, "lineage-trace", "--entity-id", "pay", "--since", at(10).isoformat())
    assert ids(found["subgraph_nodes"]) == ["cap", "hold", "approve", "ghost", "pay"]
    left = sorted((link["source"], link["leaves"]) for link in found["crossings"])
    assert left == [("credit", "time"), ("income", "time")]


def test_an_outcome_of_another_flow_is_not_found_unless_flows_are_crossed(loan):
    command = "audit", "lineage-trace", "--tenant", "a", "--correlation-id", "loan"
    refused = loan.cli(*command, "--entity-id", "kyc")
    assert (refused.code, refused.out) == (1, "")
    assert "has no outcome kyc in the flow loan. It is in the flow onboarding." in refused.err
    found = ask(loan, "lineage-trace", "--entity-id", "kyc", "--all-flows", "--direction", "both")
    assert "pay" in ids(found["subgraph_nodes"])


def test_an_explanation_names_causes_policies_and_escalations_in_order(loan):
    found = ask(loan, "decision-explanation", "--entity-id", "hold")
    assert (ends(found["invoked_by"]), ids(found["root_causes"])) == ([], ["apply", "cap"])
    assert ends(found["contributed"]) == [("credit", "hold"), ("income", "hold")]
    assert ends(found["policies"]) == [("kyc", "apply"), ("cap", "hold")]
    assert [(step["cause"]["result"], step["direct"]) for step in found["policies"]] == [
        ("success", False),
        ("denial", True),
    ]
    assert ends(found["escalations"]) == [("hold", "approve")]
    assert found["sentences"] == [
        "hold, by agent clerk, has not finished (pending).",
        "The first failure among its causes is credit (tool bureau, FAILED): “Timed out”.",
        "It goes back to apply (workflow loans, success): “Asks for a loan”.",
        "The policy kyc governed apply, with the result “allowed”.",
        "It drew on credit (tool bureau, FAILED): “Timed out”.",
        "It drew on income (agent clerk, success): “Earns enough”.",
        "The policy cap governed it, with the result “denied”: “Over the cap”.",
        "The agent clerk escalated it to agent boss, whose outcome approve succeeded: “Approves”.",
    ]


def test_an_explanation_without_an_outcome_is_of_the_flows_last(loan):
    found = ask(loan, "decision-explanation")
    assert found["sentences"][0] == "pay, by tool bank, failed (error): “Account closed”."
    assert ends(found["invoked_by"]) == [("approve", "pay")]
    assert ends(found["contributed"]) == [("ghost", "pay")]


def test_an_explanation_and_its_picture_name_a_failure_that_lies_far_back(loan):
    assert ask(loan, "decision-explanation")["first_failure"]["outcome_id"] == "credit"
    flags = "--tenant", "a", "--correlation-id", "loan", "--format", "svg"
    picture = loan.ok("audit", "decision-explanation", *flags).out
    assert "of pay in the flow loan" in picture
    assert "The first failure is credit. Timed out" in picture
    # A failure beside or after an outcome does not explain it, and its own is told once.
    assert ask(loan, "decision-explanation", "--entity-id", "income")["first_failure"] is None
    own = ask(loan, "decision-explanation", "--entity-id", "credit")
    assert own["first_failure"]["outcome_id"] == "credit"
    assert "first failure" not in " ".join(own["sentences"])


@pytest.mark.parametrize("subject", ["cap", "apply", "notify"])
def test_an_escalation_after_or_beside_an_outcome_is_told(loan, subject):
    found = ask(loan, "decision-explanation", "--entity-id", subject)
    assert ends(found["escalations"]) == [("hold", "approve")]


def test_a_parent_that_outlives_its_children_is_on_the_critical_path(loan):
    for name, start, end in ("h0", 0, 1), ("h1", 1, 500), ("h2", 2, 3), ("h3", 4, 5):
        loan.outcome(name, "nested", correlation_id="f", created_at=at(start), ended_at=at(end))
    for source, target in ("h0", "h1"), ("h1", "h2"), ("h2", "h1"), ("h0", "h3"):
        loan.link(source, target, tenant="nested")
    flags = "--tenant", "nested", "--wait", "60"
    assert ask(loan, "run-summary", *flags, flow="f")["critical_path"] == ["h0", "h1", "h2"]
    found = ask(loan, "lineage-trace", *flags, flow="f")
    assert (found["branch_count"], found["cyclic"]) == (3, True)


def test_paging_loses_no_flow_that_shares_its_time_or_has_none(loan):
    for number, time in enumerate([at(0), at(0), at(0), None, None, None]):
        loan.outcome(f"paged{number}", "paged", correlation_id=f"f{number}", created_at=time)
    loan.wait()
    seen, cursor = [], []
    for _ in range(3):
        page = loan.ok(
            "audit", "flows", "--tenant", "paged", "--limit", "2", "--json", *cursor
        ).json
        seen += [flow["correlation_id"] for flow in page["flows"]]
        cursor = [f"--cursor={page['next_cursor']}"]
    assert (seen, page["next_cursor"]) == ([f"f{number}" for number in range(6)], None)


def test_an_explanation_denies_only_what_it_could_have_seen(loan):
    assert ask(loan, "decision-explanation", flow="second")["sentences"][1:] == [
        "No cause of it is recorded.",
        "No policy governed it, or anything before it.",
        "Nobody escalated it, its causes or its effects.",
    ]
    cut = ask(loan, "decision-explanation", "--entity-id", "pay", "--depth", "1")
    assert cut["truncated_by"] == ["depth"]
    assert cut["sentences"][-1].endswith("or its effects, as far as this answer sees.")


def test_a_policy_audit_sorts_outcomes_and_finds_successes_after_a_denial(loan):
    found = ask(loan, "policy-audit")
    governed = {g["outcome_id"]: [d["policy"] for d in g["decisions"]] for g in found["governed"]}
    assert governed == {"apply": ["kyc"], "hold": ["cap"]}
    assert sorted(found["ungoverned"]) == ["approve", "credit", "income", "notify", "pay"]
    assert sorted(found["successes_after_denial"], key=lambda one: one["outcome_id"]) == [
        {"outcome_id": "approve", "denial": "cap", "escalated": True},
        {"outcome_id": "notify", "denial": "cap", "escalated": False},
    ]


def test_a_policy_audit_of_a_workflow_covers_all_its_flows(loan):
    found = ask(loan, "policy-audit", "--workflow-id", "loans")
    assert (found["correlation_id"], found["workflow_id"]) == (None, "loans")
    assert sorted(found["ungoverned"]) == ["again", "approve", "credit", "income", "notify", "pay"]
    late = ask(loan, "policy-audit", "--workflow-id", "loans", "--since", at(50).isoformat())
    assert late["ungoverned"] == ["again"]


def test_a_summary_counts_and_finds_the_critical_path_and_the_first_failure(loan):
    found = ask(loan, "run-summary")
    assert (found["outcome_count"], found["duration_seconds"]) == (8, 30)
    assert found["by_status"] == {"success": 4, "FAILED": 1, "denied": 1, "pending": 1, "error": 1}
    assert found["by_result"] == {"success": 4, "failure": 2, "denial": 1, "unfinished": 1}
    assert found["by_agent"] == {"clerk": 2, "boss": 1}
    assert (found["roots"], found["ends"]) == (["apply", "cap", "ghost"], ["notify", "pay"])
    assert found["critical_path"] == ["cap", "hold", "approve", "pay"]
    assert found["first_failure"]["outcome"]["outcome_id"] == "credit"
    assert sorted(found["first_failure"]["affected"]) == ["approve", "hold", "notify", "pay"]


def test_what_statuses_mean_is_a_setting(loan):
    found = ask(loan, "run-summary", LINEAGE_FAILURE_STATUSES=" Pending , error")
    assert found["first_failure"]["outcome"]["outcome_id"] == "hold"
    flags = "--tenant", "a", "--correlation-id", "loan"
    none = loan.ok("audit", "run-summary", *flags, LINEAGE_FAILURE_STATUSES="crashed").out
    assert "only if the setting failure_statuses lists it" in none
    clash = loan.cli("trace", "pay", "--tenant", "a", LINEAGE_FAILURE_STATUSES="denied")
    assert clash.code == 2
    assert "both LINEAGE_FAILURE_STATUSES and LINEAGE_DENIAL_STATUSES" in clash.err


def test_flows_are_listed_latest_first_and_can_be_searched_and_paged(loan):
    def flows(*flags, tenant="a"):
        return valid("flows", loan.ok("audit", "flows", "--tenant", tenant, "--json", *flags).json)

    def names(found):
        return [flow["correlation_id"] for flow in found["flows"]]

    assert names(flows()) == ["second", "loan", "onboarding"]
    (found,) = flows("--search", " account CLOSED")["flows"]
    assert (found["outcomes"], found["failures"], found["denials"]) == (8, 2, 1)
    assert found["summary"] == "Asks for a loan"
    first = flows("--limit", "2")
    assert first["truncated_by"] == ["flows"]
    assert names(flows("--cursor", first["next_cursor"])) == ["onboarding"]
    assert names(flows(tenant="b")) == []
    assert names(flows("--failed")) == ["loan"]
    assert names(flows("--failed", "--search", "earns")) == ["loan"]  # in one that succeeded
    assert names(flows("--failed", "--search", "kyc")) == []


def test_an_answer_waits_on_request_and_names_the_open_dead_letters_of_its_flow(loan):
    loan.outcome("fine", correlation_id="holed")
    loan.outcome("bad", correlation_id="holed", status="x" * 2000)
    link = loan.link("fine", "next", "caused")
    loan.outcome("theirs", "b", correlation_id="holed", status="x" * 2000)
    loan.outcome("elsewhere", correlation_id="other", status="x" * 2000)
    try:
        found = ask(loan, "run-summary", "--wait", "60", flow="holed")
        assert found["caught_up"] is True
        assert sorted(letter["key"] for letter in found["dead_letters"]) == sorted(["bad", link])
        assert "status is over the limit" in loan.cli("trace", "bad", "--tenant", "a").err
        loan.ok("dlq", "dismiss", "--reason", "unknown-relation")
        letters = ask(loan, "run-summary", flow="holed")["dead_letters"]
        assert [letter["key"] for letter in letters] == ["bad"]
    finally:
        loan.sql("DELETE FROM outcomes WHERE correlation_id IN ('holed', 'other')")
        loan.wait()


def test_escalation_paths_are_broken_sound_or_walked(loan):
    paths = {
        "os-agt-004": [],
        "walker": ["middle"],
        "middle": ["os-agt-004"],
        "half": ["walker"],
        "choosy": ["nobody", "os-agt-001"],
        "mute": None,
        "lost": ["nobody"],
        "ping": ["pong"],
        "pong": ["ping"],
    }
    for agent, path in paths.items():
        loan.agent(agent, "c", escalation_path=path)
        loan.outcome(f"by {agent}", "c", source_type="agent", source_id=agent)
    for source, target in ("walker", "middle"), ("middle", "os-agt-004"), ("mute", "os-agt-004"):
        loan.link(f"by {source}", f"by {target}", "escalated-to", "c")
    command = "audit", "escalation", "--tenant", "c", "--json", "--wait", "60"
    result = loan.cli(*command)
    found = valid("escalation", result.json)
    assert {a["agent_id"]: (a["state"], a["problem"], a["path"][1:]) for a in found["agents"]} == {
        "os-agt-004": ("terminal", None, []),
        "walker": ("walked", None, ["middle", "os-agt-004"]),
        "middle": ("walked", None, ["os-agt-004"]),
        "half": ("sound", None, ["walker", "middle", "os-agt-004"]),
        "choosy": ("sound", None, ["os-agt-001"]),
        "mute": ("broken", "dead end", []),
        "lost": ("broken", "dead end", ["nobody"]),
        "ping": ("broken", "loop", ["pong", "ping"]),
        "pong": ("broken", "loop", ["ping", "pong"]),
    }
    assert [(hop["source"], hop["observed_count"]) for hop in found["undeclared"]] == [("mute", 1)]
    assert result.code == 1
    loan.ok(*command, LINEAGE_ESCALATION_TERMINALS="os-agt-004,nobody,mute,ping")


def test_dependents_and_replacements_are_followed_to_their_ends(loan):
    for source, relation, target in [
        ("agent clerk", "depends-on", "tool v1"),
        ("workflow loans", "depends-on", "agent clerk"),
        ("agent clerk", "depends-on", "workflow loans"),
        ("tool v1", "replaced-by", "tool v2"),
        ("tool v2", "replaced-by", "tool v3"),
        ("agent other", "depends-on", "policy v1"),
    ]:
        (source_type, a), (target_type, b) = source.split(), target.split()
        loan.link(a, b, relation, "d", source_type=source_type, target_type=target_type)
    command = "audit", "dependencies", "tool", "v1", "--json", "--wait", "60", "--tenant"
    found = valid("dependencies", loan.ok(*command, "d").json)
    assert [(one["type"], one["id"], one["depth"]) for one in found["dependents"]] == [
        ("agent", "clerk", 1),
        ("workflow", "loans", 2),
    ]
    assert [one["id"] for one in found["replacements"]] == ["v2", "v3"]
    assert loan.cli(*command, "a").code == 1
