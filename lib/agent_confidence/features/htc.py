"""Holistic Trajectory Calibration: 48 features of the token probabilities, a step being a turn.

Zhang, Xiong and Wu, "Agentic Confidence Calibration", arXiv 2601.15778.
"""

import numpy as np

from agent_confidence.episode import Episode, States
from agent_confidence.features.method import Method
from agent_confidence.features.summaries import EPSILON, Series, summarize

_SHAPES = ("entropy", "concentration", "spread", "volatility", "skew")
_LEVELS = ("top1", "top5")


def trajectory_confidence(episode: Episode, states: States) -> dict[str, float]:
    candidates = [np.exp(turn.top_logprobs) for turn in episode.turns]  # each (tokens, 5)
    steps = [_step_statistics(probabilities) for probabilities in candidates]
    series = {name: np.array([step[name] for step in steps]) for name in steps[0]}
    within_steps = np.concatenate([np.diff(probabilities[:, 0]) for probabilities in candidates])
    lengths = np.array([len(probabilities) for probabilities in candidates], dtype=np.float64)

    features: dict[str, float] = {}
    for name in _LEVELS:
        gradient = np.diff(series[name])
        features |= summarize(f"{name}_gradient", gradient, "mean", "std", "max", "min", "change")
    features |= summarize("token_gradient", within_steps, "mean", "std", "max", "min")
    for name in ("entropy", "concentration", "spread"):
        features |= summarize(name, series[name], "variation")
    for name in _LEVELS:
        features |= summarize(name, series[name], "change")

    for position, step in (("first", steps[0]), ("last", steps[-1])):
        features |= {f"{position}_{name}": step[name] for name in _SHAPES + _LEVELS}

    for name in _SHAPES:
        features |= summarize(name, series[name], "mean", "std")

    features |= {"steps": len(steps) / 10, "first_tokens": lengths[0], "last_tokens": lengths[-1]}
    return features | summarize("tokens", lengths, "mean", "std")


def _step_statistics(candidates: Series) -> dict[str, float]:
    top1 = candidates[:, 0]
    mean, std = top1.mean(), top1.std()
    shares = top1 / (top1.sum() + EPSILON)
    spread = std / (mean + EPSILON)
    return {
        "entropy": -(shares * np.log(shares + EPSILON)).sum(),
        "concentration": top1.max() / (mean + EPSILON),
        "spread": spread,
        "volatility": spread,  # HTC counts this one quantity under both names.
        "skew": (((top1 - mean) / (std + EPSILON)) ** 3).mean(),
        "top1": mean,
        "top5": candidates.mean(),
    }


METHOD = Method("htc", "HTC", trajectory_confidence)
