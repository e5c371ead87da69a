import numpy as np
import pytest
from scipy.special import expit

from agent_confidence.errors import InputError
from agent_confidence.evaluation import (
    NotEstimable,
    accept_threshold,
    risk_coverage,
    stop_threshold,
)


def test_the_stop_threshold_by_worked_values():
    lowest = np.arange(1, 20) / 20
    assert stop_threshold([1] * 19 + [0], [*lowest, 0.01]) == 0.1  # The 2nd: 0.1 × (19 + 1).
    assert stop_threshold([1] * 9, lowest[:9]) == 0.05
    assert stop_threshold([1] * 8, lowest[:8]) == stop_threshold([0], [0.5]) == 0
    with pytest.raises(InputError, match="recall must lie between 0 and 1"):
        stop_threshold([1], [0.5], 90)


@pytest.mark.parametrize("successes", [12, 29, 100])
def test_stopping_keeps_its_share_of_whole_episodes_where_a_rule_for_turns_does_not(successes):
    rng = np.random.default_rng(successes)
    later = rng.beta(4, 2, (20_000, 5)).min(axis=1)
    kept, kept_by_turn = [], []
    for _ in range(1000):
        turns = rng.beta(4, 2, (successes, 5))
        kept.append((later >= stop_threshold(np.ones(successes), turns.min(axis=1))).mean())
        kept_by_turn.append((later >= stop_threshold(np.ones(turns.size), turns.ravel())).mean())
    margin = 3 * np.std(kept) / np.sqrt(1000) + 0.005
    assert 0.9 - margin <= np.mean(kept) <= 0.9 + 1 / (successes + 1) + margin
    assert np.mean(kept_by_turn) < 0.7


@pytest.mark.parametrize(("spread", "digits"), [(3, 9), (3, 1), (1.2, 9)])
def test_the_accepted_runs_fail_no_more_than_promised(spread, digits):
    rng = np.random.default_rng(0)

    def runs(count):
        logits = rng.normal(0.5, spread, count)
        return expit(logits), expit(2 * logits).round(digits)  # Overconfident, which is allowed.

    chances, later = runs(50_000)
    broken = offered = 0
    for _ in range(300):
        chance, confidence = runs(600)
        try:
            threshold = accept_threshold(rng.random(600) < chance, confidence)
        except NotEstimable:
            continue
        offered += 1
        broken += 1 - chances[later > threshold].mean() > 0.1
    assert broken <= 0.05 * 300 and offered >= (250 if (spread, digits) == (3, 9) else 1)


def test_accepting_by_worked_values():
    assert accept_threshold([1] * 29, np.linspace(0.5, 1, 29)) == 0  # 0.9 ** 29 < 0.05
    with pytest.raises(NotEstimable, match="28 held-out.*0 failures.*29 episodes or more"):
        accept_threshold([1] * 28, np.linspace(0.5, 1, 28))
    with pytest.raises(NotEstimable, match="can't support"):
        accept_threshold([1, 0] * 200, np.linspace(0, 1, 400))


def test_risk_against_coverage_shares_out_ties():
    curve = risk_coverage([0, 1, 0, 1], [0.1, 0.5, 0.5, 0.9])
    assert curve.values.tolist() == [[0.25, 1], [0.5, 0.75], [0.75, 2 / 3], [1, 0.5]]
