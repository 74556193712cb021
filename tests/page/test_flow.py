"""One flow: its story, its graph, its timeline, and what is handed over."""

import csv
import io
import json
import re

import pytest
from playwright.sync_api import expect

from benchmarks.month import RULES
from pipeline.local.story import SPANS
from pipeline.text import plain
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
    settled,
    sign_in,
)
from tests.support.cases import HOSTILE, at, record_hostile, record_loan
from tests.support.served import Served
from tests.support.stories import tell

pytestmark = pytest.mark.extra
SELECTED = ".card[aria-pressed=true]"


@pytest.fixture(scope="module")
def served(shared):
    record_loan(shared)
    record_hostile(shared)
    steps = [f"s{n} tool {'failed' if n == 300 else 'success'}" for n in range(399)]
    tell(shared, "long", ",".join(steps), " ".join(f"s{n}>s{n + 1}" for n in range(398)))
    links = " ".join(f"top>s{n}" for n in range(399))
    tell(shared, "wide", ",".join(["top agent success", *steps]), links)
    shared.use(RULES)
    shared.ok("import", SPANS, "--tenant", "shop")
    started = Served(shared, LINEAGE_RATE_LIMIT=10_000)
    shared.wait()
    return started


@pytest.fixture
def agents_run(visit):
    page = visit("shop", view="flows")
    rows(page).click()
    return settled(page)


def height(text):
    return text.evaluate("one => parseFloat(getComputedStyle(one).fontSize) * one.getScreenCTM().d")


def test_a_flow_opens_on_its_story_in_names(visit):
    page = visit(flow="loan")
    expect(page.locator("h1")).to_have_text("Asks for a loan")
    expect(page.locator(".story h2")).to_have_text("bank failed (error).")
    story = page.locator(".story")
    expect(story).to_contain_text("It was invoked by boss (agent, success): “Approves”.")
    expect(story).to_contain_text("First failure: bureau, “Timed out”")
    expect(story).to_contain_text("Review mail, which succeeded after the decision of cap.")
    expect(page.locator(".card")).to_have_count(10)
    assert [page.locator(f".card.{tone}").count() for tone in ("failure", "denial")] == [2, 1]
    expect(page.locator(".remarks")).to_contain_text("Without a row: 1 outcome")
    card(page, "mail").click()
    expect(page.locator(".story h2")).to_have_text("mail succeeded.")
    expect(page.locator(SELECTED)).to_contain_text("mail")


def test_an_agents_run_has_its_plumbing_folded_and_its_evidence_drawn(agents_run):
    page = agents_run
    expect(page.locator(".sentences")).to_contain_text(
        "issue_refund was asked for by refund_agent, which had the results of order_lookup and "
        "policy_check (denied)."
    )
    expect(page.locator("section", has_text="It relied on").locator("li").first).to_have_text(
        "policy_checkdeniedobserved"
    )
    expect(page.locator(".ruling")).to_be_in_viewport(ratio=1)
    assert not re.search("[0-9a-f]{16}", page.locator(".story").inner_text().partition("ABOUT")[0])
    dashes = page.locator(".arrow path").evaluate_all(
        "all => all.map(one => getComputedStyle(one).strokeDasharray)"
    )
    assert len({*dashes}) == 3
    expect(page.locator(".legend .evidence")).to_contain_text(["declared", "observed", "inferred"])
    expect(card(page, "plumbing")).to_have_count(0)
    page.get_by_label("Plumbing (7)").check()
    expect(card(page, "plumbing")).to_have_count(7)
    expect(follow(page, "Timeline").locator("a.step", has_text="plumbing")).to_have_count(7)
    page.get_by_label("Plumbing").uncheck()
    expect(page.locator("a.step")).to_have_count(12)


def test_each_view_has_a_link_without_the_token_and_a_cut_says_what_to_do(visit):
    page = visit(flow="loan", node="hold")
    page.get_by_label("Show").select_option("downstream")
    expect(page.locator(".card")).to_have_count(4)
    page.get_by_label("Depth").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("#notices")).to_contain_text("There is more beyond 1 link.")
    expect(follow(page, "Timeline").locator(".span")).to_have_count(3)
    assert "token" not in place_of(page)
    page = visit(**place_of(page))
    expect(page.locator(".span")).to_have_count(3)
    expect(follow(page, "Follow up to 20 links").locator(".span")).to_have_count(4)
    expect(page.locator("#notices")).to_have_text("")


def test_an_outcome_opens_in_its_own_flow_or_in_none(visit, served):
    page = visit(flow="loan")
    card(page, "other flow").click()
    expect(page.locator("h1")).to_have_text("onboarding")
    served.rig.outcome("alone", "lone", source_type="tool", source_id="cron", status="failed")
    served.rig.wait()
    page = visit("lone", view="flows", failed=1)
    rows(page).click()
    expect(page.locator(".story h2")).to_have_text("cron failed.")
    expect(page.locator(".lead")).to_contain_text("in no flow")


def test_a_running_flow_updates_itself_and_all_its_parts_agree(visit, served):
    tell(served.rig, "running", "desk agent success")
    served.rig.wait()
    page = visit("running", flow="f")
    expect(page.locator(".story")).to_contain_text("Nothing failed.")
    page.evaluate("""() => new MutationObserver(() => {
        const told = document.querySelector(".story").textContent.includes("1 failed");
        const drawn = Boolean(document.querySelector(".card.failure, .span.failure"));
        window.disagreed ||= told !== drawn;
    }).observe(document.body, {subtree: true, childList: true, characterData: true})""")
    tell(served.rig, "running", "pay tool failed 10 15", "desk>pay")
    expect(page.locator(".card.failure")).to_be_in_viewport()
    expect(follow(page, "Timeline").locator(".span.failure")).to_have_count(1)
    expect(follow(page, "Graph").locator(".story")).to_contain_text("1 failed")
    assert page.evaluate("window.disagreed") is False


def test_denials_come_first_and_every_decision_and_agent_can_be_reached(visit, served):
    checks = [f"p{n} policy {'denied' if n == 38 else 'allowed'}" for n in range(40)]
    agents = [f"a{n} agent success" for n in range(40)]
    tell(served.rig, "many", ",".join(agents + checks), " ".join(f"p{n}!a{n}" for n in range(40)))
    for number in range(40):
        served.rig.agent(f"a{number}", "many", escalation_path=["os-agt-001"] * (number != 38))
    served.rig.wait()
    page = visit("many", flow="f")
    for part, first in (
        (page.locator("section", has_text="Policy decisions"), "deniedp38on a38"),
        (page.locator("dt:text-is('Agents') + dd"), "a0"),
    ):
        expect(part.locator("li").first).to_have_text(first)
        part.get_by_text(re.compile(r"Show \d+ more")).click()
        expect(part.locator("li:visible")).to_have_count(40)
    paths = section(page, "Escalation").locator(".story > div")
    expect(paths.locator("li").first).to_contain_text("a38")
    paths.get_by_text(re.compile(r"Show \d+ more")).click()
    expect(paths.locator("li:visible")).to_have_count(40)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("shape", ["long", "wide"])
def test_a_large_flow_opens_readable_at_its_failure(visit, shape, size):
    page = visit(shape, SIZES[size], flow="f")
    if size == "phone":
        page.get_by_role("button", name="Graph ↓").click()
    for least, most, then in (2, 30, "Draw all"), (399, 400, "Timeline"):
        expect(page.locator(SELECTED)).to_contain_text("s300")
        expect(page.locator(SELECTED)).to_be_in_viewport(ratio=0.99)
        assert (
            min(height(page.locator(f"{SELECTED} .{part}").first) for part in ("ink", "body")) > 11
        )
        assert least <= page.locator(".card").count() <= most
        follow(page, then, exact=True)
    expect(page.locator("a.step[aria-current]")).to_be_in_viewport(ratio=0.99)
    open_place(page, flow="f", view="timeline", node=f"{shape}/s7")
    expect(page.locator("a.step[aria-current]", has_text="s7")).to_be_in_viewport(ratio=0.99)


def test_on_a_phone_the_graph_is_pinched_and_the_bars_have_width(visit):
    page = visit(size=PHONE, flow="loan")
    page.get_by_role("button", name="Graph ↓").click()
    before = page.locator(SELECTED).bounding_box()
    fingers = page.context.new_cdp_session(page)
    for type_, apart in ("touchStart", 120), ("touchMove", 90), ("touchMove", 60), ("touchEnd", 0):
        points = [{"x": 195 + side * apart, "y": 400} for side in (-1, 1)] if apart else []
        fingers.send("Input.dispatchTouchEvent", {"type": type_, "touchPoints": points})
    width = settled(page).locator(SELECTED).bounding_box()["width"]
    assert width == pytest.approx(before["width"] / 2, rel=0.05)
    card(page, "mail").tap()
    page.get_by_role("button", name="mail succeeded.").tap()
    expect(page.locator(".story h2")).to_be_in_viewport()
    assert follow(page, "Timeline").locator(".span.failure").last.bounding_box()["width"] > 60


def test_the_keyboard_and_the_mouse_pan_zoom_and_select(visit):
    page = visit("long", flow="f")
    chosen = page.locator(SELECTED)
    before = chosen.bounding_box()
    page.locator(".room").focus()
    page.keyboard.press("ArrowUp")
    assert chosen.bounding_box()["y"] == pytest.approx(before["y"] + 60, abs=1)
    page.mouse.move(500, 500)
    page.mouse.down()
    page.mouse.move(500, 460, steps=4)
    page.mouse.up()
    assert chosen.bounding_box()["y"] == pytest.approx(before["y"] + 20, abs=1)
    page.keyboard.press("+")
    assert chosen.bounding_box()["width"] == pytest.approx(before["width"] * 1.25, abs=2)
    page.keyboard.press("0")
    for end in page.locator(".card").first, page.locator(".card").last:
        expect(end).to_be_in_viewport(ratio=0.99)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".story h2")).to_have_text(re.compile(r"s2\d\d succeeded"))
    page.keyboard.press("Escape")
    expect(page.locator(".story h2")).to_have_text("s300 failed.")


def test_it_is_light_or_dark_as_the_system_is_until_told_otherwise(visit):
    def brightness():
        style = card(page, "Asks for").locator("rect").evaluate("r => getComputedStyle(r).fill")
        return sum(map(int, re.findall(r"\d+", style))) / 3

    page = visit(flow="loan")
    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 60
    page.get_by_role("button", name="Light / dark").click()
    page.reload()
    assert brightness() > 200


def test_with_an_explanation_open_the_export_is_that_explanation(visit):
    page = visit(flow="loan", node="income")
    told = page.locator(".story h2, .sentences li").all_text_contents()
    assert told[0] == "clerk succeeded."
    name, text = exported(page, "JSON")
    assert (name, json.loads(text)["sentences"]) == ("a-why-clerk-success-in-loan.json", told)
    assert "credit" not in [node["outcome_id"] for node in json.loads(text)["subgraph_nodes"]]
    lines = [*csv.DictReader(io.StringIO(exported(page, "CSV")[1]))]
    assert [one["findings"] for one in lines if one["kind"] == "sentence"][: len(told)] == told
    assert {one["id"]: one["findings"] for one in lines}["apply"] == "root cause; invoked it"
    chart = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), exported(page, "Mermaid")[1])
    assert re.search(r'n\d\["agent clerk<br/>success<br/>Earns enough', chart)
    for text in chart, exported(page, "Picture (SVG)")[1], exported(page, "Report (HTML)")[1]:
        assert all(sentence in text for sentence in told)
    assert told[0] in exported(page, "PROV-JSON")[1]


def test_the_report_needs_nothing_else_and_prints_whole(agents_run, tab, tmp_path):
    agents_run.emulate_media(color_scheme="dark")
    name, text = exported(agents_run, "Report (HTML)")
    assert re.fullmatch("shop-flow-[0-9a-f]{8}-refunds.html", name)
    (tmp_path / name).write_text(text)
    report = tab(color_scheme="dark")
    report.goto((tmp_path / name).as_uri())
    expect(report.locator("script, link, img, button, input, select, [href]")).to_have_count(0)
    agents_run.emulate_media(media="print")
    for paper in report, agents_run:
        paper.set_viewport_size({"width": 700, "height": 3_000})
        expect(paper.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        expect(paper.locator(".provenance")).to_have_text(re.compile("shop.*Complete through 20"))
        expect(paper.locator("header:visible, .control:visible")).to_have_count(0)
        for part in ".provenance", ".ruling", ".story dd >> nth=-1", ".card >> nth=0", SELECTED:
            expect(paper.locator(part)).to_be_in_viewport(ratio=0.99)


def test_signing_out_leaves_the_next_user_nothing(tab, served):
    page = tab()
    page.goto(f"{served.url}/#view=flows")
    curator = served.token("a", "--role", "curator")
    for token, message in ("wrong", "not an active"), (curator, "not the curator"):
        sign_in(page, token)
        expect(page.locator("#refusal")).to_contain_text(message)
    sign_in(page, f" {served.token()} ")
    page.get_by_label("Search flows").fill("account closed")
    expect(rows(page)).to_have_count(1)
    rows(page).click()
    section(settled(page), "Waiting").get_by_role("button", name="Sign out").click()
    assert (place_of(page), page.title()) == ({}, "Lineage")
    sign_in(page, served.token())
    for _ in range(2):
        page.go_back()
        assert place_of(settled(page)) == {}
    expect(section(page, "Flows").get_by_label("Search flows")).to_have_value("")


def test_users_text_stays_text_on_every_screen_and_in_the_report(visit, served, tab, tmp_path):
    evil = HOSTILE[0]
    named = {"correlation_id": evil, "workflow_id": evil, "source_id": evil, "summary": evil}
    facts = dict.fromkeys(("version", "error_type", "user", "session"), evil)
    payload = facts | {"span_id": "1", "attributes": {}, "documents": [evil]}
    for name, type_, status in (
        ("no", "policy", "denied"),
        ("did", "tool", "ok"),
        ("x", "agent", "error"),
    ):
        given = {"source_type": type_, "status": status, "created_at": at(0), "payload": payload}
        served.rig.outcome(evil + name, evil, **named, **given)
    served.rig.link(f"{evil}no", f"{evil}did", "governed-by", evil)
    served.rig.link(f"{evil}x", f"{evil}gone", "escalated-to", evil)
    served.rig.agent(evil, evil, name=evil, escalation_path=[f"{evil}boss"])
    served.rig.wait()
    page, report = visit(evil), tab()
    for place in (
        {},
        *({"view": view} for view in ("violations", "failures", "waiting", "escalation")),
        {"view": "flows", "search": evil, "tool": evil, "version": evil, "user": evil},
        {"view": "failures", "source": evil},
        {"view": "impact", "source": evil, "version": evil},
        {"view": "compare", "flow": evil, "other": evil},
        {"flow": evil},
        {"flow": evil, "view": "timeline", "node": f"{evil}x"},
    ):
        name, text = exported(open_place(page, **place), "Report (HTML)")
        assert re.fullmatch(r"[\w-]+\.html", name)
        (tmp_path / "report.html").write_text(text)
        report.goto((tmp_path / "report.html").as_uri())
        for shown in page, report:
            expect(shown.locator("main .answer", has_text=evil[:40]).first).to_be_visible()
            expect(shown.locator("main :is(img, script), body script")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 1280
    for place in {"flow": f"{evil}none"}, {"view": "violations", "rule": evil}, {"since": evil}:
        expect(open_place(page, **place).get_by_role("alert")).to_contain_text("<img src=x")
    expect(page.locator("img")).to_have_count(1)
    assert page.evaluate("window.hacked") is None


def test_an_outcome_can_be_selected_whatever_its_id(visit):
    page = visit(flow=HOSTILE[0])
    for number, text in enumerate(HOSTILE):
        page.locator(".card").nth(number).click()
        expect(page.locator(SELECTED)).to_contain_text(plain(text)[1:].strip())
        assert place_of(page)["node"] == text
        assert not re.search("[\x1b\r\u202e]", page.locator("main").text_content())


def test_a_flow_with_a_dead_letter_is_not_said_to_have_no_failure(visit, served):
    tell(served.rig, "lost", "desk agent success")
    served.rig.outcome("lost/pay", "lost", correlation_id="f", status="failed" * 400)
    served.rig.wait()
    page = visit("lost", flow="f")
    expect(page.locator("#notices")).to_contain_text("A row is missing, and has a dead letter")
    expect(page.locator(".story")).to_contain_text("Nothing failed among the rows that this answer")


def test_one_denial_among_many_policies_is_in_the_first_sentence_and_in_view(visit, served):
    checks = [f"p{n} policy {'denied' if n == 38 else 'allowed'}" for n in range(40)]
    links = " ".join(f"p{n}!pay" for n in range(40))
    tell(served.rig, "checked", ",".join([*checks, "pay tool blocked"]), links)
    served.rig.wait()
    page = visit("checked", flow="f")
    expect(page.locator(".sentences li").first).to_contain_text("The policy p38 governed it")
    expect(card(page, "p38")).to_be_in_viewport(ratio=0.99)
