"""Thresholds with a guarantee. The episodes given must be ones that the probe was not fitted on,
one for each group, and drawn as later ones will be."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import binom

from agent_confidence.errors import InputError
from agent_confidence.evaluation.arrays import as_confidences, as_labels
from agent_confidence.evaluation.population import NotEstimable

_GROWTH = 1.5


def stop_threshold(y: ArrayLike, lowest: ArrayLike, recall: float = 0.9) -> float:
    """Stop a run once its confidence is below this, to keep `recall` of the successes on average.

    `lowest` is each episode's lowest confidence at any turn, so the guarantee holds for whole
    episodes. This is conformal risk control (Angelopoulos et al., 2022) with the loss "a success
    was stopped". With too few successes it gives 0, which stops nothing.
    """
    _check_share("recall", recall)
    labels = as_labels(y)
    successes = np.sort(as_confidences(lowest, len(labels))[labels == 1])
    rank = math.floor((1 - recall) * (len(successes) + 1) + 1e-9)
    return float(successes[min(rank, len(successes)) - 1]) if rank and len(successes) else 0.0


def accept_threshold(
    y: ArrayLike, confidence: ArrayLike, risk: float = 0.1, certainty: float = 0.95
) -> float:
    """Accept a run whose confidence is above this: with `certainty`, at most `risk` of them fail.

    The most confident k episodes get an exact binomial test, for a few values of k that depend on
    their number alone, with Bonferroni's correction (Learn then Test; Angelopoulos et al., 2021).
    Raises `NotEstimable` where the episodes support no threshold.
    """
    _check_share("risk", risk)
    _check_share("certainty", certainty)
    labels = as_labels(y)
    confidences = as_confidences(confidence, len(labels))
    fewest = math.ceil(math.log(1 - certainty) / math.log(1 - risk))
    sizes = [len(labels)]
    while (smaller := int(sizes[-1] / _GROWTH)) >= fewest:
        sizes.append(smaller)
    descending = np.append(np.sort(confidences)[::-1], 0.0)
    for threshold in descending[sizes]:
        accepted = labels[confidences > threshold]
        if binom.cdf((accepted == 0).sum(), len(accepted), risk) <= (1 - certainty) / len(sizes):
            return float(threshold)
    best = labels[np.argsort(-confidences, kind="stable")][: sizes[-1]]
    raise NotEstimable(
        f"the data can't support a threshold for at most {100 * risk:g}% failures with "
        f"{100 * certainty:g}% confidence: of {len(labels)} held-out episodes, the {len(best)} "
        f"most confident include {(best == 0).sum()} failures. Even with none, it takes "
        f"{fewest} episodes or more."
    )


def risk_coverage(y: ArrayLike, confidence: ArrayLike) -> pd.DataFrame:
    """The `success_rate` among the most confident episodes, for each share kept (`coverage`).

    Episodes of equal confidence count with their mean outcome, so their order has no effect.
    """
    labels = pd.Series(as_labels(y), dtype=float)
    confidences = as_confidences(confidence, len(labels))
    outcomes = labels.groupby(confidences).transform("mean").to_numpy()[np.argsort(-confidences)]
    kept = np.arange(1, len(labels) + 1)
    return pd.DataFrame({"coverage": kept / len(kept), "success_rate": outcomes.cumsum() / kept})


def _check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{name} must lie between 0 and 1, such as 0.9, and not be {value}")
