"""The page says that a flow was amended, and what it said before."""

import pytest
from playwright.sync_api import expect

from tests.page.driving import SIZES, open_place, rows, serious_findings
from tests.support.history import Tenant, keeping
from tests.support.served import Served

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def served(stack):
    with keeping(stack) as rig:
        shop = Tenant(rig, "a")
        for flow in "changed", "deleted", "untouched":
            shop.refund(flow, summary="<b>as it was</b>")
        shop.update("changed/check", "status = 'allowed', summary = NULL")
        shop.delete("deleted")
        shop.checkpoint()
        rig.wait()
        yield Served(rig)


@pytest.mark.parametrize("size", SIZES)
def test_a_flow_its_list_and_the_violations_say_what_was_amended(visit, size):
    page = visit(size=SIZES[size], flow="changed")
    section = page.locator("section[data-key='Amended afterwards']")
    expect(section).to_contain_text("status from “denied” to “allowed”")
    section.get_by_text("What it said before").click()
    expect(section.locator("dd")).to_have_text(["denied", "<b>as it was</b>"])
    expect(page.locator(".ruling")).to_contain_text("cannot tell")
    assert serious_findings(page) == []

    open_place(page, view="flows")
    expect(rows(page).filter(has_text="amended")).to_contain_text(["changed"])
    open_place(page, view="violations")
    expect(page.locator("#notices")).to_contain_text("Also amended: 1 more row")
    open_place(page, flow="deleted")
    expect(page.locator("#notices")).to_contain_text("deleted outside an erasure")
