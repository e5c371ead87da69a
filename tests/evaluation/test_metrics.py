import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import brier_score_loss, roc_auc_score

from agent_confidence.errors import InputError
from agent_confidence.evaluation import (
    NotEstimable,
    auroc,
    auroc_standard_error,
    base_rate_brier,
    brier,
    ece,
    reliability_bins,
)

Y = [0, 0, 1, 0, 1]
CONFIDENCE = [0.05, 0.3, 0.3, 0.9, 1.0]


def test_worked_example():
    assert auroc(Y, CONFIDENCE) == (1.5 + 3) / 6
    assert brier(Y, CONFIDENCE) == pytest.approx((0.0025 + 0.09 + 0.49 + 0.81 + 0) / 5)
    assert ece(Y, CONFIDENCE) == pytest.approx((0.05 + 2 * 0.2 + 2 * 0.45) / 5)


def test_agrees_with_scikit_learn_on_tied_confidences():
    rng = np.random.default_rng(0)
    confidence = rng.random(500).round(1)
    y = rng.random(500) < confidence
    assert auroc(y, confidence) == pytest.approx(roc_auc_score(y, confidence))
    assert brier(y, confidence) == pytest.approx(brier_score_loss(y, confidence))


def test_a_bin_holds_its_lower_edge_and_the_last_holds_one():
    edges = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
    assert reliability_bins([1] * 11, edges)["count"].tolist() == [1] * 9 + [2]


def test_empty_bins_have_no_means():
    bins = reliability_bins(Y, CONFIDENCE)
    assert bins.loc[9].tolist() == pytest.approx([0.9, 1, 2, 0.95, 0.5])
    assert bins["success_rate"].isna().tolist() == (bins["count"] == 0).tolist()


def test_the_base_rate_is_perfectly_calibrated_and_useless():
    assert ece(Y, [0.4] * 5) == pytest.approx(0)
    assert auroc(Y, [0.4] * 5) == 0.5
    assert base_rate_brier(0.4) == pytest.approx(brier(Y, [0.4] * 5))


def test_standard_error_at_chance_is_that_of_the_rank_sum_test():
    assert auroc_standard_error(0.5, 12, 30) == pytest.approx(((12 + 30 + 1) / 12 / 360) ** 0.5)


def test_standard_error_matches_a_simulation():
    rng = np.random.default_rng(0)
    y = np.arange(60) < 20
    shift = 2**0.5 * norm.ppf(0.75)
    areas = [auroc(y, rng.normal(size=60) + shift * y) for _ in range(1000)]
    assert auroc_standard_error(0.75, 20, 40) == pytest.approx(np.std(areas), rel=0.12)


def test_auroc_needs_both_outcomes():
    with pytest.raises(NotEstimable, match="0 of 2 episodes are successes"):
        auroc([0, 0], [0.1, 0.2])


@pytest.mark.parametrize("metric", [brier, ece])
@pytest.mark.parametrize(
    ("y", "confidence", "message"),
    [
        ([0, 1], [0.5, 1.5], "between 0 and 1: row 1 is 1.5"),
        ([0, 1], [np.nan, 1], "confidence must be finite: row 0"),
        ([0, 1], [[0.5], [0.5]], r"shape \(2,\), not \(2, 1\)"),
        ([0.2, 0.9], [0, 1], "y must be 0 .* row 0 is 0.2"),
        ([], [], "y is empty"),
    ],
)
def test_bad_arrays_are_named(metric, y, confidence, message):
    with pytest.raises(InputError, match=message):
        metric(y, confidence)
