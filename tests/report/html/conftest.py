import os
import shutil
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

# Playwright's five seconds are too few for a busy machine.
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def tabs():
    """Gives the tab that has these options. Opening one costs more than most tests."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        give_up = pytest.fail if os.environ.get("NM_EVAL_TESTS_NEED_BROWSER") else pytest.skip
        give_up("needs Chromium on PATH: apt-get install chromium")

    @cache
    def tab(width=1280, height=720, **options):
        page = browser.new_context(
            viewport={"width": width, "height": height}, **options
        ).new_page()
        page.troubles = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, page.troubles.append)
        page.on("request", lambda r: r.is_navigation_request() or page.troubles.append(r.url))
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield tab


@pytest.fixture
def visit(tabs):
    """Open a report. It may log nothing, and ask for nothing but itself."""
    pages = []

    def open_page(path, **options):
        pages.append(page := tabs(**options))
        # A new query makes it a new visit, with nothing left of the last one.
        page.goto(f"{path.as_uri()}?{os.urandom(4).hex()}")
        return page

    yield open_page
    for page in pages:
        troubles, page.troubles[:] = list(page.troubles), []
        assert troubles == []
