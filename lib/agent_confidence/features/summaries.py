"""Summaries of a series. One that is undefined, for want of values, is 0."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]

EPSILON = 1e-8


def _slope(series: Series) -> float:
    steps = np.arange(len(series)) - (len(series) - 1) / 2
    return float(steps @ series / (steps @ steps)) if len(series) > 1 else 0.0


_SUMMARIES: dict[str, Callable[[Series], float]] = {
    "mean": np.mean,
    "std": np.std,
    "min": np.min,
    "max": np.max,
    "final": lambda series: series[-1],
    "change": lambda series: series[-1] - series[0],
    "variation": lambda series: series.std() / (series.mean() + EPSILON),
    "slope": _slope,
}


def summarize(name: str, series: Series, *summaries: str) -> dict[str, float]:
    """The named summaries of a series, each under `NAME_SUMMARY`."""
    return {
        f"{name}_{summary}": float(_SUMMARIES[summary](series)) if len(series) else 0.0
        for summary in summaries
    }
