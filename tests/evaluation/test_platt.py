from math import log

import numpy as np
import pytest

from agent_confidence.errors import InputError
from agent_confidence.evaluation import fit_platt

LOGITS = np.repeat([0.0, 1.0], 4)
LABELS = np.array([1, 0, 0, 0, 1, 1, 1, 0])


def test_two_levels_are_mapped_to_their_success_rates():
    assert fit_platt(LOGITS, LABELS) == pytest.approx((2 * log(3), -log(3)), abs=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_the_logits_scale_and_offset_do_not_matter(scale):
    logits = 3 + scale * LOGITS
    np.testing.assert_allclose(fit_platt(logits, LABELS)(logits[[0, -1]]), [0.25, 0.75], atol=1e-6)


@pytest.mark.parametrize("logits", [[3, 0, 1, 2], [5, 5, 5, 5], [0.3, 0.1 + 0.2, 0.3, 0.3]])
def test_logits_that_do_not_rise_with_success_give_the_base_rate(logits):
    assert fit_platt(logits, [0, 1, 0, 0]) == pytest.approx((0, -log(3)))


def test_separated_outcomes_get_platts_targets():
    platt = fit_platt([-1] * 8 + [1] * 3, [0] * 8 + [1] * 3)
    np.testing.assert_allclose(platt([-1, 1]), [1 / 10, 4 / 5], atol=1e-6)


def test_one_outcome_is_refused():
    with pytest.raises(InputError, match="3 of 3 rows are successes"):
        fit_platt([1, 2, 3], [1, 1, 1])
