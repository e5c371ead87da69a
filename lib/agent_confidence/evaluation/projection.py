"""Standardisation and exact PCA as one linear map, by the cheapest route for the data's shape."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.sparse.linalg import eigsh
from sklearn.preprocessing import StandardScaler

Array = NDArray[np.float64]

LANCZOS_RATIO = 24
"""Lanczos beats a dense solver once a matrix has this many rows for each wanted eigenvector."""


class Projection(NamedTuple):
    """x -> ((x - mean) / scale) @ axes."""

    mean: Array
    scale: Array
    axes: Array | None
    """(width, components); None where the standardised features are used as they are."""

    def pull_back(self, weights: Array) -> Array:
        """(..., components) weights as (..., width) weights that apply to `x - mean`."""
        return (weights if self.axes is None else weights @ self.axes.T) / self.scale


def fit_projection(X: NDArray[np.floating], n_components: int | None) -> tuple[Projection, Array]:
    """The map fitted on (rows, width) values, and those rows mapped.

    It keeps min(n_components, rows - 1, width) components. One without variance is all zeros.
    """
    scaler = StandardScaler(copy=False)
    standard = scaler.fit_transform(np.array(X, dtype=np.float64))
    rows, width = standard.shape
    if n_components is None and width <= rows:
        return Projection(scaler.mean_, scaler.scale_, None), standard

    # Without PCA, wide data keeps every component: an L2 fit lies in their span and ignores
    # rotations, so it is the same fit on far fewer columns.
    count = max(1, min(n_components or rows, rows - 1, width))
    if width <= rows:
        _, axes = _leading_eigenpairs(standard.T @ standard, count)
        scores = standard @ axes
    else:
        squares, left = _leading_eigenpairs(standard @ standard.T, count)
        singular = np.sqrt(squares)
        axes = standard.T @ (left / np.where(singular > 0, singular, 1))
        scores = left * singular
    return Projection(scaler.mean_, scaler.scale_, axes), scores


def _leading_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    """Largest first. A pair that is only rounding error is returned as zeros."""
    size = len(gram)
    if size >= LANCZOS_RATIO * max(count, 64) and gram.any():
        start = np.random.default_rng(0).normal(size=size)
        values, vectors = eigsh(gram, count, which="LA", v0=start)
    else:
        values, vectors = eigh(gram, subset_by_index=(size - count, size - 1), check_finite=False)
    order = np.argsort(-values, kind="stable")
    values, vectors = values[order], vectors[:, order]
    real = values > max(values[0], 1) * size * np.finfo(np.float64).eps
    return values * real, vectors * real
