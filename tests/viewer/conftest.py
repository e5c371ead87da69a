"""A headless Chromium with one tab, which all the tests of a module share."""

import pytest

from agent_confidence.report.viewer import Page
from browser import TIMEOUT_MS, chromium
from viewer_pages import EPISODES


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_context(offline=True).new_page()
    tab.set_default_timeout(TIMEOUT_MS)
    return tab


@pytest.fixture
def visit(tab, tmp_path):
    """Opens a page, or one of these episodes.

    The test fails if it logs an error, opens a dialog or asks for anything.
    """
    path, seen = tmp_path / "page.html", []

    def record(event):
        if getattr(event, "url", None) != path.as_uri():
            seen.append(event)

    def open_page(episodes=EPISODES, title="Runs", notes=(), notebook=False, at="", **size):
        page = episodes if isinstance(episodes, Page) else Page(title, episodes, notes)
        if notebook:
            path.write_text(page._repr_html_(), "utf-8")
        else:
            page.save(path, **size)
        tab.goto("about:blank")
        tab.goto(path.as_uri() + at)
        return tab.frames[-1]

    events = ("console", "pageerror", "dialog", "request")
    for event in events:
        tab.on(event, record)
    tab.set_viewport_size({"width": 1000, "height": 800})
    yield open_page
    if tab.url.startswith("file:"):
        tab.evaluate("localStorage.clear()")
    for event in events:
        tab.remove_listener(event, record)
    assert seen == []
