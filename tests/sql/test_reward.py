from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_confidence.envs.sql.reward import reward


def rows(values):
    return [(value,) for value in values]


@pytest.mark.parametrize(
    ("answer", "gold", "expected"),
    [
        ("", "", 1),
        ("abc", "abc", 1),
        ("", "a", 0),
        ("a", "", 0),
        ("x", "a", 0),
        ("a", "abc", 0.33),
        ("aab", "ab", 0.67),
        ("aa", "aaaa", 0.5),
        ("cba", "abc", -1),
        ("acb", "abc", 0.33),  # two pairs agree and one doesn't
        ("acbx", "abc", 0.25),  # 1/3 of 3/4
        ("aba", "aab", -0.5),  # one discordant pair; tau-b divides by the two untied ones
        ([1], [1.0], 0),
        (["1"], [1], 0),
        ([Decimal("1.50")], [Decimal("1.5")], 0),
        ([None], [None], 1),
        (range(199), range(200), 0.99),
        (range(299), range(300), 1),  # rounding forgives one row in 300
    ],
)
def test_worked_values(answer, gold, expected):
    assert reward(rows(answer), rows(gold)) == expected


def test_the_order_of_columns_counts():
    assert reward([(1, "a")], [("a", 1)]) == 0


def by_definition(answer, gold):
    shared, union = Counter(answer) & Counter(gold), Counter(answer) | Counter(gold)
    if not union:
        return 1
    x, y = (
        [value for i, value in enumerate(side) if side[:i].count(value) < shared[value]]
        for side in (answer, gold)
    )
    signs = [
        ((x[i] > x[j]) - (x[i] < x[j]), (y[i] > y[j]) - (y[i] < y[j]))
        for i in range(len(x))
        for j in range(i)
    ]
    untied = sum(a != 0 for a, _ in signs)
    tau = sum(a * b for a, b in signs) / untied if untied else 1
    return tau * shared.total() / union.total()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("abcd", max_size=8), st.text("abcd", max_size=8))
def test_agrees_with_the_definition(answer, gold):
    expected = by_definition(answer, gold)
    assert reward(rows(answer), rows(gold)) == pytest.approx(expected, abs=0.00501)
