"""What a person does with the page, and what they can see of it."""

from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from playwright.sync_api import expect

DESK = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 720}, "is_mobile": True, "has_touch": True}
SIZES = {"desk": DESK, "phone": PHONE}
_AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"


def settled(page):
    # The page hears of a new address only after the click has returned.
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    page.wait_for_selector("header:not(.busy) nav")
    return page


def open_place(page, **place):
    page.evaluate("hash => { location.hash = hash }", urlencode(place, doseq=True))
    return settled(page)


def place_of(page):
    return dict(parse_qsl(page.url.partition("#")[2]))


def follow(page, name, **how):
    page.get_by_role("link", name=name, **how).first.click()
    return settled(page)


def section(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    return settled(page)


def sign_in(page, token):
    page.get_by_label("An auditor's token").fill(token)
    page.keyboard.press("Enter")


def card(page, text):
    return page.locator(".card", has_text=text)


def rows(page):
    return page.locator("tbody tr")


def error(page):
    return page.locator("#notices").get_by_role("alert")


def exported(page, label):
    """The file's name, and its text."""
    page.get_by_text("Export", exact=True).click()
    with page.expect_download() as saving:
        page.get_by_role("button", name=label, exact=True).click()
    return saving.value.suggested_filename, saving.value.path().read_text("utf-8-sig")


def tab_to(page, target, key="Tab"):
    expect(target).to_be_attached()
    for _ in range(150):
        if target.evaluate("one => one === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"{key} does not reach {target}")


def serious_findings(page):
    if not page.evaluate("'axe' in window"):
        page.evaluate(_AXE.read_text())
    found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
    return [
        (one["id"], node["html"][:200], node["failureSummary"])
        for one in found
        for node in one["nodes"][:3]
        if one["impact"] in ("serious", "critical")
    ]
