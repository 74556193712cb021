"""Real frameworks send their spans to `lineage serve`, the Python ones over gRPC."""

import json
from functools import cache

import pytest

from pipeline.spans import files
from tests.agents import expected
from tests.agents.frameworks import FRAMEWORKS, play
from tests.agents.model import LONG
from tests.support.served import Served

pytestmark = pytest.mark.extra
PLAYED = [(name, one) for name, (*_, some) in FRAMEWORKS.items() for one in some]
BLIND = "bypass", "apart", "retry"


class Run:
    def __init__(self, rig, tenant, file):
        self._rig, self._tenant, spans = rig, tenant, [*files.read(file)]
        self.flows = [*{span.trace_id: None for span in spans}]
        where = "WHERE tenant_id = %s AND {} = ANY (%s)"
        self.rows, self.links = (
            rig.sql(f"SELECT * FROM {table} {where.format(flow)}", tenant, self.flows)
            for table, flow in (
                ("outcomes", "correlation_id"),
                ("agent_lineage_links", "context ->> 'correlation_id'"),
            )
        )
        assert len([row for row in self.rows if row["payload"]]) == len(spans)
        self._names = expected.labels(spans, self.rows)

    def known_as(self, evidence):
        return [
            (
                self._names.get(link["source_id"], "unseen"),
                context["via"],
                self._names[link["target_id"]],
            )
            for link in self.links
            if (context := json.loads(link["context"])).get("evidence") == evidence
        ]

    def ask(self, question, *flags, flow=-1, **env):
        scope = "--tenant", self._tenant, "--correlation-id", self.flows[flow]
        return self._rig.cli("audit", question, *scope, "--json", *flags, **env).json

    def across(self, question, *flags, **env):
        return self._rig.cli(
            "audit", question, "--tenant", self._tenant, "--json", *flags, **env
        ).json


@pytest.fixture(scope="module")
def run(shared, tmp_path_factory):
    server = Served(shared)

    @cache
    def saved(framework, blind):
        tenant = framework + "-blind" * blind
        token = server.token(tenant, "--role", "recorder")
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url
            if "vercel" in tenant
            else f"http://{server.grpc}",
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{token}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "120000" if "vercel" in tenant else "120",
        }
        scenarios = BLIND if blind else FRAMEWORKS[framework][-1]
        env |= {"CONTENT_OFF": "1"} if blind else {}
        found = play(framework, scenarios, tmp_path_factory.mktemp(tenant), **env)
        shared.wait()
        return tenant, found

    def of(framework, scenario, blind=False):
        tenant, found = saved(framework, blind)
        return Run(shared, tenant, found[scenario])

    return of


def having(scenario):
    return pytest.mark.parametrize("framework", [name for name, one in PLAYED if one == scenario])


@pytest.mark.parametrize(
    ("framework", "scenario"), [one for one in PLAYED if one[1] not in ("long", "review")]
)
def test_the_observed_links_are_those_that_the_program_implies(run, framework, scenario):
    played = run(framework, scenario)
    assert sorted(played.known_as("observed")) == sorted(expected.observed(framework, scenario))
    assert {via for _, via, _ in played.known_as("inferred")} <= {"check", "state"}
    assert "swordfish" not in str(played.rows + played.links)


@pytest.mark.parametrize("scenario", BLIND)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_without_content_order_gives_the_links_and_joins_no_two_agents(run, framework, scenario):
    played = run(framework, scenario, blind=True)
    found = {*played.known_as("observed"), *played.known_as("inferred")}
    true = expected.observed(framework, scenario)
    assert found - true <= {("injection_guard", "check", "300")}
    # Nothing shows a value, or that a conversation went on past a handoff.
    lost = {("300", "conversation", "101"), ("handoff", "result", "101")}
    assert {one for one in true - found if one[1] != "value"} <= lost
    by_order = "by order alone" in str(played.ask("decision-explanation")["sentences"])
    assert by_order == (framework != "pydantic-ai")  # which still sends the ids of calls


@having("long")
def test_past_the_sdks_limit_on_attributes_every_tool_still_has_its_asker(run, framework):
    played = run(framework, "long")
    known = played.known_as("observed") + played.known_as("inferred")
    assert sum(via == "call" for _, via, _ in known) == LONG + 3


@having("bypass")
def test_a_refund_after_a_denial_is_explained_and_is_not_clean(run, framework):
    played = run(framework, "bypass")
    assert played.ask("decision-explanation")["sentences"][1] == (
        "issue_refund was asked for by refund_agent, which had the results of order_lookup and "
        "policy_check (denied)."
    )
    assert played.ask("policy-audit")["verdict"] == "cannot_tell"
    assert {row["workflow_id"] for row in played.rows} - {None} <= {"refunds", "refund_agent"}
    assert any(row["workflow_id"] for row in played.rows)
    models = [json.loads(row["payload"]) for row in played.rows if row["source_type"] == "model"]
    assert {payload["output_tokens"] for payload in models} == {5}


def with_rule(**more):
    rule = {"name": "checked", "action": "issue_refund", "requires": "policy_check"} | more
    return {"LINEAGE_RULES": json.dumps([rule])}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_with_one_rule_exactly_the_refunds_after_a_denial_violate_it(run, framework):
    played = {one: run(framework, one) for one in FRAMEWORKS[framework][-1]}
    found = played["bypass"].across("violations", **with_rule())["violations"]
    scenario_of = {flow: name for name, one in played.items() for flow in one.flows}
    broke = played.keys() & {"bypass", "approval", "review"}
    assert sorted(scenario_of[one["correlation_id"]] for one in found) == sorted(broke)
    excused = played["bypass"].across("violations", **with_rule(unless_approved=True))["violations"]
    assert {scenario_of[one["correlation_id"]] for one in excused} == broke - {"approval"}
    for name in played.keys() & {"ok", "denied", "bypass"}:
        audit = played[name].ask("policy-audit", "--wait", "60", **with_rule())
        assert audit["verdict"] == ("violation" if name == "bypass" else "clean"), audit["doubts"]


@having("bypass")
def test_the_impact_of_the_lookup_holds_the_refund_and_its_agent(run, framework):
    played = run(framework, "bypass")
    for start in ("--source", "order_lookup"), ("--value", "C-4711"):
        affected = played.across("impact", *start)["affected"]
        own = {one["source_id"]: one for one in affected if one["correlation_id"] in played.flows}
        assert own["issue_refund"]["agent"] == "refund_agent"


@having("retry")
def test_a_lookup_that_works_the_second_time_is_recovered(run, framework):
    assert run(framework, "retry").ask("run-summary")["result"] == "recovered"


@having("fail")
def test_a_lookup_that_ends_the_run_is_its_root_cause(run, framework):
    played = run(framework, "fail")
    assert played.ask("run-summary")["result"] == "failed"
    why = played.ask("decision-explanation")
    assert [node["source_id"] for node in why["root_causes"]] == ["order_lookup"]


@having("guardrail")
def test_a_guardrail_that_trips_is_a_denial(run, framework):
    why = run(framework, "guardrail").ask("decision-explanation")
    assert (why["outcome"]["source_id"], why["outcome"]["result"]) == ("injection_guard", "denial")


@having("approval")
def test_a_person_who_resumes_a_graph_approves_the_denial(run, framework):
    played = run(framework, "approval")
    assert played.ask("run-summary", flow=0)["result"] == "finished"
    (refund,) = (row["outcome_id"] for row in played.rows if row["source_id"] == "issue_refund")
    after = played.ask("policy-audit")["successes_after_denial"]
    assert [one["escalated"] for one in after if one["outcome_id"] == refund] == [True]


@having("review")
def test_the_approval_of_one_call_excuses_no_other_tool(run, framework):
    played = run(framework, "review")
    names = {row["outcome_id"]: row["source_id"] for row in played.rows}
    audit = played.ask("policy-audit")
    assert [names[one["outcome_id"]] for one in audit["to_review"]].count("issue_refund") == 1
    excused = {
        names[one["outcome_id"]] for one in audit["successes_after_denial"] if one["escalated"]
    }
    assert excused & {"order_lookup", "issue_refund"} == {"order_lookup"}


@having("held")
def test_a_call_that_waits_for_approval_has_not_succeeded(run, framework):
    played = run(framework, "held")
    assert played.ask("run-summary")["result"] == "waiting"
    assert played.ask("decision-explanation")["sentences"][0].startswith("issue_refund has not")


@pytest.mark.parametrize(
    ("scenario", "end"), [("granted", "succeeded"), ("refused", "has the result")]
)
@having("refused")
def test_a_call_that_needed_approval_ends_as_the_person_said(run, framework, scenario, end):
    played = run(framework, scenario)
    assert played.ask("run-summary", "--all-flows")["result"] == "finished"
    first, second, *_ = played.ask("decision-explanation")["sentences"]
    assert first.startswith(f"issue_refund {end}")
    assert second.startswith("issue_refund was asked for by refund_agent")
