"""Labelling in Chromium: the keys, what is stored, the random sample, and the exported CSV."""

import csv

import pytest
from playwright.sync_api import expect

from agent_confidence.errors import Notice
from agent_confidence.importers import read_runs
from agent_confidence.own_runs import view
from agent_confidence.report.viewer import Page, ShownTurn
from agent_confidence.report.viewer.orders import keeping_order, random_order, useful_order
from agent_logs import POEM, write_runs
from viewer_pages import TURNS, episode, ids, open_first, paused_search, press, texts

UNLABELLED = [
    episode(name, None, 0.1 + n / 10, TURNS, task=name) for n, name in enumerate("abcdef")
]
SHUFFLED = [UNLABELLED[index].id for index in random_order(UNLABELLED)]


def label(tab, *steps):
    """For each step, wait until the episode with that id is open, and then press that key."""
    for name, key in steps:
        expect(tab.locator("#episode:visible .row strong")).to_have_text(name)
        tab.keyboard.press(key)


def export(page, tab, path, button="#export-all"):
    with tab.expect_download() as download:
        page.click(button)
    download.value.save_as(path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_one_key_labels_and_moves_on_and_can_be_undone(visit, tab):
    page = visit(UNLABELLED)
    assert texts(page, "#shortcuts .count") == ["6", "?", "?", "?"]
    page.locator("#search").press_sequentially("s")  # Typing labels nothing.
    open_first(page)
    label(tab, ("a", "s"), ("b", "Shift+F"), ("c", "s"), ("d", "u"), ("c", "Control+s"))
    label(tab, ("c", "j"), ("d", "k"), ("c", "Escape"))
    expect(page.locator("#totals")).to_have_text(
        "6 episodes · 1 failed · 1 succeeded · 4 unlabelled"
    )
    assert texts(page, "#episodes .outcome")[:3] == ["✓ Success", "✕ Failure", "? Unlabelled"]
    assert texts(page, ":focus strong") == ["c"]


def test_a_searched_list_shows_a_new_label_without_searching_again(visit, tab):
    page = visit(UNLABELLED, at="#search=such+file&outcome=unlabelled")
    open_first(page)
    label(tab, ("a", "f"))
    with paused_search(page):
        label(tab, ("b", "Escape"))
        assert texts(page, "#episodes strong") == list("bcdef")
        page.select_option("#outcome", "failure")
        assert texts(page, "#episodes :is(strong, .outcome)") == ["a", "✕ Failure"]


def test_the_key_for_the_next_episode_waits_for_a_search_to_end(visit, tab):
    page = visit(UNLABELLED)
    with paused_search(page):
        page.fill("#search", "such file")
        page.click("#episodes a")
        label(tab, ("a", "j"))
    expect(page.locator("#episode .row strong")).to_have_text("b")


def test_a_key_that_is_held_down_labels_one_episode(visit, tab):
    page = visit(UNLABELLED)
    open_first(page)
    tab.keyboard.down("f")
    expect(page.locator("#episode .row strong")).to_have_text("b")
    tab.keyboard.down("f")
    tab.keyboard.up("f")
    tab.keyboard.press("Escape")
    assert "1 failed" in page.inner_text("#totals")


def test_labels_survive_a_reload_and_stay_with_their_page(visit, tab):
    open_first(visit(UNLABELLED))
    label(tab, ("a", "f"), ("b", "Escape"))
    tab.reload()
    assert "1 failed" in tab.inner_text("#totals")

    other_runs = [each.model_copy(update={"turns": TURNS[:2]}) for each in UNLABELLED]
    assert "failed" not in visit(other_runs).inner_text("#totals")
    assert "failed" not in visit(UNLABELLED, title="Another").inner_text("#totals")
    scored_again = [each.with_confidence(0.5, None) for each in reversed(UNLABELLED)]
    assert "1 failed" in visit(scored_again).inner_text("#totals")


def test_two_tabs_keep_each_others_labels(visit, tab):
    page = visit(UNLABELLED)
    with tab.context.new_page() as other:
        other.goto(f"{tab.url}#episode=f")
        open_first(page)
        label(other, ("f", "s"))
        page.wait_for_function("() => localStorage.length === 1")
        label(tab, ("a", "f"))
        expect(other.locator("#totals")).to_contain_text("1 failed · 1 succeeded")


def test_a_given_label_can_be_overruled_and_restored(visit, tab):
    page = visit([episode("a", True, 0.5)])
    assert page.is_hidden("#labelling")
    open_first(page)
    label(tab, ("a", "f"))
    expect(page.locator("#episodes .note")).to_have_text("your label, in place of success")
    open_first(page)
    page.click("text=Remove my label")
    expect(page.locator("#episode .outcome")).to_have_text("✓ Success")


def test_the_export_is_read_back_as_the_same_labels(visit, tab, tmp_path):
    names = ["=1+1", "'=1+1", "-5", "+5", "@a", "007", "7", "7.0", "1e3", "true", "id", "'a"]
    names += ['a,"b";c', "é😀", "two\nlines", " spaced ", "left out"]
    log = write_runs(tmp_path / "runs.jsonl", [{"id": name, "messages": POEM} for name in names])
    page = visit(view(log))
    listed = texts(page, "#episodes strong")
    assert sorted(listed) == sorted(run.id for run in read_runs(log)) and len(listed) == len(names)
    expected = {name: n % 2 == 0 for n, name in enumerate(listed)} | {"left out": None}
    open_first(page)
    label(tab, *[(name, {True: "s", False: "f", None: "j"}[expected[name]]) for name in listed])
    tab.keyboard.press("Escape")

    rows = export(page, tab, tmp_path / "labels.csv")
    assert not any(row["id"].lstrip().startswith(tuple("=+-@")) for row in rows)
    with pytest.warns(Notice, match="16 of 16 labels are not from a random sample"):
        runs = read_runs(log, tmp_path / "labels.csv")
    assert {run.id: run.success for run in runs} == expected


def test_only_the_unbroken_start_of_the_random_order_is_for_an_estimate(visit, tab, tmp_path):
    first, second, third, fourth, fifth, _ = SHUFFLED
    page = visit(UNLABELLED, at=f"#episode={first}")
    label(tab, (first, "f"))
    page.goto(tab.url.split("#")[0] + "#")
    assert page.is_hidden("#export-sample")  # A chosen label is no sample, wherever it falls.

    page.click("#label-random")
    expect(page.locator("#episode .row .confidence")).to_have_text("hidden")
    assert texts(page, "#episode :is(.value, figure, .reasons, .fall)") == []
    label(tab, (second, "s"), (third, "j"), (fourth, "s"), (fifth, "Escape"))
    assert "Random sample: 2 episodes, of which 1 failed." in page.inner_text("#sample")
    assert "was skipped" in page.inner_text("#sample")
    rows = export(page, tab, tmp_path / "labels.csv")
    assert {row["id"]: (row["source"], row["for_estimate"]) for row in rows} == {
        first: ("chosen", "true"),
        second: ("random", "true"),
        fourth: ("random", "false"),
    }

    page.click("#label-random")
    label(tab, (third, "f"), (fifth, "Escape"))
    rows = export(page, tab, tmp_path / "sample.csv", "#export-sample")
    assert [row["id"] for row in rows] == SHUFFLED[:4]


def test_the_useful_order_passes_over_what_has_a_label(visit, tab):
    page = visit([*UNLABELLED[:5], episode("given", True, 0.5)], at="#episode=d")
    label(tab, ("d", "s"), ("e", "Escape"))
    press(page, "#label-useful")
    label(tab, ("e", "f"), ("c", "Escape"))
    assert ids(page) == "e d c b a given"


def test_a_notebook_says_that_it_cannot_store_labels_and_still_exports(visit, tab, tmp_path):
    page = visit(UNLABELLED, notebook=True)
    open_first(page)
    page.click("#episode button.failure")
    expect(page.locator(".progress")).to_contain_text("Export them before you leave")
    press(page, "nav a")
    [row] = export(page, tab, tmp_path / "labels.csv")
    assert (row["id"], row["success"]) == ("a", "false")


def useful_ids(episodes, calibrated=True):
    return " ".join(episodes[index].id for index in useful_order(episodes, calibrated))


def test_the_useful_order_spreads_over_tasks_and_outcomes():
    confidences = {"a1": 0.5, "a2": 0.55, "b1": 0.3, "c1": 0.99, "d1": 0.6}
    scored = [episode(name, None, value, task=name[0]) for name, value in confidences.items()]
    scored.append(episode("d2", True, 0.5, task="d"))
    assert useful_ids(scored) == "a1 b1 c1 a2 d1 d2"
    assert useful_ids(scored, calibrated=False) == "b1 c1 a1 d1 a2 d2"

    fine, failed = ShownTurn(reply=""), ShownTurn(reply="", error=True)
    turns = {"short": [fine], "middling": [fine] * 2, "long": [fine] * 9, "error": [failed]}
    unscored = [episode(name, turns=each, task=name) for name, each in turns.items()]
    assert useful_ids(unscored) == "error short long middling"


def test_the_random_order_depends_on_the_ids_alone():
    others = [episode(each.id, True, 0.1) for each in reversed(UNLABELLED)]
    assert [others[index].id for index in random_order(others)] == SHUFFLED != sorted(SHUFFLED)


def test_a_page_over_its_size_keeps_the_next_episodes_to_label():
    episodes = [episode(str(n), None, n / 300, task=str(n)) for n in range(300)]
    orders = useful_order(episodes, True), random_order(episodes)
    kept = keeping_order(episodes, *orders)
    assert sorted(kept) == list(range(300))
    assert {*orders[0][:10], *orders[1][:10], *range(10)} <= set(kept[:30])


def test_confidences_that_are_not_calibrated_are_marked(visit):
    page = visit(Page("Runs", UNLABELLED, calibrated=False))
    assert "not calibrated" in page.inner_text("#totals")
    open_first(page)
    assert texts(page, "#episode .note") == ["not calibrated"]
