"""The page while a part of the pipeline is stopped or hangs."""

import re
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.page.driving import SIZES, error, open_place, place_of, rows, settled, sign_in
from tests.support.cases import record_loan
from tests.support.served import Served
from tests.support.stories import tell

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def served(shared):
    record_loan(shared)
    shared.sql("""INSERT INTO outcomes (outcome_id, tenant_id, correlation_id, created_at)
        SELECT 'o' || n, 'a', 'f' || n, now() FROM generate_series(1, 60) n""")
    tell(shared, "calm", "limit policy allowed, pay tool success", "limit!pay")
    started = Served(shared)
    shared.wait()
    return started


@contextmanager
def stopped(rig, service):
    rig.stack.stop(service)
    try:
        yield
    finally:
        rig.stack.start(service)


@contextmanager
def neo4j_frozen(rig):
    port = urlsplit(rig.env["NEO4J_URI"]).port
    listening = (one for one in psutil.net_connections() if one.status == psutil.CONN_LISTEN)
    process = psutil.Process(next(one.pid for one in listening if one.laddr.port == port))
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def search(page, words):
    page.get_by_label("Search flows").fill(words)
    page.keyboard.press("Enter")


def test_with_the_worker_stopped_every_screen_says_how_stale_it_is(visit, served):
    rig, stale = served.rig, re.compile(r"Stale: complete as of \d+ (s|min) ago")
    flow, start = visit("calm", flow="f"), visit("calm")
    expect(flow.locator(".story")).to_contain_text("Nothing failed.")
    rig.processes[0].stop()
    try:
        tell(rig, "calm", "mail tool failed 50 55")
        start.get_by_role("button", name="Catch up").click()
        expect(start.get_by_role("button", name="Waiting…")).to_be_visible()
        expect(start.locator("#notices")).to_contain_text("did not catch up in time")
        expect(flow.locator("#freshness")).to_have_text(stale)
        expect(flow.locator("#notices")).to_contain_text("The graph is behind")
        expect(flow.locator(".story")).to_contain_text(re.compile("Nothing failed up to 20.* UTC"))
        expect(flow.locator("main.stale")).to_be_visible()
        expect(flow.locator("#freshness")).not_to_have_text(flow.locator("#freshness").inner_text())
        for size in SIZES.values():
            page = visit("calm", size)
            views = "flows", "violations", "failures", "waiting", "impact", "escalation"
            compared = {"view": "compare", "flow": "f", "other": "f"}
            for place in {}, *({"view": view} for view in views), compared, {"flow": "too new"}:
                words = open_place(page, **place).locator("#freshness")
                expect(words).to_have_text(stale)
                expect(words).to_be_in_viewport(ratio=1)
    finally:
        rig.start_worker()
    start.get_by_role("button", name="Catch up").click()
    expect(start.locator(".tile", has_text="Failed flows").locator("strong")).to_have_text("1")
    expect(flow.locator(".story h2")).to_have_text("mail failed.")
    for page in flow, start:
        expect(page.locator("#freshness")).to_have_text(re.compile("^Complete as of"))
        expect(page.locator("#notices")).to_have_text("")


def test_a_revoked_token_leaves_no_results_and_another_tenant_no_search(visit, served):
    for tenant, left in ("a", {"view": "flows", "search": "loan"}), ("calm", {}):
        token = served.token()
        page = visit(token=token, view="flows")
        served.rig.ok("token", "revoke", token.split("_")[1])
        search(page, "loan")
        expect(page.locator("#refusal")).to_have_text("That token is no longer active.")
        expect(rows(page)).to_have_count(0)
        sign_in(page, served.token(tenant))
        assert place_of(settled(page)) == left


def test_while_neo4j_hangs_a_flow_loads_without_the_last_one_and_then_times_out(visit, served):
    page, open_before = visit(flow="loan"), visit(flow="loan")
    expect(page.locator(".story")).to_contain_text("First failure")
    with neo4j_frozen(served.rig):
        page.evaluate("location.hash = 'flow=second'")
        expect(page.locator("h1")).to_have_text("second")
        assert page.locator("main .nothing, .story").all_inner_texts() == ["Loading…"]
        expect(error(page)).to_contain_text("timed out")
        expect(page.locator(".story")).to_have_count(0)
        expect(error(open_before)).to_contain_text("This could not be updated")
        expect(open_before.locator("#freshness")).to_contain_text("Stale")
    expect(page.locator(".story h2")).to_have_text("again has no status.")
    expect(error(open_before)).to_have_text("")


def test_with_neo4j_stopped_a_search_shows_the_error_and_no_results(visit, served):
    pages = [visit(size=size, view="flows") for size in SIZES.values()]
    with stopped(served.rig, "neo4j"):
        for page in pages:
            search(page, "account closed")
            expect(error(page)).to_have_text(re.compile("^A database is not available"))
            expect(error(page)).to_be_in_viewport(ratio=1)
            expect(rows(page)).to_have_count(0)
    for page in pages:
        expect(rows(page)).to_have_count(1)


def test_a_reload_while_postgres_is_down_keeps_the_token(visit, served):
    page = visit(flow="loan")
    with stopped(served.rig, "postgres"):
        page.reload()
        expect(error(page)).to_contain_text(re.compile("not available|does not answer"))
    served.rig.reconnect()
    expect(page.locator(".story h2")).to_have_text("bank failed (error).")
