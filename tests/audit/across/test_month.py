"""A month with planted truths. Each question returns exactly what was planted."""

import csv
import io
import re
from collections import Counter
from datetime import timedelta

import psycopg
import pytest

from benchmarks import month as planted
from benchmarks.month import BAD_FROM, BAD_UNTIL, BAD_VERSION, START, Month
from pipeline.audit import AuditRequest
from tests.support.asking import every_page, valid
from tests.support.queries import deprecations, queries_sent

FLOWS = 3_000
BROKE = "after a denial", "without a check", "after an error"


@pytest.fixture(scope="module")
def truths(shared):
    month = Month(FLOWS)
    with psycopg.connect(shared.url, autocommit=True) as postgres:
        month.write(postgres, "public")
        Month(200, "globex").write(postgres, "public")  # with the same stories
    shared.use(planted.RULES)
    shared.wait()
    shared.cypher("CALL db.prepareForReplanning()")  # the tests' Neo4j never does so by itself
    return month.truths


@pytest.fixture
def acme(truths, auditor, shared):
    shared.wait()
    return auditor("acme")


def flows_of(items):
    return sorted({item.correlation_id for item in items})


def told(truths, *stories):
    return sorted(id_ for story in stories for id_ in truths[story])


@pytest.mark.parametrize(
    ("asked", "stories"),
    [
        ({"search": "card expired"}, ["expired"]),
        ({"search": "EXPIRE  cards"}, []),
        ({"search": "expire card"}, ["expired"]),
        ({"search": "4711"}, ["customer"]),
        ({"search": "4711*"}, ["customer", "near customer"]),
        ({"tool": "legacy_ledger"}, ["rare tool"]),
        ({"agent": "legacy_ledger"}, []),
        ({"source": "address_check"}, ["address"]),
        ({"agent": "exchange_agent", "model": "small-model"}, ["address"]),
        ({"workflow": "exchanges"}, ["address"]),
        ({"tool": "order_lookup", "version": BAD_VERSION}, ["bad version", "broken"]),
        ({"user": "user-7"}, ["user-7"]),
        ({"session": "chat-7-1"}, ["chat-7-1"]),
        ({"failed": True}, ["broken"]),
        ({"recovered": True}, ["retried", "after an error"]),
        ({"unfinished": True}, ["unfinished"]),
        ({"waiting": True}, ["waiting"]),
        ({"waiting": True, "unfinished": True}, ["waiting", "unfinished"]),
        ({"workflow": "refunds", "search": "denied issue_refund"}, ["after a denial"]),
    ],
    ids=str,
)
def test_flows_are_found_by_each_filter(acme, truths, asked, stories):
    assert all(truths[story] for story in stories)
    found = every_page(acme.flows, 40, **asked)
    assert sorted(flow.correlation_id for flow in found) == told(truths, *stories)
    assert found == sorted(found, key=lambda flow: flow.latest_at, reverse=True)


def test_a_period_has_its_flows_and_all_time_has_each_once(acme):
    assert len(flows_of(found := every_page(acme.flows, 1_000))) == len(found) == FLOWS
    day = {"since": START + timedelta(4), "until": "2026-11-06"}
    assert len(every_page(acme.flows, 33, **day)) == FLOWS // 30


def test_the_violations_are_the_planted_ones_and_no_refusal_is_among_them(acme, truths):
    assert len(truths["refused"]) > 200
    found = every_page(acme.violations, 25)
    assert sorted(one.outcome_id for one in found) == told(truths, *(f"action {s}" for s in BROKE))
    reasons = Counter(one.reason.partition("although ")[2] for one in found)
    assert reasons == {
        "the latest policy_check among its causes denied it.": 34,
        "no policy_check is among its causes.": 57,
        "the latest policy_check among its causes had failed.": 16,
    }
    assert all(one.path[-1] == one.outcome_id and len(one.path) > 2 for one in found)
    assert all(one.path[0] == one.denial for one in found if one.denial)


def test_a_period_without_one_is_clean_unless_a_flow_in_it_has_not_ended(acme, truths):
    days = {}
    for one in *acme.violations().violations, *acme.flows(unfinished=True).flows:
        start = getattr(one, "created_at", None) or one.started_at
        days.setdefault(start.replace(minute=0, second=0, microsecond=0), []).append(one)
    hour = timedelta(hours=1)
    quiet = next(START + n * hour for n in range(700) if START + n * hour not in days)
    assert acme.violations(since=quiet, until=quiet + hour).verdict == "clean"
    running = next(at for at, found in days.items() if not any(hasattr(f, "rule") for f in found))
    answer = acme.violations(since=running, until=running + hour)
    assert (answer.verdict, [doubt.code for doubt in answer.doubts]) == (
        "cannot_tell",
        ["unfinished"],
    )


def test_the_impact_of_the_bad_version_is_what_followed_its_answers(acme, truths):
    found = acme.impact(source="order_lookup", version=BAD_VERSION, only="tool")
    assert sorted(one.outcome_id for one in found.affected) == told(truths, "action bad version")
    assert {one.path[0] for one in found.affected} == set(truths[f"lookup {BAD_VERSION}"])
    assert found.by_agent == {"refund_agent": found.total} == {"refund_agent": found.flows}
    assert [day.day for day in found.by_day] == [20, 21, 22, 23]
    assert sum(found.by_day.values()) == found.total
    before = acme.impact(source="order_lookup", version=BAD_VERSION, until=BAD_FROM)
    assert (before.origins, before.affected) == (0, [])


@pytest.mark.parametrize(
    ("asked", "story"),
    [
        ({"value": planted.CUSTOMER}, "customer"),
        ({"document": planted.DOCUMENT}, "document"),
        ({"fact": planted.FACT.upper()}, "fact"),
        ({"source": "legacy_ledger"}, "rare tool"),
    ],
    ids=str,
)
def test_impact_starts_at_a_value_a_document_a_fact_or_a_source(acme, truths, asked, story):
    assert flows_of(every_page(acme.impact, 30, **asked)) == told(truths, story)
    paid = [one for one in acme.impact(**asked).affected if one.source_id == "issue_refund"]
    assert sorted(one.outcome_id for one in paid) == told(truths, f"action {story}")


def test_failures_count_where_they_began_and_say_since_when(acme, truths):
    found, broken, retried = acme.failures(), len(truths["broken"]), len(truths["retried"])
    assert found.by_error == {"KeyError": broken, "TimeoutError": retried, "failed": 16}
    assert found.by_agent == {"refund_agent": found.total}
    lookup, check, *others = found.sources
    assert (lookup.source_id, lookup.failures, lookup.retried) == (
        "order_lookup",
        broken + retried,
        retried,
    )
    assert BAD_FROM - timedelta(hours=6) < lookup.since < BAD_FROM + timedelta(hours=6)
    assert lookup.rate_before < 0.04 < lookup.rate_since
    good, bad = lookup.versions
    assert (bad.version, bad.failures, good.failures) == (BAD_VERSION, broken, retried)
    assert BAD_FROM <= bad.since <= bad.last_failure_at < BAD_UNTIL
    assert sum(day.failures for day in lookup.over_time) == lookup.failures
    assert (check.failures, check.rate_before) == (16, None)
    by_name = {one.source_id: one for one in others}
    assert (by_name["refund_agent"].failures, by_name["refund_agent"].failed_with) == (0, broken)
    model = by_name["small-model"]
    assert (model.input_tokens, model.median_seconds) == (400 * model.runs, 0.6)
    assert every_page(acme.failures, 5) == found.sources


def test_a_flow_is_compared_with_the_nearest_good_one(acme, truths):
    good = {*told(truths, "paid", "bad version", "without a check", "customer", "near customer")}
    good |= {*told(truths, "document", "fact", "rare tool")}
    times = {flow.correlation_id: flow.started_at for flow in acme.flows(limit=FLOWS).flows}
    for flow in truths["broken"][:5]:
        found = acme.compare(flow)
        distances = {other: abs(times[other] - times[flow]) for other in good}
        assert distances[found.other] == min(distances.values())
    found = acme.compare(truths["broken"][0], truths["paid"][0])
    assert (found.parting.step, found.parting.what) == (
        "tool order_lookup",
        ["failed instead of success", f"version {BAD_VERSION} instead of 2.0.3"],
    )
    found = acme.compare(truths["without a check"][0], truths["paid"][0])
    assert {(one.change, one.step) for one in found.differences} == {
        ("missing", "policy policy_check"),
        ("missing", "model small-model"),
    }


def test_the_unanswered_escalations_come_oldest_first(acme, truths):
    found = every_page(acme.waiting, 5)
    assert [one.outcome_id for one in found] == truths["escalation waiting"]
    assert {(one.asked_by, one.asked_of) for one in found} == {("policy_check", "supervisor")}


COMMANDS = {
    "flows": (["--search", "expired"], "flows"),
    "impact": (["--document", planted.DOCUMENT], "affected"),
    "violations": ([], "violations"),
    "waiting": (["--since", "2026-11-01"], "waiting"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_gives_text_json_and_csv_and_can_take_all_pages(shared, truths, name):
    flags, listed = COMMANDS[name]

    def ask(*more):
        result = shared.cli("audit", name, "--tenant", "acme", *flags, *more)
        assert result.code == (name == "violations"), result
        return result

    items = valid(name, ask("--json").json)[listed]
    first = ask("--limit", "2", "--json").json
    assert (len(first[listed]), first["truncated"]) == (2, True)
    assert f"--cursor={first['next_cursor']}" in ask("--limit", "2").out
    lines = [*csv.DictReader(io.StringIO(ask("--limit", "2", "--all", "--format", "csv").out[1:]))]
    assert [line["correlation_id"] for line in lines] == [one["correlation_id"] for one in items]
    assert lines[0]["complete_through"].startswith("20")
    assert not lines[0]["truncated_by"]


def test_failures_and_a_comparison_as_text_json_and_csv(shared, truths):
    for command, said in (
        (["failures"], "up from"),
        (["failures", "--source", "order_lookup", "--step", "hour"], "KeyError 1"),
        (["compare", truths["broken"][0]], "They part at tool order_lookup: failed instead"),
    ):
        asked = "audit", *command, "--tenant", "acme"
        assert said in shared.ok(*asked).out
        valid(command[0], shared.ok(*asked, "--json").json)
        assert "order_lookup" in shared.ok(*asked, "--format", "csv").out


def test_a_rule_is_tested_by_exit_status(shared, truths):
    def status(*flags):
        return shared.cli("audit", "violations", "--tenant", "acme", "--wait", "60", *flags).code

    empty = "--until", "2026-10-01"
    assert (status(), status(*empty), status(*empty, "--strict")) == (1, 0, 0)
    assert (status("--rule", "governed-by"), status("--rule", "governed-by", "--strict")) == (0, 1)
    assert status("--rule", "refunds-are-checkd") == 2


def test_no_query_is_deprecated_or_reads_more_than_its_period(shared, acme, truths):
    day = {"since": START + timedelta(20), "until": START + timedelta(21)}
    with queries_sent() as sent:
        for ask in acme.violations, acme.failures, acme.waiting, acme.flows:
            ask(**day)
        acme.flows(search="card", failed=True, **day)
        acme.impact(source="small-model", **day)
    assert deprecations(shared, sent) == set()
    with shared._neo4j.session() as session:
        for query, given in sent.items():
            if "LineageCheckpoint" in query or query.endswith("RETURN 1 LIMIT 1"):
                continue
            plan = (
                session.run(f"EXPLAIN {query}", given)
                .consume()
                .plan["args"]["string-representation"]
            )
            assert not re.search(r"AllNodesScan|NodeByLabelScan|:Outcome\(tenant_id\)", plan), query


def test_each_count_of_flows_is_the_length_of_their_list(acme, truths):
    whole = acme.activity()
    assert (whole.flows, whole.failed) == (FLOWS, len(truths["broken"]))
    assert [one.flows for one in whole.over_time] == [FLOWS // 30] * 30
    # It begins in the middle of a flow, and of an interval.
    since = BAD_FROM + timedelta(seconds=1)
    found = acme.activity(since=since, until=BAD_FROM + timedelta(hours=20))
    assert (len(found.over_time), found.over_time[0].start, found.failed > 5) == (20, since, True)
    for one in found.over_time:
        period = {"since": one.start, "until": one.end}
        assert one.flows == len(acme.flows(**period).flows)
        assert one.failed == len(acme.flows(**period, failed=True).flows)


def test_the_single_failures_are_those_that_were_counted(acme, truths):
    found = every_page(acme.failed, 40)
    assert Counter(one.error for one in found) == acme.failures().by_error
    assert [one.created_at for one in found] == sorted((f.created_at for f in found), reverse=True)
    lookups = acme.failed(source="order_lookup").failed
    assert flows_of(one for one in lookups if one.retried) == told(truths, "retried")
    assert flows_of(one for one in lookups if one.version == BAD_VERSION) == told(truths, "broken")


def test_a_tool_that_ended_with_its_workflow_is_the_first_failure(acme, truths):
    request = AuditRequest(query_type="run_summary", correlation_id=truths["broken"][0])
    assert acme.answer(request).first_failure.outcome.source_id == "order_lookup"


def test_a_flows_line_has_its_verdict_agents_and_duration(acme, truths):
    flows = acme.flows(limit=250, verdicts=True).flows
    broke = {*told(truths, *BROKE)} & {*flows_of(flows)}
    assert {one.correlation_id for one in flows if one.verdict == "violation"} == broke != set()
    paid = [one for one in flows if one.correlation_id in truths["paid"]]
    lines = {(one.verdict, *one.agents, one.last_tool, one.duration_seconds) for one in paid}
    assert lines == {("clean", "refund_agent", "issue_refund", 2.9)}
