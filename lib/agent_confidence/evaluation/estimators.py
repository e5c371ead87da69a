"""The estimator that each method's features get."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from agent_confidence.evaluation.probe import Probe
from agent_confidence.evaluation.stack import Stack
from agent_confidence.features import Method


class ShuffledProbe(Probe):
    """A `Probe` whose training labels are shuffled first. It is scored on the true ones."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        shuffled = np.random.default_rng(self.random_state).permutation(np.asarray(y))
        return super().fit(X, shuffled, groups)


def make_probe(method: Method, names: Sequence[str]) -> Probe | Stack:
    """An unfitted probe for a method whose features have these names."""
    if method.probe == "stack":
        return Stack(tuple(names))
    return (ShuffledProbe if method.probe == "shuffled" else Probe)(method.n_components)
