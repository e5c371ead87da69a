"""Logprob and HTC on worked examples. Expected values use plain arithmetic, not the library."""

from math import log, sqrt
from statistics import fmean, pstdev

import numpy as np
import pytest

from agent_confidence.features import METHODS
from synthetic import make_episode, make_states, make_turn

STEPS = ([0.5, 1.0], [0.2, 0.2, 0.8], [0.9, 0.6, 0.6, 0.3])


def features(method, turns):
    episode = make_episode(turns)
    return dict(zip(*METHODS[method].extract(episode, make_states(episode)), strict=True))


def entropy(*shares):
    return -sum(share * log(share) for share in shares)


def test_logprob_weighs_tokens_not_turns():
    found = features("logprob", [make_turn(step) for step in STEPS])
    assert found == pytest.approx({"token_probability_mean": 5.1 / 9})


def test_logprob_reads_the_sampled_token_and_htc_the_likeliest():
    sampled = [make_turn([0.5, 0.5], logprobs=[log(0.25), log(0.125)])]
    assert features("logprob", sampled)["token_probability_mean"] == pytest.approx(0.1875)
    assert features("htc", sampled)["first_top1"] == pytest.approx(0.5)


def test_all_48_htc_features_on_three_steps():
    top5 = (1 + 1 / 2 + 1 / 4 + 1 / 8 + 1 / 16) / 5  # as a multiple of the top-1 probability
    # The steps' mean top-1 probabilities are 0.75, 0.4 and 0.6: differences of -0.35 and 0.2.
    gradient = {"mean": -0.075, "std": 0.275, "max": 0.2, "min": -0.35, "change": 0.55}
    spread = [0.25 / 0.75, sqrt(0.08) / 0.4, sqrt(0.045) / 0.6]
    shapes = {
        "entropy": [
            entropy(1 / 3, 2 / 3),
            entropy(1 / 6, 1 / 6, 2 / 3),
            entropy(3 / 8, 1 / 4, 1 / 4, 1 / 8),
        ],
        "concentration": [4 / 3, 2, 1.5],
        "spread": spread,
        "volatility": spread,
        "skew": [0, 1 / sqrt(2), 0],
    }
    expected = {
        **{f"top1_gradient_{name}": value for name, value in gradient.items()},
        **{f"top5_gradient_{name}": top5 * value for name, value in gradient.items()},
        # Within steps only: 0.5 | 0, 0.6 | -0.3, 0, -0.3.
        "token_gradient_mean": 0.5 / 6,
        "token_gradient_std": sqrt(0.79 / 6 - (0.5 / 6) ** 2),
        "token_gradient_max": 0.6,
        "token_gradient_min": -0.3,
        **{
            f"{name}_variation": pstdev(shapes[name]) / fmean(shapes[name])
            for name in ("entropy", "concentration", "spread")
        },
        "top1_change": -0.15,
        "top5_change": -0.15 * top5,
        **{f"first_{name}": values[0] for name, values in shapes.items()},
        "first_top1": 0.75,
        "first_top5": 0.75 * top5,
        **{f"last_{name}": values[-1] for name, values in shapes.items()},
        "last_top1": 0.6,
        "last_top5": 0.6 * top5,
        **{f"{name}_mean": fmean(values) for name, values in shapes.items()},
        **{f"{name}_std": pstdev(values) for name, values in shapes.items()},
        "steps": 0.3,
        "first_tokens": 2,
        "last_tokens": 4,
        "tokens_mean": 3,
        "tokens_std": sqrt(2 / 3),
    }
    assert len(expected) == 48
    assert features("htc", [make_turn(step) for step in STEPS]) == pytest.approx(expected, abs=1e-6)


def test_htc_gradient_has_no_trend_before_three_steps():
    found = features("htc", [make_turn(step) for step in STEPS[:2]])
    assert found["top1_gradient_mean"] == pytest.approx(-0.35)
    assert found["top1_gradient_change"] == found["top1_gradient_std"] == 0


def test_htc_of_a_single_token_is_zero_wherever_undefined():
    found = features("htc", [make_turn([0.8])])
    nonzero = {name for name, value in found.items() if abs(value) > 1e-6}
    assert nonzero == {
        *(f"{at}_{name}" for at in ("first", "last") for name in ("top1", "top5", "tokens")),
        *("first_concentration", "last_concentration", "concentration_mean"),
        *("steps", "tokens_mean"),
    }


def test_a_floored_log_probability_counts_as_zero():
    turn = make_turn([1.0], top_logprobs=[[0.0, *np.full(4, -9999.0)]])
    assert features("htc", [turn])["first_top5"] == pytest.approx(0.2)
