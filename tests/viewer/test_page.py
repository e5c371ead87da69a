"""The page as a user meets it: saved to a file and opened in Chromium."""

import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from pydantic import ValidationError

from agent_confidence.errors import InputError
from agent_confidence.report.viewer import Page, ShownEpisode, ShownTurn

BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser")
MARKUP = (
    "</script><script>document.body.remove()</script><!-- <img src=x onerror=alert(1)> "
    "\"'></iframe></title> &amp; {{ 7 * 7 }} {% raw %} ${1} \\u0041 é 😀"
)


def episode(name, success=None, confidence=None, turns=(), **more):
    fields = {"task": "task", "statement": "Do it."} | more
    return ShownEpisode(id=name, success=success, confidence=confidence, turns=turns, **fields)


TURNS = [
    ShownTurn(reply="ls /x", observation="No such file (a+b)", error=True, confidence=0.25),
    ShownTurn(reply="ls /", observation="bin", confidence=1),
    ShownTurn(reply="hm", observation=""),
    ShownTurn(reply="submit", confidence=0),
]
EPISODES = [
    episode("e10", False, 0.7, TURNS[:1]),
    episode("e2", True, 0.3, TURNS[1:3]),
    episode("e3", False, 0.95, TURNS, statement="List the files.", note="cut to fit"),
    episode("e4", None, 0.8),
    episode("e5", False, None),
    episode("e6", True, 0),
    episode("e7", False, 0.69),
]


@pytest.fixture(scope="module")
def tab():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no Chromium on PATH")
    with sync_playwright() as playwright:  # It turns background networking off.
        browser = playwright.chromium.launch(
            executable_path=program, chromium_sandbox=os.geteuid() != 0
        )
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def visit(tab, tmp_path):
    """Opens a page. The test fails if it logs an error, opens a dialog or asks for anything."""
    path, seen = tmp_path / "page.html", []

    def record(event):
        if getattr(event, "url", None) != path.as_uri():
            seen.append(event)

    def open_page(episodes=EPISODES, title="Runs", notes=(), notebook=False):
        page = Page(title, episodes, notes)
        if notebook:
            path.write_text(page._repr_html_(), "utf-8")
        else:
            page.save(path)
        tab.goto(path.as_uri())
        return tab.frames[-1]

    events = ("console", "pageerror", "dialog", "request")
    for event in events:
        tab.on(event, record)
    tab.set_viewport_size({"width": 1000, "height": 800})
    yield open_page
    for event in events:
        tab.remove_listener(event, record)
    assert seen == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def ids(page):
    return " ".join(texts(page, "summary strong"))


def press(page, selector):
    page.locator(selector).first.press("Enter")


def test_mistakes_are_one_click_away(visit):
    page = visit()
    assert texts(page, "#totals") == [
        "7 episodes · 4 failed · 2 succeeded · 1 unlabelled · 1 without a confidence"
    ]
    assert texts(page, "#views .count") == ["7", "2", "2"]
    page.fill("#search", "forgotten")
    page.click("text=Confident failures")
    assert ids(page) == "e3 e10"
    assert texts(page, "#views [aria-pressed=true] .rule") == ["confidence 0.7 or more"]
    press(page, "button:has-text('Doubted successes')")
    assert ids(page) == "e6 e2"
    assert texts(page, "#status") == ["2 of 7 episodes, by confidence, ascending"]


def test_each_column_sorts_both_ways_with_missing_values_last(visit):
    page = visit()
    assert ids(page) == "e3 e4 e10 e7 e2 e6 e5"
    for key, expected in [
        ("confidence", "e6 e2 e7 e10 e4 e3 e5"),
        ("id", "e2 e3 e4 e5 e6 e7 e10"),
        ("id", "e10 e7 e6 e5 e4 e3 e2"),
        ("outcome", "e10 e3 e5 e7 e2 e6 e4"),
        ("outcome", "e2 e6 e10 e3 e5 e7 e4"),
        ("turns", "e3 e2 e10 e4 e5 e6 e7"),
    ]:
        press(page, f"#sorts [value={key}]")
        assert ids(page) == expected


def test_filters_combine(visit):
    page = visit()
    page.select_option("#outcome", "unlabelled")
    assert ids(page) == "e4"
    page.select_option("#outcome", "failure")
    page.fill("#high", "0.7")
    assert ids(page) == "e10 e7"
    page.fill("#search", "FILE (a+")
    assert ids(page) == "e10"
    press(page, "summary")
    assert texts(page, "mark") == ["file (a+"]
    page.fill("#low", "0.9")
    assert texts(page, "#empty p") == ["No episode passes these filters."]
    press(page, "#empty button")
    assert len(ids(page).split()) == 7


def test_an_episode_opens_by_keyboard_to_its_turns_and_chart(visit, tab):
    page = visit()
    assert texts(page, "pre") == []
    page.focus("#sorts [value=turns]")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    assert texts(page, "[open] .note") == ["cut to fit"]
    assert texts(page, "[open] pre") == [
        "List the files.", "ls /x", "No such file (a+b)", "ls /", "bin", "hm", "", "submit",
    ]  # fmt: skip
    assert texts(page, ".error pre") == ["No such file (a+b)"]
    assert texts(page, ".turn .value") == ["0.250", "1.000", "0.000"]
    places = "all => all.map(dot => ['cx', 'cy'].map(name => dot.getAttribute(name)).join())"
    assert page.eval_on_selector_all("circle", places) == ["12.5%,75%", "37.5%,0%", "87.5%,100%"]
    assert page.locator("svg line:not(.grid)").count() == 1  # None across the gap.


def test_an_empty_view_says_why(visit):
    for episodes, reason in [
        ([], "There are no episodes."),
        ([episode("a", None, 0.9)], "have no labels"),
        ([episode("a", True, 0.9)], "No episode is labelled a failure."),
        ([episode("a", False)], "No failure has a confidence."),
        ([episode("a", False, 0.1), episode("b", False, 0.4)], "0.7 or more. The highest is 0.400"),
    ]:
        page = visit(episodes)
        press(page, "button:has-text('Confident failures')")
        assert reason in page.inner_text("#empty")
    press(page, "#empty button")
    assert ids(page) == "b a"
    press(page, "summary")
    assert texts(page, ".transcript p") == ["This episode has no turns."]


@pytest.mark.parametrize("notebook", [False, True], ids=["file", "notebook"])
def test_text_stays_text(visit, tab, notebook):
    text = MARKUP + "\0\ud800 \udc00\x1b\u202e"
    shown = MARKUP + r"\u0000\ud800 \udc00\u001b\u202e"
    long = "x" * 2999 + "😀" + "y" * 50_000
    turns = [ShownTurn(reply=text, observation=text), ShownTurn(reply=long)]
    hostile = episode(text, turns=turns, task=text, statement=text, note=text)
    tab.set_viewport_size({"width": 360, "height": 800})
    page = visit([hostile], title=text, notes=[text], notebook=notebook)
    press(page, "summary")
    assert texts(page, "h1, li, summary strong, .note, .preview") == [shown] * 5
    assert texts(page, ".statement .label") == [f"Task {shown}"]
    assert texts(page, "pre") == [shown] * 3 + [long[:3000]]
    press(page, ".passage button")
    assert texts(page, "pre")[-1] == long
    assert page.title() == shown
    assert page.locator("img, iframe, script").count() == 2  # The data and the page's own script.
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if notebook:
        assert page.evaluate("origin") == "null"  # It can't reach the notebook around it.


def test_the_policy_stops_requests_and_added_scripts(tab, tmp_path):
    tab.goto(Page("Runs", []).save(tmp_path / "page.html").as_uri())
    assert tab.evaluate("fetch('data:,').then(() => 'fetched', () => 'refused')") == "refused"
    with pytest.raises(Exception, match="Trusted"):
        tab.evaluate("document.body.innerHTML = '<script></script>'")


def test_a_long_list_is_built_in_batches_and_searched_whole(visit):
    page = visit([episode(f"e{n}", False, n / 5000, TURNS[:1]) for n in range(5000)])
    assert texts(page, "#more") == ["Show 100 more (4,900 left)"]
    press(page, "#more")
    assert ids(page).split() == [f"e{n}" for n in range(4999, 4799, -1)]
    assert texts(page, ":focus strong") == ["e4899"]
    page.fill("#search", "e0")
    assert ids(page) == "e0" and page.is_hidden("#more")


def test_a_confidence_is_a_probability_or_missing():
    html = Page("Runs", [episode("a", confidence=float("nan"))]).html()
    data = json.loads(html.split('type="application/json">')[1].split("</script>")[0])
    assert data["episodes"][0]["confidence"] is None
    with pytest.raises(ValidationError, match="between 0 and 1"):
        ShownTurn(reply="", confidence=1.5)


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path.name}: can't write the page"):
        Page("Runs", []).save(tmp_path)
