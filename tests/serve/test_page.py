"""The page, in the Chromium that is on the PATH or in LINEAGE_TEST_CHROMIUM."""

import os
import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.cases import HOSTILE

pytestmark = pytest.mark.extra
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    names = os.environ.get("LINEAGE_TEST_CHROMIUM", "chromium"), "chromium-browser"
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "Install Chromium, or name it in LINEAGE_TEST_CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser, served):
    """Fails the test if the page throws, breaks its content policy, or loads from elsewhere."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda asked: served.url in asked.url or faults.append(asked.url))
        yield page
    assert faults == []


@pytest.fixture
def visit(page, served):
    def visit(**place):
        page.goto(f"{served.url}/#{urlencode(place | {'token': served.token()})}")

    return visit


def card(page, text):
    return page.locator(".card", has_text=text)


def test_signing_in_finding_a_flow_and_explaining_an_outcome(page, served):
    page.goto(served.url)
    for token, message in (
        ("wrong", "not an active"),
        (served.token("a", "--role", "curator"), "curator"),
    ):
        page.get_by_label("An auditor's token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(message)
    page.get_by_label("An auditor's token").fill(f" {served.token()} ")
    page.keyboard.press("Enter")
    expect(page.locator("#flows a")).to_have_count(4)
    page.get_by_label("Only flows with a failure").check()
    expect(page.locator("#flows a strong")).to_have_text(["loan"])
    page.get_by_label("Only flows with a failure").uncheck()
    expect(page.locator("#flows a")).to_have_count(4)
    page.get_by_label("Search flows").fill("account closed")
    expect(page.locator("#flows a")).to_have_count(1)
    page.locator("#flows a").click()

    expect(page.locator(".card")).to_have_count(10)
    assert [page.locator(f".card.{tone}").count() for tone in ("failure", "denial")] == [2, 1]
    expect(page.locator(".arrow", has_text="governed-by")).to_have_count(2)
    assert card(page, "Asks for").bounding_box()["y"] < card(page, "closed").bounding_box()["y"]
    expect(page.locator("#freshness")).to_contain_text("Complete through 20")
    expect(page.locator("#notices")).to_contain_text("Without a row: 1 outcome")
    expect(page.locator("#panel")).to_contain_text("cannot tell")
    expect(page.locator("#panel")).to_contain_text("notify after cap")
    card(page, "Account closed").click()
    expect(page.locator("#story")).to_contain_text("The agent clerk escalated hold to agent boss")


def test_each_view_has_a_link_without_the_token(page, visit, served):
    visit(flow="loan", node="hold")
    page.get_by_label("Show").select_option("downstream")
    expect(page.locator(".card")).to_have_count(4)
    page.get_by_label("Depth").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("#notices")).to_contain_text("Truncated: there is more beyond this depth")
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator("#timeline .bar")).to_have_count(3)
    link = page.url
    assert "lin_" not in link

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    page.get_by_label("An auditor's token").fill(served.token())
    page.keyboard.press("Enter")
    expect(page.locator("#timeline .bar")).to_have_count(3)
    assert page.url == link
    page.go_back()
    expect(page.locator("#canvas")).to_be_visible()


def test_an_outcome_of_another_flow_is_traced_in_its_own(page, visit):
    visit(flow="loan", node="kyc")
    page.get_by_role("link", name="Trace effects").click()
    expect(page.locator("#title")).to_contain_text("onboarding")
    expect(page.locator(".card")).to_have_count(2)


def test_the_keyboard_and_the_mouse_pan_zoom_and_select(page, visit):
    visit(flow="loan")
    first = card(page, "Asks for")
    expect(first).to_be_visible()
    before = first.bounding_box()
    page.locator("#canvas").focus()
    page.keyboard.press("ArrowLeft")
    assert first.bounding_box()["x"] == pytest.approx(before["x"] + 60, abs=1)
    page.keyboard.press("+")
    assert first.bounding_box()["width"] == pytest.approx(before["width"] * 1.25, abs=1)
    page.keyboard.press("0")
    page.mouse.move(300, 800)
    page.mouse.down()
    page.mouse.move(340, 800, steps=4)
    page.mouse.up()
    assert first.bounding_box()["x"] == pytest.approx(before["x"] + 40, abs=1)

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#story")).to_contain_text("The policy kyc governed it")
    page.keyboard.press("Escape")
    expect(page.locator("#panel h2")).to_have_text("This flow")
    page.keyboard.press("/")
    expect(page.get_by_label("Search flows")).to_be_focused()


def test_it_is_light_or_dark_as_the_system_is_until_told_otherwise(page, visit):
    def brightness():
        style = card(page, "Asks for").locator("rect").evaluate("r => getComputedStyle(r).fill")
        return sum(map(int, re.findall(r"\d+", style))) / 3

    visit(flow="loan")
    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 60
    page.get_by_role("button", name="Light / dark").click()
    page.reload()
    assert brightness() > 200


def test_the_escalation_map_and_an_export(page, visit):
    visit(flow="loan")
    with page.expect_download() as saving:
        page.get_by_label("Export").select_option("csv")
    assert "Account closed" in saving.value.path().read_text()
    page.get_by_role("link", name="Escalation").click()
    expect(card(page, "Sound, but never walked")).to_contain_text("Clerk")
    expect(page.locator(".arrow", has_text="undeclared")).to_have_count(1)
    expect(page.locator("#panel")).to_contain_text("clerk → boss")


def test_markup_in_ids_and_summaries_stays_text(page, visit):
    visit(flow=HOSTILE[0])
    expect(page.locator("#title")).to_have_text(HOSTILE[0])
    for number, text in enumerate(HOSTILE):
        page.locator(".card").nth(number).click()
        expect(page.locator("#panel .lead")).to_contain_text(
            re.split("[\r\u202e]", text)[0].strip("\x1b\ufeff")
        )
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator("#timeline")).to_contain_text(HOSTILE[0])
    expect(page.locator("#app img, #app script")).to_have_count(0)
    assert page.evaluate("window.hacked") is None
