"""The page, in the Chromium that is on the PATH or in LINEAGE_TEST_CHROMIUM."""

import os
import shutil
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.driving import DESK, settled

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    names = os.environ.get("LINEAGE_TEST_CHROMIUM", "chromium"), "chromium-browser"
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "Install Chromium, or name it in LINEAGE_TEST_CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def tab(browser, served):
    """Opens one. It must not throw, break its content policy, or load from elsewhere."""
    faults = []

    def is_ours(url):
        return served.url in url or url.startswith("file:")

    with ExitStack() as opened:

        def tab(size=DESK, **options):
            page = opened.enter_context(browser.new_context(**size, **options)).new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", faults.append)
            page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
            page.on("request", lambda asked: is_ours(asked.url) or faults.append(asked.url))
            return page

        yield tab
    assert faults == []


@pytest.fixture
def visit(tab, served):
    """Signs a new tab in, at a place, and waits until it has loaded."""

    def visit(tenant="a", size=DESK, token=None, **place):
        page = tab(size)
        given = place | {"token": token or served.token(tenant)}
        page.goto(f"{served.url}/#{urlencode(given, doseq=True)}")
        return settled(page)

    return visit
