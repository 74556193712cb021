"""The screens about many flows, on a month with planted truths."""

import csv
import io
import json
import re

import psycopg
import pytest
from playwright.sync_api import expect

from benchmarks import month as planted
from benchmarks.month import BAD_FROM, BAD_VERSION, Month
from tests.page.driving import (
    PHONE,
    SIZES,
    card,
    exported,
    follow,
    open_place,
    place_of,
    rows,
    section,
    serious_findings,
    settled,
    sign_in,
    tab_to,
)
from tests.support.served import Served

pytestmark = pytest.mark.extra
FLOWS = 600
NOVEMBER = {"since": "2026-11-01", "until": "2026-12-01"}
BROKE = "after a denial", "without a check", "after an error"


@pytest.fixture(scope="module")
def truths(shared):
    month = Month(FLOWS, "a")
    with psycopg.connect(shared.url, autocommit=True) as postgres:
        month.write(postgres, "public")
    shared.agent("refund_agent", escalation_path=["nobody"])
    shared.use(planted.RULES)
    return month.truths


@pytest.fixture(scope="module")
def served(shared, truths):
    started = Served(shared, LINEAGE_RATE_LIMIT=10_000)
    shared.wait()
    return started


def tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True))


def listed_flows(page):
    links = page.locator("tbody .entry a").evaluate_all("all => all.map(one => one.hash)")
    return sorted(re.search(r"flow=(\w+)", link)[1] for link in links)


def test_every_number_of_the_overview_leads_to_its_list(visit, truths):
    page = visit(**NOVEMBER)
    expect(tile(page, "Flows").locator("strong")).to_have_text(str(FLOWS))
    for name, stories in (
        ("Failed flows", ["broken"]),
        ("Violations", BROKE),
        ("Waiting now", ["waiting"]),
    ):
        flows = sorted(flow for story in stories for flow in truths[story])
        expect(tile(page, name).locator("strong")).to_have_text(str(len(flows)))
        tile(page, name).click()
        assert listed_flows(settled(page)) == flows
        section(page, "Overview")

    for series in "Flows", "Failed flows", "Violations":
        bar = page.get_by_role("group", name=f"{series} over time", exact=True).locator("a").first
        number = int(re.search(r": (\d+)", bar.get_attribute("aria-label"))[1])
        bar.click()
        expect(rows(settled(page))).to_have_count(number)
        page.go_back()
        settled(page)

    failures = len(truths["broken"] + truths["retried"])
    follow(page, str(failures), exact=True)
    expect(page.locator("h1")).to_have_text("Failures of order_lookup")
    expect(rows(page.locator(".panel", has_text="Each failure"))).to_have_count(failures)
    expect(rows(page).filter(has_text="see its impact").nth(1)).to_contain_text(BAD_VERSION)
    follow(page, "order_lookup", exact=True)
    expect(page.locator(".story h2")).to_have_text("order_lookup failed.")


def test_the_overview_opens_on_the_latest_flows_however_old(visit, served):
    served.rig.outcome("old", "quiet", correlation_id="old", created_at="2020-03-30T12:00Z")
    served.rig.wait()
    page = visit("quiet")
    expect(page.locator(".lead")).to_have_text("1 Mar 2020 to 30 Mar 2020")
    expect(tile(page, "Flows").locator("strong")).to_have_text("1")
    page.get_by_label("Period", exact=True).select_option("7d")
    expect(page.locator("main")).to_contain_text("No flow ran in this period.")
    page.get_by_label("Period", exact=True).select_option("")
    expect(tile(page, "Flows").locator("strong")).to_have_text("1")


def test_a_flow_is_found_by_its_date_and_the_filters_live_in_the_address(visit, truths):
    page = visit(view="flows")
    expect(rows(page)).to_have_count(50)
    first = listed_flows(page)
    assert not {*listed_flows(follow(page, "Earlier flows"))} & {*first}
    for label in "First day", "Last day":
        page.get_by_label(label).fill(f"{BAD_FROM:%Y-%m-%d}")
        settled(page)
    expect(rows(page)).to_have_count(FLOWS // 30)
    page.get_by_label("Failed").check()
    settled(page).get_by_text("More filters").click()
    page.get_by_label("Tool").fill("order_lookup")
    page.get_by_label("Version").fill(BAD_VERSION)
    page.get_by_role("button", name="Apply").click()
    found = listed_flows(settled(page))
    assert found
    assert {*found} < {*truths["broken"]}
    assert place_of(page) == {
        "view": "flows",
        "since": "2026-11-20",
        "until": "2026-11-21",
        "failed": "1",
        "tool": "order_lookup",
        "version": BAD_VERSION,
    }
    page.reload()
    assert listed_flows(settled(page)) == found
    expect(page.get_by_label("Last day")).to_have_value("2026-11-20")
    assert "version" not in place_of(follow(page, "Remove the filter version"))


def test_a_row_has_its_agent_result_verdict_and_duration(visit, truths):
    page = visit(view="flows")
    for story, result, verdict, duration in (
        ("paid", "finished", "clean", "2.9 s"),
        ("after a denial", "finished", "violation", "2.9 s"),
        ("unfinished", "unfinished", "cannot tell", "900 ms"),
    ):
        page.get_by_label("Search flows").fill(truths[story][0])
        expect(rows(page).locator("td")).to_contain_text(
            [truths[story][0][:8], "refund_agent", result, verdict, "2026-11", duration]
        )
        expect(rows(page)).to_have_count(1)


def test_a_search_for_an_outcomes_id_opens_with_it_selected(visit, truths):
    page = visit(view="flows")
    page.get_by_label("Search flows").fill(truths["lookup 2.0.3"][0])
    expect(rows(page)).to_have_count(1)
    rows(page).get_by_text("refund_agent").click()
    expect(page.locator(".story h2")).to_have_text("order_lookup succeeded.")
    expect(page.locator(".card[aria-pressed=true]")).to_contain_text("order_lookup")


def test_a_violation_opens_with_its_path_lit(visit, truths):
    page = visit(view="violations")
    expect(page.locator(".lead")).to_contain_text("107 violations")
    denied = rows(page).filter(has_text="denied it").first
    expect(denied.locator(".path span")).to_have_text(
        ["policy_check", "small-model", "issue_refund"]
    )
    denied.click()
    expect(page.locator(".card.lit .ink")).to_have_text(
        ["policy_check", "small-model", "issue_refund"]
    )
    expect(page.locator(".arrow.lit")).to_have_count(2)
    for lit in page.locator(".card.lit").all():
        expect(lit).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".ruling")).to_contain_text("refunds-are-checked")
    expect(page.locator(".sentences")).to_contain_text(
        "Before it came policy_check (policy, denied)"
    )


def test_the_impact_of_an_outcome_a_tool_a_version_or_a_value_is_one_click_away(visit, truths):
    lookups = truths[f"lookup {BAD_VERSION}"]
    page = visit(node=lookups[0])
    follow(page, "Impact of this step")
    expect(page.locator("h1")).to_have_text("Impact of order_lookup")
    expect(page.locator(".sum")).to_have_text("5 outcomes in 1 flow")
    follow(open_place(page, view="failures", source="order_lookup"), BAD_VERSION)
    page.get_by_label("Kind of step").select_option("tool")
    expect(page.locator(".sum")).to_have_text(f"{len(lookups)} outcomes in {len(lookups)} flows")
    follow(page, "issue_refund")
    follow(page, "Impact of every issue_refund")
    expect(page.locator("h1")).to_have_text("Impact of issue_refund")

    card(open_place(page, flow=truths["customer"][0]), "Refund for").dispatch_event("click")
    follow(page, planted.CUSTOMER, exact=True)
    assert {*listed_flows(page)} == {*truths["customer"]}
    page.get_by_label("Kind of start").select_option("document")
    settled(page).get_by_label("Start at").fill(planted.DOCUMENT)
    page.keyboard.press("Enter")
    expect(page.locator(".sum")).to_contain_text(f"in {len(truths['document'])} flows")


def test_two_flows_stand_side_by_side(visit, truths):
    page = follow(visit(flow=truths["without a check"][0]), "Compare")
    ours, theirs = page.locator("tr.parting td").all()
    expect(page.locator("tr.missing", has_text="policy_check")).to_have_count(1)
    expect(ours).to_have_text("")
    assert ours.bounding_box()["y"] == theirs.bounding_box()["y"]
    page.get_by_label("Only differences").check()
    expect(page.locator("tr.same")).to_have_count(0)
    follow(page, "Choose another").get_by_label("Search flows").fill(truths["refused"][0])
    expect(rows(page)).to_have_count(1)
    rows(page).click()
    expect(page.locator("tr.missing", has_text="send_refusal")).to_have_count(1)
    follow(page, "tool send_refusal")
    expect(page.locator(".story h2")).to_have_text("send_refusal succeeded.")


def test_what_waits_leads_to_its_flow(visit, truths):
    page = follow(visit(view="waiting"), "policy_check asked supervisor")
    assert place_of(page)["node"] == truths["escalation waiting"][0]
    expect(page.locator(".story h2")).to_have_text("supervisor has not finished (pending).")


def test_a_tab_leads_back_to_where_it_was_left(visit):
    page = visit(view="flows", search="4711")
    rows(page).first.click()
    expect(page.locator(".story")).to_be_visible()
    opened = place_of(page)
    assert place_of(section(section(page, "Escalation"), "Flows")) == opened
    expect(section(page, "Flows").get_by_label("Search flows")).to_have_value("4711")
    follow(section(page, "Waiting"), "asked supervisor")
    expect(follow(page, "Back to the list").locator("h1")).to_have_text("Waiting")


def test_a_list_is_exported_as_it_is_filtered_under_a_name_that_says_so(visit, truths):
    page = visit(view="flows", failed=1, **NOVEMBER)
    name, text = exported(page, "CSV")
    assert name == "a-flows-failed-2026-11-01-to-2026-11-30.csv"
    lines = [*csv.DictReader(io.StringIO(text))]
    assert sorted(line["correlation_id"] for line in lines) == sorted(truths["broken"])
    text = exported(open_place(page, view="flows"), "CSV of all pages, up to 10,000 rows")[1]
    verdicts = [line["verdict"] for line in csv.DictReader(io.StringIO(text))]
    assert (len(verdicts), verdicts.count("violation")) == (FLOWS, 107)
    name, text = exported(open_place(page, view="violations", **NOVEMBER), "JSON")
    assert (name[:13], len(json.loads(text)["violations"])) == ("a-violations-", 107)
    name, text = exported(open_place(page, **NOVEMBER), "Report (HTML)")
    assert (name[:11], "What fails most" in text) == ("a-overview-", True)


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("size", SIZES)
def test_each_screen_fits_says_how_fresh_it_is_and_is_accessible(tab, served, truths, size, scheme):
    page, flow = tab(SIZES[size], color_scheme=scheme), truths["after a denial"][0]
    page.goto(served.url)
    expect(page.get_by_label("An auditor's token")).to_be_focused()
    assert serious_findings(page) == []
    sign_in(page, served.token())
    settled(page)
    day = {"since": "2026-11-20", "until": "2026-11-21"}  # few rows are checked sooner
    for place in (
        NOVEMBER,
        *({"view": view} | day for view in ("flows", "violations", "failures", "waiting")),
        {"view": "failures", "source": "order_lookup"} | day,
        {"view": "impact"},
        {"view": "impact", "outcome": truths["lookup 2.0.3"][0]},
        {"view": "compare", "flow": flow},
        {"view": "escalation"},
        {"flow": flow},
        {"flow": truths["unfinished"][0], "view": "timeline"},
        {"flow": "none"},
    ):
        open_place(page, **place)
        expect(page.locator("#freshness")).to_have_text(re.compile(r"Complete as of \d+ s ago"))
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
        assert serious_findings(page) == [], place


def test_a_phone_has_room_for_several_flows(visit):
    expect(rows(visit(size=PHONE, view="flows")).nth(3)).to_be_in_viewport()


def test_an_investigation_needs_only_the_keyboard(tab, served):
    page = tab()

    def press(target, key="Enter"):
        tab_to(page, target)
        page.keyboard.press(key)
        settled(page)

    def link(name):
        return page.get_by_role("link", name=name).first

    page.goto(f"{served.url}/#since=2026-11-01&until=2026-12-01")
    expect(page.get_by_label("An auditor's token")).to_be_focused()
    page.keyboard.type(f"{served.token()}\n")
    press(link(re.compile("^1 Nov: .* flows")), "ArrowRight")
    page.keyboard.press("Enter")
    expect(page.get_by_label("First day")).to_have_value("2026-11-02")
    tab_to(page, page.get_by_label("Last day"))
    page.keyboard.type("11302026")
    press(page.get_by_label("Waiting", exact=True), "Space")
    press(page.get_by_text("More filters"))
    tab_to(page, page.get_by_label("Agent"))
    page.keyboard.type("refund_agent\n")
    expect(link("Remove the filter agent")).to_be_visible()
    assert place_of(page).keys() == {"view", "since", "until", "waiting", "agent"}
    assert place_of(page)["until"] == "2026-12-01"
    press(link("Refund for customer"))
    expect(page.locator("h1")).to_be_focused()
    press(card(page, "order_lookup"))
    expect(card(page, "order_lookup")).to_be_focused()
    expect(page.locator(".story h2")).to_have_text("order_lookup succeeded.")
    press(link("Timeline"))
    press(page.locator("a.step", has_text="policy_check"))
    press(page.get_by_text("Export", exact=True))
    with page.expect_download() as saving:
        press(page.get_by_role("button", name="Report"))
    assert saving.value.suggested_filename.startswith("a-why-policy_check-denied-in-")
    press(link("Impact of this step"))
    press(link("supervisor"))
    page.keyboard.press("Escape")
    press(link("Compare"))
    expect(page.locator(".finding")).to_contain_text("They part at")
    for name, entry in ("Violations", "issue_refund"), ("Waiting", "asked supervisor"):
        press(link(name))
        press(link(entry))
        expect(page.locator(".story")).to_be_visible()
    page.keyboard.press("/")
    expect(page.get_by_label("Search flows")).to_be_focused()
    press(page.get_by_role("button", name="Catch up"))
    tab_to(page, page.get_by_role("button", name="Sign out"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("An auditor's token")).to_be_focused()
