"""The page as a user meets it: saved to a file and opened in Chromium."""

import json
import random

import nbformat
import pytest
from playwright.sync_api import expect
from pydantic import ValidationError

from agent_confidence.data import Dataset
from agent_confidence.episode import Episode, Turn
from agent_confidence.errors import InputError
from agent_confidence.features.prefix import NO_STATES
from agent_confidence.importers import read_conversation
from agent_confidence.own_runs import view
from agent_confidence.report.viewer import Page, ShownTurn
from agent_confidence.report.viewer.conversion import shown_call, shown_run
from agent_confidence.rollout.tool_calls import find_calls
from agent_confidence.transcript import Message, ToolCall, Transcript
from browser import jupyterlab
from viewer_pages import (
    EPISODES,
    TURNS,
    episode,
    ids,
    in_sight,
    open_first,
    paused_search,
    press,
    texts,
)

ASK = {"role": "user", "content": "How many?"}
MARKUP = (
    "</script><script>document.body.remove()</script><!-- <img src=x onerror=alert(1)> "
    "\"'></iframe></title> &amp; {{ 7 * 7 }} {% raw %} ${1} \\u0041 é 😀"
)


def test_mistakes_are_one_click_away(visit):
    page = visit()
    assert texts(page, "#totals") == [
        "7 episodes · 4 failed · 2 succeeded · 1 unlabelled · 1 without a confidence"
    ]
    assert texts(page, "#shortcuts .count") == ["7", "2", "2", "2"]
    page.fill("#search", "forgotten")
    page.click("text=Confident failures")
    assert ids(page) == "e3 e10"
    assert texts(page, "#shortcuts [aria-pressed=true] .rule") == ["confidence 0.7 or more"]
    page.click("text=Quiet failures")
    assert ids(page) == "e7 e5"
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
    open_first(page)
    assert texts(page, ".transcript mark") == ["file (a+"]
    press(page, "nav a")
    page.fill("#low", "0.9")
    assert ids(page) == ""
    assert texts(page, "#empty p") == ["No episode passes these filters."]
    press(page, "#empty button")
    assert len(ids(page).split()) == 7


def test_an_episode_opens_by_keyboard_to_its_turns_and_chart(visit, tab):
    page = visit()
    assert texts(page, "pre") == []
    page.focus("#sorts [value=turns]")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    page.wait_for_selector(".transcript")
    assert texts(page, "#episode .note") == ["cut to fit"]
    assert texts(page, "pre") == [
        "List the files.", "ls /x", "No such file (a+b)", "ls /", "bin", "hm", "", "submit",
    ]  # fmt: skip
    assert texts(page, ".error pre") == ["No such file (a+b)"]
    assert texts(page, ".turn .value") == ["0.250", "1.000", "0.000"]
    places = "all => all.map(dot => ['cx', 'cy'].map(name => dot.getAttribute(name)).join())"
    assert page.eval_on_selector_all("circle", places) == ["10%,75%", "30%,0%", "70%,100%"]
    assert page.locator("svg line:not(.grid)").count() == 1  # None across the gap.


def test_an_empty_view_says_why(visit):
    assert texts(visit([]), "#empty p") == ["There are no episodes."]
    for episodes, reason in [
        ([episode("a", None, 0.9)], "have no labels"),
        ([episode("a", True, 0.9)], "No episode is labelled a failure."),
        ([episode("a", False), episode("b", True, 1)], "No failure has a confidence."),
        ([episode("a", False, 0.1), episode("b", False, 0.4)], "0.7 or more. The highest is 0.400"),
    ]:
        page = visit(episodes)
        press(page, "button:has-text('Confident failures')")
        assert reason in page.inner_text("#empty")
    press(page, "#empty button")
    assert ids(page) == "b a"
    open_first(page)
    assert "This episode has no turns." in texts(page, ".transcript p")


@pytest.mark.parametrize("notebook", [False, True], ids=["file", "notebook"])
def test_text_stays_text(visit, tab, notebook):
    text = MARKUP + "\0\ud800 \udc00\x1b\u202e"
    shown = MARKUP + r"\u0000\ud800 \udc00\u001b\u202e"
    long = "x" * 2999 + "😀" + "y" * 50_000
    call = {"role": "call", "name": text, "content": text}
    turns = [ShownTurn(reply=text, observation=text), ShownTurn(reply=long, messages=[call])]
    hostile = episode(
        text, turns=turns, task=text, statement=text, note=text, ending=text, reasons=[text]
    )
    tab.set_viewport_size({"width": 320, "height": 800})
    page = visit([hostile], title=text, notes=[text], notebook=notebook)
    assert texts(page, "h1, li, #episodes strong, .note, .preview") == [shown] * 5
    assert page.title() == shown
    open_first(page)
    assert texts(page, ".transcript > p") == [f"Task {shown}", f"Ending: {shown}."]
    assert texts(page, ".reasons li") == [shown]
    assert texts(page, ".call .caption") == [f"Calls {shown}"]
    assert texts(page, "pre") == [shown] * 3 + [long[:3000], shown]
    press(page, ".passage button")
    assert texts(page, "pre")[-2] == long
    assert (
        page.locator("img, iframe, script").count() == 3
    )  # The list, a pack, and the page's script.
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if notebook:
        assert page.evaluate("origin") == "null"  # It can't reach the notebook around it.


def test_the_policy_stops_requests_and_added_scripts(tab, tmp_path):
    tab.goto(Page("Runs", []).save(tmp_path / "page.html").as_uri())
    assert tab.evaluate("fetch('data:,').then(() => 'fetched', () => 'refused')") == "refused"
    with pytest.raises(Exception, match="Trusted"):
        tab.evaluate("document.body.innerHTML = '<script></script>'")


def test_a_long_list_is_built_in_batches_and_searched_to_its_end(visit):
    turns = [[ShownTurn(reply=f"said {n}.")] for n in range(1000)]
    page = visit([episode(f"e{n}", False, n / 1000, turns[n]) for n in range(1000)])
    assert texts(page, "#more") == ["Show 100 more (900 left)"]
    press(page, "#more")
    assert ids(page).split() == [f"e{n}" for n in range(999, 799, -1)]
    assert texts(page, ":focus strong") == ["e899"]
    page.locator("#search").press_sequentially("said 0.")
    assert ids(page) == "e0" and page.is_hidden("#more")


def test_a_link_reopens_the_episode_and_back_finds_the_list_as_it_was(visit, tab):
    many = [episode(f"a&b #{n}", n % 2 == 0, n / 300, TURNS) for n in range(300)]
    page = visit(many)
    page.select_option("#outcome", "failure")
    page.fill("#search", "such file")
    press(page, "#sorts [value=id]")
    ids(page)
    page.click("#more")
    listed, row = ids(page), page.locator("#episodes a").nth(120)
    row.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    row.click()
    page.click("nav a:text('Next')")
    expect(page.locator("#episode .row strong")).to_have_text("a&b #243")
    link = tab.url
    tab.go_back()
    assert page.is_hidden("#episode") and ids(page) == listed
    assert page.evaluate("scrollY") == scrolled > 0

    page = visit(many, at=link[link.index("#") :])
    expect(page.locator("#episode .row strong")).to_have_text("a&b #243")
    press(page, "nav a")
    assert listed.startswith(ids(page)) and page.input_value("#search") == "such file"


def test_an_address_that_makes_no_sense_still_leads_to_the_list(visit):
    page = visit(at="#episode=gone&sort=constructor&outcome=x&low=abc&what=%")
    expect(page.locator("#episode p")).to_have_text("There is no episode gone")
    press(page, "nav a")
    assert ids(page) == "e3 e4 e10 e7 e2 e6 e5"


def test_episodes_with_one_id_are_told_apart(visit):
    page = visit([episode("a", statement=text) for text in ("first", "second")])
    page.click("text=second")
    expect(page.locator("pre")).to_have_text("second")


def test_every_message_of_a_logged_run_is_shown_under_its_speakers_name(visit):
    call = ToolCall(name="refund", arguments=r'{"why": "a \"dent\""}')
    messages = [
        Message(role="system", content="Be kind."),
        Message(role="assistant", content="Hello!"),
        Message(role="user", content="Refund me."),
        Message(role="assistant", content="", tool_calls=[call]),
        Message(role="tool", name="refund", content="Too late.", error=True),
        Message(role="system", content="One turn is left."),
        Message(role="assistant", content="Sorry."),
        Message(role="user", content="Oh."),
    ]
    names = dict.fromkeys(("id", "task", "group", "source"), "a")
    run = Transcript(**names, success=False, messages=messages, reward=0.75, ending="user_stop")
    page = visit([shown_run(run).with_confidence(0.9, [0.5, 0.6, 0.7])])
    assert texts(page, ".preview, .note") == ["reward 0.75", "Refund me."]
    assert texts(page, "#shortcuts .count") == ["1", "1", "0", "0"]
    open_first(page)
    assert texts(page, ".passage > *") == [
        "System", "Be kind.", "Agent", "Hello!", "User", "Refund me.",
        "Calls refund", 'why: "a "dent""', "Result of refund: error", "Too late.",
        "System", "One turn is left.", "Agent", "Sorry.", "User", "Oh.",
    ]  # fmt: skip
    assert texts(page, ".ending") == ["Ending: user_stop. Reward: 0.75."]


def logged(messages):
    return shown_run(read_conversation(messages))


def call_of(name, arguments, call_id):
    return {"id": call_id, "function": {"name": name, "arguments": json.dumps(arguments)}}


def exchanges(page):
    """Give the texts of each row of the turns: what the agent wrote, and then what came back."""
    return [texts(row, "pre") for row in page.locator(".exchange").all()]


def test_each_result_of_parallel_calls_stands_with_its_own_call(visit):
    calls = [call_of("get", {"n": 1}, "a"), call_of("get", {"n": 2}, "b"), call_of("put", {}, "c")]
    results = [{"role": "tool", "tool_call_id": name, "content": name} for name in "cba"]
    page = visit([logged([ASK, {"role": "assistant", "tool_calls": calls}, *results])])
    open_first(page)
    assert exchanges(page) == [["n: 1", "a"], ["n: 2", "b"], ["{}", "c"]]
    assert texts(page, ".turn .caption")[:2] == ["Calls get (1 of 3)", "Result of get (1 of 3)"]


@pytest.mark.parametrize(
    ("calls", "results", "expected"),
    [
        (["get", "put", "get"], ["put", "get", "get"], [1, 0, 2]),
        (["get", "put"], [None, "get"], [1, 0]),
        (["get", "get"], ["get"], [None]),
        (["get"], ["other"], [None]),
    ],
)
def test_without_ids_a_result_gets_a_call_only_if_there_is_no_doubt(calls, results, expected):
    messages = [{"role": "call", "name": name, "content": ""} for name in calls]
    messages += [{"role": "tool", "name": name, "content": ""} for name in results]
    linked = ShownTurn(reply="", messages=messages).messages[len(calls) :]
    assert [message.call_index for message in linked] == expected


def test_our_own_episodes_show_calls_with_their_results(visit):
    reply = 'I will add.\n<tool_call>{"name": "add", "arguments": {"n": 2}}</tool_call>\n'
    reply += "<tool_call>{oops</tool_call>"
    good, bad = find_calls(reply, ["add"]).calls
    answered = [
        good.model_copy(update={"result": "2"}),
        bad.model_copy(update={"result": "Error: not JSON", "error": True}),
    ]
    turn = Turn.model_construct(reply=reply).with_results(answered)
    run = Episode.model_construct(
        id="a", task="a", group="a", statement="Add 2.", turns=[turn], ending="submit", reward=0
    )
    tools = [{"type": "function", "function": {"name": "add", "description": "Adds."}}]
    origin = {"prompt": {"system": "Count."}, "tools": tools}
    page = visit(view(Dataset.of([(run, NO_STATES)], origin=origin)))
    open_first(page)
    assert texts(page, "details pre") == ["Count.", 'name: "add"\ndescription: "Adds."']
    assert exchanges(page) == [["I will add."], ["n: 2", "2"], ["{oops", "Error: not JSON"]]
    assert texts(page, ".turn .caption")[-2:] == [
        "A call that could not be read (2 of 2)",
        "Output (2 of 2): error",
    ]


def test_a_databases_output_is_not_headed_user(visit):
    history = {"actions": ["SELECT 6"], "observations": ["[(6,)]"], "rewards": [1]}
    intercode = {"task_id": 0, "query": "How many?", "turn_history": history}
    query = {"role": "assistant", "content": "```sql\nSELECT 6\n```"}
    chat = [ASK, query, {"role": "user", "content": "[(6,)]"}]
    for log, heading in [(intercode, "Output"), (chat, "Output, or the user's reply")]:
        page = visit([logged(log)])
        open_first(page)
        assert texts(page, ".passage .caption") == ["User", "Agent", heading]


def test_the_chart_shows_the_headline_and_the_largest_fall_is_marked(visit):
    turns = [ShownTurn(reply="x\n" * 40, confidence=value) for value in (0.9, 0.8, 0.3, 0.5)]
    page = visit([episode("a", None, 0.25, turns, reasons=["In turn 4, not turn 9."])])
    open_first(page)
    assert page.get_attribute("svg rect", "y") == "75%"
    assert "The square is the headline confidence, 0.250. It can" in page.inner_text("figcaption")
    reason, fall = texts(page, ".reasons li")
    assert texts(page, ".reasons button") == ["turn 4", "turn 3"]
    assert reason == "In turn 4, not turn 9." and "fell most at turn 3, from 0.800 to 0.300" in fall
    assert texts(page, ".fell strong") == ["Turn 3"] and not in_sight(page, ".fall")
    page.click(".reasons button:text('turn 3')")
    assert in_sight(page, ".fall")

    rising = [ShownTurn(reply="", confidence=value) for value in (0.1, 0.1, 0.2)]
    page = visit([episode("a", None, 0.25, rising)])
    open_first(page)
    assert texts(page, ".reasons, .fell") == []


def test_trials_of_one_task_open_side_by_side(visit):
    outcomes = {"a": (True, 0.9), "b": (True, 0.1), "c": (False, 0.8)}
    trials = [
        episode(name, *outcome, [ShownTurn(reply=name)]) for name, outcome in outcomes.items()
    ]
    page = visit([*trials, episode("d", False, 0, task="other")])
    open_first(page)
    page.click("text=Compare 3 trials")
    expect(page.locator(".trial .reply pre")).to_have_text(["a", "c"])
    left, right = (column.bounding_box() for column in page.locator(".trial").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    page.get_by_label("Second trial").select_option("b")
    expect(page.locator(".trial .reply pre")).to_have_text(["a", "b"])
    page.locator(".trial button.failure").last.click()
    expect(page.locator(".trial .outcome")).to_have_text(["✓ Success", "✕ Failure"])

    page = visit([*trials, episode("d", False, 0, task="other")], at="#episode=d")
    page.wait_for_selector(".transcript")
    assert "Compare" not in page.inner_text("nav")


def test_the_focus_stays_on_next_and_returns_to_the_episodes_row(visit, tab):
    many = [episode(f"e{n}", True, 1 - n / 200, TURNS) for n in range(200)]
    page = visit(many, at="#search=such+file&episode=e149")  # The list builds only 100 rows.
    press(page, "nav a:text('Next')")
    expect(page.locator("#episode .row strong")).to_have_text("e150")
    expect(page.locator(":focus")).to_have_text("Next")
    press(page, "nav a")
    expect(page.locator(":focus strong")).to_have_text("e150")
    assert in_sight(page, ":focus strong")
    tab.keyboard.press("Enter")
    page.wait_for_selector(".transcript")
    tab.go_back()
    expect(page.locator(":focus strong")).to_have_text("e150")


def test_the_list_shows_where_a_search_matched(visit):
    result = {"role": "tool", "name": "get", "content": f"{'x' * 500} <b>Needle</b> {'y' * 500}"}
    turns = [ShownTurn(reply="Hello."), ShownTurn(reply="", messages=[result])]
    page = visit([episode("a", turns=turns), episode("b", task="needles")], at="#search=needle")
    assert ids(page) == "a b"
    assert texts(page, ".match") == [
        f"Turn 2, Result of get: …{'x' * 26} <b>Needle</b> {'y' * 115}…",
        "Task: needles",
    ]
    assert texts(page, ".match mark") == ["Needle", "needle"]


def test_a_search_that_is_given_up_leaves_no_trace(visit):
    page = visit(at="#search=such+file")
    assert ids(page) == "e3 e10"
    with paused_search(page):
        page.fill("#search", "bin")
        page.fill("#search", "such file")
        assert texts(page, "#status") == ["2 of 7 episodes, by confidence, descending"]
    press(page, "#sorts [value=id]")
    assert ids(page) == "e3 e10"
    page.fill("#search", "bin")
    assert ids(page) == "e2 e3"


def test_nothing_overflows_at_320_pixels(visit, tab):
    tab.set_viewport_size({"width": 320, "height": 640})
    long = [episode(name * 90, None, 0.5, TURNS * 30, reasons=[name * 90]) for name in "ab"]
    overflowing = """() => [...document.querySelectorAll("body, body *:not(svg, svg *, select)")]
        .filter(node => node.getBoundingClientRect().right > innerWidth && !node.closest(".preview")
            || node.scrollWidth > node.clientWidth + 1 && node.clientWidth
                && !node.matches(".preview"))
        .map(node => node.outerHTML.slice(0, 80))"""
    page = visit([*long, *EPISODES], at="#search=such")
    ids(page)
    assert page.evaluate(overflowing) == []
    page.click("text=aaa")
    page.wait_for_selector(".transcript")
    assert page.evaluate(overflowing) == []
    page.click("text=Compare")
    page.wait_for_selector(".trial")
    assert page.evaluate(overflowing) == []


def test_a_hit_is_scrolled_to_even_in_a_long_or_folded_text(visit):
    filler = "line\n" * 900
    opening = [{"role": "system", "content": f"{filler}policy\n{filler}"}]
    turns = [ShownTurn(reply=filler)] * 5 + [ShownTurn(reply="", observation=f"{filler}needle")]
    for words in ("needle", "policy"):
        page = visit([episode("a", turns=turns * 2, opening=opening)], at=f"#search={words}")
        open_first(page)
        assert in_sight(page, ".transcript mark")


def test_a_search_skips_a_prompt_that_every_episode_shares(visit):
    opening = [{"role": "system", "content": "Use ls or find."}]
    runs = [episode(w, turns=[ShownTurn(reply=w * 2)], opening=opening) for w in ("ls", "cat")]
    page = visit(runs, at="#search=ls")
    assert ids(page) == "ls"
    open_first(page)
    assert in_sight(page, ".reply mark") and page.is_hidden(".system")


def test_the_list_shows_the_question_without_what_surrounds_it(visit):
    schema = "Tables:\n" + "singer(id, name)\n" * 30
    page = visit([episode("a", statement=f"{schema}Question: How many\nsingers?")])
    assert texts(page, ".preview") == ["How many singers?"]
    rules = "You are careful.\n" * 30
    page = visit([episode(name, statement=f"{rules}Fix {name}.\nThanks.") for name in "abc"])
    assert texts(page, ".preview") == ["Fix a.", "Fix b.", "Fix c."]


def test_a_page_over_its_size_keeps_the_worst_mistakes_and_says_so(visit):
    noise = random.Random(0)
    turns = [[ShownTurn(reply=noise.randbytes(500).hex())] for _ in range(150)]
    page = visit([episode(f"e{n}", True, n / 150, turns[n]) for n in range(150)], megabytes=0.05)
    assert "lists 100 episodes without their transcripts" in page.inner_text("#notes")
    open_first(page)
    assert "left out" in page.inner_text(".transcript")
    press(page, "nav a")
    page.fill("#search", turns[49][0].reply[:20])
    assert ids(page) == "e49"


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (
            r'{"code": "if x:\n  print(\"\u00e9\")", "n": 1}',
            'code: """\n  if x:\n    print("é")\n  """\nn: 1',
        ),
        (
            '{"legs": [{"to": "JFK"}], "via": [], "x": ""}',
            'legs:\n  - to: "JFK"\nvia: []\nx: ""',
        ),
        (
            '{"a": "1", "b": 1, "c": 1.10, "d": "null", "e": null}',
            'a: "1"\nb: 1\nc: 1.10\nd: "null"\ne: null',
        ),
        ('{"a": ["x"], "b": {"1": "x"}}', 'a:\n  - "x"\nb:\n  1: "x"'),
        ('{"cut', '{"cut'),
        ("[" * 5000, "[" * 5000),
    ],
    ids=["code", "nested", "types", "list or object", "not JSON", "too deep"],
)
def test_a_tools_arguments_are_readable_and_keep_their_types(arguments, shown):
    assert shown_call("run", arguments).content == shown


def test_in_jupyterlab_before_and_after_the_notebook_is_trusted(browser, tmp_path):
    code = (
        "from agent_confidence.report.viewer import Page, ShownEpisode\n"
        f"Page('Runs', [ShownEpisode(**each) for each in {[e.model_dump() for e in EPISODES]}])"
    )
    saved = {"text/html": Page("Runs", EPISODES)._repr_html_()}
    cell = nbformat.v4.new_code_cell(code, outputs=[nbformat.v4.new_output("display_data", saved)])
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "a.ipynb")
    with jupyterlab(tmp_path) as address, browser.new_page() as lab:
        lab.set_default_timeout(120_000)
        lab.goto(address("a.ipynb"))
        assert "the notebook is not trusted" in lab.inner_text(".jp-OutputArea-output p")
        assert lab.locator(".jp-OutputArea iframe").count() == 0
        lab.wait_for_selector("text=| Idle")
        lab.click(".jp-InputPrompt")
        lab.keyboard.press("Control+Enter")
        page, notebook = lab.wait_for_selector("iframe").content_frame(), lab.url
        page.fill("#search", "such file")
        assert ids(page) == "e3 e10"
        page.click("#episodes a")
        page.wait_for_selector(".transcript")
        assert in_sight(page, ".transcript mark")
        lab.evaluate("history.back()")
        page.wait_for_selector("#list")
        assert ids(page) == "e3 e10" and lab.url == notebook


def test_a_confidence_is_a_probability_or_missing():
    html = Page("Runs", [episode("a", confidence=float("nan"))]).html()
    data = json.loads(html.split('type="application/json">')[1].split("</script>")[0])
    assert data["episodes"][0]["confidence"] is None
    with pytest.raises(ValidationError, match="between 0 and 1"):
        ShownTurn(reply="", confidence=1.5)


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path.name}: can't write the page"):
        Page("Runs", []).save(tmp_path)


def test_a_page_replaces_an_earlier_page_but_no_other_file(tmp_path):
    path = Page("First", []).save(tmp_path / "page.html")
    page = Page("Second", [])
    assert "Second" in page.save(path).read_text("utf-8")

    quotation = f"<pre>{page.html()[:200]!r}</pre>".encode()
    for content in (b"<!doctype html>\n<h1>My notes</h1>", b"\xff\xfe\0", b"", quotation):
        path.write_bytes(content)
        with pytest.raises(InputError, match="page.html: .* choose another name"):
            page.save(path)
        assert path.read_bytes() == content
