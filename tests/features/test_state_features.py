"""LTD and ARP on worked examples in a plane, made of 3-4-5 triangles."""

from math import nan, sqrt

import numpy as np
import pytest

from agent_confidence.episode import States
from agent_confidence.features import METHODS
from synthetic import make_episode, make_turn

MISSING = (nan, nan)
PATH = [  # observation, reasoning, commitment, action
    [(1, 0), (0, 2), (0, 6), (3, 4)],
    [(4, 3), MISSING, (0, 4), (0, 8)],
    [(6, 8), (3, 4), (-3, 4), (6, 0)],
]


def features(method, path, drift=(0.2, 0.3, 0.7)):
    turns = [make_turn(reasoning=r != MISSING, commitment=c != MISSING) for _, r, c, _ in path]
    last = np.array(path, dtype=np.float32)
    states = States(
        layers=(1, 2),
        residuals=np.stack([last + 100, last], axis=2),
        action_means=np.zeros((len(path), 2, 2), dtype=np.float32),
        drift=np.array(drift[: len(path)], dtype=np.float32),
    )
    return dict(zip(*METHODS[method].extract(make_episode(turns), states), strict=True))


def test_arp_is_the_mean_action_state_of_the_last_layer():
    assert features("arp", PATH) == {"state_0": 3, "state_1": 4}


def test_all_28_ltd_features_on_three_turns():
    expected = {
        "reasoning_dcos_mean": (1 + 0) / 2,
        "reasoning_dcos_final": 0,
        "reasoning_drel_mean": (sqrt(5) + 0.5) / 2,
        "reasoning_drel_final": 0.5,
        "commitment_dcos_mean": (0 + 18 / 25) / 2,
        "commitment_dcos_final": 18 / 25,
        "commitment_drel_mean": (2 + 1.2) / 2,
        "commitment_drel_final": 1.2,
        "action_dcos_mean": (0.2 + 0 + 1.6) / 3,
        "action_dcos_final": 1.6,
        "action_drel_mean": (sqrt(13) / 6 + 1 + sqrt(97) / 5) / 3,
        "action_drel_final": sqrt(97) / 5,
        "feedback_dcos_mean": (0.04 + 0.2) / 2,
        "feedback_dcos_final": 0.2,
        "feedback_drel_mean": (sqrt(2) / 5 + 0.75) / 2,
        "feedback_drel_final": 0.75,
        "reasoning_missing": 0,
        "commitment_missing": 0,
        "action_missing": 0,
        "feedback_missing": 0,
        "progress_cosine_mean": 0.4,
        "progress_cosine_std": 0.4,
        "progress_cosine_min": 0,
        "progress_cosine_max": 0.8,
        "progress_dcos_slope": 1 - 0.2,
        "progress_drel_slope": 10 / 8 - 5 / 5,
        "drift_mean": 0.4,
        "path_efficiency": 5 / (5 + 10),
    }
    assert len(expected) == 28
    assert features("ltd", PATH) == pytest.approx(expected, abs=1e-6)


def test_slope_is_least_squares_and_not_last_minus_first():
    # d_rel is 1, 3, 0.5 and 1, whose least-squares slope is -1.25 / 5.
    path = [[(1, 0), (1, 0), (1, 0), (x, 0)] for x in (1, 2, 8, 12, 24)]
    found = features("ltd", path, drift=[0.5] * 5)
    assert found["progress_drel_slope"] == pytest.approx(-0.25)
    assert found["path_efficiency"] == pytest.approx(1)


def test_one_bare_turn_has_only_its_flags_and_drift():
    found = features("ltd", [[(1, 0), MISSING, MISSING, (3, 4)]])
    flags = {f"{name}_missing": 1 for name in ("reasoning", "commitment", "action", "feedback")}
    nonzero = {name: value for name, value in found.items() if value}
    assert nonzero == pytest.approx(flags | {"drift_mean": 0.2})


def test_final_value_is_that_of_the_last_turn_with_the_transition():
    found = features("ltd", PATH[:2])
    assert found["reasoning_drel_final"] == pytest.approx(sqrt(5))
    assert found["progress_drel_slope"] == 0


def test_a_state_that_stands_still_at_zero_gives_finite_features():
    found = features("ltd", [[(0, 0)] * 4] * 2)
    assert found["action_dcos_mean"] == found["action_drel_mean"] == found["path_efficiency"] == 0
