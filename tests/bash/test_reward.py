"""The reward's formula, on worked values."""

import math

import pytest

from agent_confidence.envs.bash.reward import Outcome, changes_between, reward, similarity

A, B, C = (("/a", "added"), ("/b", "added"), ("/c", "deleted"))


def test_changes_are_additions_deletions_and_modifications():
    before = {"/same": "1", "/gone": "2", "/edited": "3"}
    after = {"/same": "1", "/edited": "4", "/new": "5"}
    assert changes_between(before, after) == {
        ("/gone", "deleted"): None, ("/edited", "modified"): "4", ("/new", "added"): "5",
    }  # fmt: skip


def test_similarity_is_the_cosine_with_smoothed_idf():
    rare = math.log(3 / 2) + 1
    assert similarity("red fox", "red hen") == pytest.approx(1 / (1 + rare**2))
    assert similarity("Red\nfox\n", "fox, red") == pytest.approx(1)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("", "", 1), ("3\n", "3\n", 1), ("3\n", "4\n", 0), ("3\n", "3", 0), ("", "word", 0)],
)
def test_without_words_it_is_equality(first, second, expected):
    assert similarity(first, second) == expected


@pytest.mark.parametrize(
    ("changes", "output", "expected"),
    [
        ({A: "1", B: "2", C: None}, "red fox", 1),
        ({A: "1", B: "2"}, "red fox", 0.72),  # 0.33 (1 - erf 1) = 0.05
        ({A: "1"}, "red fox", 0.67),  # 0.33 (1 - erf 2) = 0.00
        ({A: "1", B: "x", C: None}, "red fox", 0.89),  # 0.33 * 2/3 = 0.22
        ({A: "1", B: "2", C: None}, "red hen", 0.78),  # 0.33 * 0.336 = 0.11
        ({A: "x"}, "", 0.01),
        ({}, "", 0.34),
    ],
)
def test_the_three_terms(changes, output, expected):
    assert (
        reward(Outcome(changes, output), Outcome({A: "1", B: "2", C: None}, "red fox")) == expected
    )


def test_the_output_of_a_stopped_command_matches_nothing():
    silent, stopped = Outcome({}, ""), Outcome({}, "", finished=False)
    assert reward(silent, stopped) == reward(stopped, silent) == reward(stopped, stopped) == 0.67
