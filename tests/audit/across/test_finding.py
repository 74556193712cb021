"""Words, values, what waits, where a failure began, and how two flows differ."""

import random

import pytest

from pipeline.audit.across import flows, rates
from pipeline.errors import BadInput, NotFound
from tests.support.cases import HOSTILE, at
from tests.support.spans import Story, imported, user
from tests.support.stories import names, tell

SUMMARIES = {
    "expired": "The card has expired.",
    "exact": "Customer 4711 wrote",
    "longer": "Customer 47110 wrote",
    "joined": "see order_4711,4712",
    "amount": "It cost 4711.50",
    "uuid": "Order 550e8400-e29b-4711-a716-446655440000",
    "discard": "Discard it, as two policies have stopped",
    "german": "ÜBERWEISUNG an Straße",
    "chinese": "信用卡已过期",
    "syntax": 'a+b (c) "d" e* \\E [f] AND',
    "order-9921": None,
    "3fa85f6457174562b3fc2c963f66afa6": None,
}


@pytest.fixture(scope="module")
def worded(shared):
    for number, (flow, summary) in enumerate(SUMMARIES.items()):
        shared.outcome(
            f"w/{number}", "w", correlation_id=flow, summary=summary, created_at=at(number)
        )
    shared.outcome("w/lone", "w", summary="Nobody's card", status="Timed Out")
    for number in range(10):  # the latest, so that a first look finds nothing
        shared.outcome(f"w/late{number}", "w", correlation_id="late", created_at=at(100 + number))
    shared.outcome("other/1", "other", correlation_id="exact", summary="4711 card expired")
    shared.wait()


@pytest.mark.parametrize("first_part", [1_000, 5], ids=["by time", "by the index"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("card expired", "expired"),
        ("Expired,  CARD?", "expired"),
        ("card", "expired w/lone"),
        ("card expired customer", ""),
        ("policy stop", "discard"),
        ("4711", "exact joined"),
        ("#4712", "joined"),
        ("4711.50", "amount"),
        ("471*", "amount exact joined longer"),
        ("550e8400-e29b-4711-a716-446655440000", "uuid"),
        ("überweisung straße", "german"),
        ("过期", "chinese"),
        ("a+b \\E [f] AND", "syntax"),
        ("9921", "order-9921"),
        ("3fa85f64", "3fa85f6457174562b3fc2c963f66afa6"),
        ("w/1", "exact"),
        ("timed out", "w/lone"),
    ],
)
def test_words_are_found_whole_and_in_any_order(
    worded, auditor, monkeypatch, first_part, words, expected
):
    monkeypatch.setattr(flows, "_FIRST_PART", first_part)
    found = auditor("w").flows(words).flows
    assert sorted(flow.correlation_id or flow.outcome_id for flow in found) == expected.split()


def test_an_outcome_without_a_flow_is_found_but_not_listed(worded, auditor):
    (lone,) = auditor("w").flows(failed=True).flows
    assert (lone.correlation_id, lone.outcome_id, lone.result) == (None, "w/lone", "failed")
    assert all(flow.correlation_id for flow in auditor("w").flows().flows)


@pytest.mark.parametrize("first_part", [1_000, 1])
def test_a_search_for_an_outcomes_id_names_it(worded, shared, auditor, monkeypatch, first_part):
    monkeypatch.setattr(flows, "_FIRST_PART", first_part)
    shared.outcome(id_ := f"run {first_part} of many", "w", correlation_id="late")
    (found,) = auditor("w").flows(f" {id_} ", wait=60).flows
    assert (found.correlation_id, found.outcome_id) == ("late", id_)
    assert auditor("w").flows("late").flows[0].outcome_id is None


@pytest.mark.parametrize("text", [*HOSTILE, "\\", '"', "*", "_", "%s {0} $1"])
def test_any_text_is_only_text(shared, auditor, monkeypatch, text):
    monkeypatch.setattr(flows, "_FIRST_PART", 1)
    tenant = f"text {text}"
    payload = dict.fromkeys(("session", "user", "version", "any"), text) | {"documents": [text]}
    row = dict.fromkeys(("correlation_id", "source_id", "workflow_id", "summary"), text)
    shared.outcome(tenant, tenant, payload=payload, **row)
    shared.wait()
    asked = auditor(tenant)
    for name in "search", "source", "workflow", "session", "user":
        assert [flow.correlation_id for flow in asked.flows(**{name: text}).flows] == [text], name
    for start in {"value": text}, {"document": text}, {"source": text, "version": text}:
        assert asked.impact(**start).origins == 1, start


@pytest.mark.parametrize(
    ("question", "asked", "said"),
    [
        ("flows", {"since": "last tuesday"}, "is not a time"),
        ("flows", {"since": "2026-02-01", "until": "2026-01-01"}, "until lies before since"),
        ("flows", {"cursor": "next"}, "cursor"),
        ("flows", {"version": "2"}, "version goes with"),
        ("flows", {"user": "a\0"}, "NUL"),
        ("flows", {"search": " ".join(map(str, range(21)))}, "up to 20 words"),
        ("flows", {"where": ["cost=1"]}, "no property 'cost'"),
        ("impact", {}, "exactly one of"),
        ("impact", {"value": "1", "fact": "2"}, "exactly one of"),
        ("violations", {"limit": 10_001}, "limit"),
    ],
    ids=str,
)
def test_a_bad_question_is_told_why(auditor, question, asked, said):
    with pytest.raises(BadInput, match=said):
        getattr(auditor("w"), question)(**asked)


def test_a_value_is_followed_from_the_spans_that_held_it(shared, auditor):
    story, other, messages = Story(1).refund(), Story(2), [user("Where is my parcel?")]
    with other.agent("desk"):
        other.turn(messages, "order_lookup", {"order_id": "77310"}, {"customer": 4711})
    imported(shared, story.spans + other.spans, "v")
    imported(shared, story.spans, "twin")
    shared.wait()

    def tools(value):
        found = auditor("v").impact(value=value, only="tool").affected
        return [(one.correlation_id == story.flow, one.source_id, one.agent) for one in found]

    paid = [
        (True, name, "refund_agent") for name in ("order_lookup", "policy_check", "issue_refund")
    ]
    assert tools("7731") == tools("#7731") == tools("c-4711") == paid
    assert tools("4711") == [(False, "order_lookup", "desk")]
    assert tools("773") == []


def test_impact_passes_through_what_has_no_row_and_stops_at_another_tenant(shared, auditor):
    tell(shared, "i", "a tool ok, b tool ok", "a+ghost ghost+b")
    tell(shared, "j", "c tool ok, d tool ok", "c+d")
    shared.link("i/b", "j/c", tenant="i")
    found = auditor("i").impact(outcome="i/a", wait=60)
    assert [one.path for one in found.affected] == [["i/a", "i/ghost", "i/b"]]
    assert found.placeholders == ["i/ghost", "j/c"]
    with pytest.raises(NotFound):
        auditor("i").impact(outcome="j/d")


def test_a_fact_reaches_only_what_had_not_ended_when_it_was_read(shared, auditor):
    story = "a agent ok 0 9, early tool ok 1 2, fact:7 memory ok 3 3, late tool ok 4 5"
    tell(shared, "m", story, "a>early a>late fact:7+a")
    found = auditor("m").impact(fact="7", wait=60)
    assert (names(one.outcome_id for one in found.affected), found.total) == (["a", "late"], 2)


WAITS = {
    "asked": ("a agent denied, boss human pending", "a^boss", "boss"),
    "asked an agent": ("a agent denied, boss agent running", "a^boss", "boss"),
    "asked nobody yet": ("a agent denied", "a^boss", "a"),
    "passed on": (
        "a agent denied, boss human pending, chief human waiting",
        "a^boss boss^chief",
        "chief",
    ),
    "paused within": ("run agent paused 0 9, a step interrupted 1 2", "run>a", "a"),
    "answered": ("a agent paused, boss human rejected", "a^boss", ""),
    "gave up": ("a agent denied, boss human timeout", "a^boss", ""),
    "only running": ("a agent running", "", ""),
}


@pytest.mark.parametrize("name", WAITS)
def test_what_waits_for_an_answer(shared, auditor, name):
    outcomes, links, expected = WAITS[name]
    tell(shared, name, outcomes, links)
    found = auditor(name).waiting(wait=60)
    assert names(one.outcome_id for one in found.waiting) == expected.split()
    assert len(auditor(name).flows(waiting=True).flows) == found.total


ORIGINS = {
    "with its parents": (
        "run workflow failed 0 9, a agent failed 1 8, t tool failed 2 3",
        "run>a a>t",
        "t",
    ),
    "of its own": ("a agent failed 0 9, t tool failed 1 2, t#2 tool ok 3 4", "a>t a>t#2", "a t"),
    "that only set it off": ("a agent failed 0 0, t tool failed 1 2", "a>t", "t"),
    "from its input": ("t tool failed, report agent failed", "t+report", "t"),
    "a fallback too": ("t tool failed, u tool failed", "t+u", "t u"),
}


@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("name", ORIGINS)
def test_a_failure_counts_where_it_began(shared, auditor, name, ends):
    outcomes, links, expected = ORIGINS[name]
    tell(shared, tenant := f"{name} {ends}", outcomes, links)
    shared.sql("UPDATE outcomes SET ended_at = NULL WHERE tenant_id = %s AND NOT %s", tenant, ends)
    found = auditor(tenant).failures(wait=60)
    assert sorted(one.source_id for one in found.sources if one.failures) == expected.split()


def test_steady_failures_are_seldom_taken_for_a_rise_and_a_rise_is_dated():
    chance = random.Random(1)

    def onset(rate):
        runs = [
            rates.Run(n, error="e" if chance.random() < rate(n) else None) for n in range(2_000)
        ]
        return rates.onset(runs)

    assert sum(onset(lambda _: 0.01).rate_before is not None for _ in range(200)) <= 1
    for _ in range(10):
        assert 1_170 < onset(lambda n: 0.3 if 1_200 < n < 1_400 else 0.01).since.microsecond < 1_230


GOOD = "find tool ok, check policy allowed, pay tool ok", "find+check check+pay"
DIFFERENT = {
    "alike": (*GOOD, []),
    "side by side": ("check policy allowed, find tool ok, pay tool ok", GOOD[1], []),
    "retried": (f"find#0 tool error, {GOOD[0]}", GOOD[1], ["added tool find"]),
    "skipped": ("find tool ok, pay tool ok", "", ["missing policy check", "changed tool pay"]),
    "ignored": (GOOD[0], "find+check", ["changed tool pay"]),
    "refused": (
        "find tool ok, check policy denied, sorry tool ok",
        "find+check",
        ["changed policy check", "added tool sorry", "missing tool pay"],
    ),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_two_flows_differ_by_steps_added_missing_and_changed(shared, auditor, name):
    *story, expected = DIFFERENT[name]
    tell(shared, f"{name}1", *GOOD, flow="good", workflow_id="w")
    tell(shared, f"{name}2", *story, flow="this", workflow_id="w")
    for table in "outcomes", "agent_lineage_links":
        shared.sql(f"UPDATE {table} SET tenant_id = %s WHERE tenant_id LIKE %s", name, f"{name}_")
    found = auditor(name).compare("this", wait=60)
    assert [f"{one.change} {one.step}" for one in found.differences] == expected
    assert (found.other, found.parting) == ("good", next(iter(found.differences), None))
