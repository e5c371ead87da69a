"""A ridge regression for each part of the features, and a logistic regression over those."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import ridge_regression
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from agent_confidence.evaluation.folds import stratified_folds
from agent_confidence.evaluation.probe import INNER_FOLDS, LogOddsClassifier
from agent_confidence.evaluation.projection import Array
from agent_confidence.features.controls.tfidf import WORDS

PENALTIES = (30.0, 3.0, 0.3)
"""Ridge penalties, as multiples of a row's mean squared length."""
STACK_PENALTY = 10.0
"""1 / C of the logistic regression over the parts' standardised scores."""


def part_columns(names: Sequence[str]) -> Iterator[tuple[str, slice]]:
    """The columns of each part of features named `PART/FEATURE`. Those without are one part."""
    start = 0
    for part, members in groupby(name.rpartition("/")[0] or "all" for name in names):
        yield part, slice(start, start := start + sum(1 for _ in members))


class Ridge(NamedTuple):
    """One part's regression, at one or more penalties."""

    tfidf: TfidfTransformer | None
    mean: Array
    weights: Array
    """(penalties, width), applied to `x - mean`."""

    def scores(self, X: Array) -> Array:
        """(rows, penalties)"""
        values = self.tfidf.transform(X).toarray() if self.tfidf else X
        return (values - self.mean) @ self.weights.T


class Stack(LogOddsClassifier):
    """Stacked generalisation (Wolpert, 1992), with weights that can't be negative (Breiman, 1996).

    Four inner folds choose each part's penalty, and their out-of-fold scores fit the logistic
    regression that weighs the parts and calibrates their sum.

    Parameters
    ----------
    names : of the features, as `PART/FEATURE`. The part `words` holds counts, for TF-IDF.
    random_state : seeds the inner folds.

    Attributes
    ----------
    ridges_ : each part's `Ridge`, refitted on all rows, with the stack's weight folded in.
    penalties_, shares_ : each part's penalty, and the weight of its standardised score.
    bias_ : the log-odds are this plus the parts' scores.
    """

    def __init__(self, names: Sequence[str], random_state: int = 0) -> None:
        self.names = names
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on (rows, width) features. Rows with the same group share an inner fold."""
        features, y = validate_data(self, X, y, dtype=(np.float64, np.float32))
        labels = self._encode(y)
        folds = stratified_folds(labels, groups, INNER_FOLDS, self.random_state)
        parts = {part: features[:, columns] for part, columns in part_columns(self.names)}
        self.penalties_, chosen = {}, []
        for part, values in parts.items():
            scores = np.empty((len(labels), len(PENALTIES)))
            for fold in np.unique(folds):
                train = folds != fold
                ridge = fit_ridge(part, values[train], labels[train], PENALTIES)
                scores[~train] = ridge.scores(values[~train])
            best = int((labels @ StandardScaler().fit_transform(scores)).argmax())  # Correlation.
            self.penalties_[part] = PENALTIES[best]
            chosen.append(scores[:, best])

        scaler = StandardScaler()
        shares, intercept = _weigh(scaler.fit_transform(np.column_stack(chosen)), labels)
        self.shares_ = dict(zip(parts, shares, strict=True))
        self.bias_ = float(intercept - (shares / scaler.scale_) @ scaler.mean_)
        self.ridges_ = {}
        for (part, values), factor in zip(parts.items(), shares / scaler.scale_, strict=True):
            ridge = fit_ridge(part, values, labels, [self.penalties_[part]])
            self.ridges_[part] = ridge._replace(weights=factor * ridge.weights)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """(rows,) calibrated log-odds of success."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=(np.float64, np.float32), reset=False)
        parts = part_columns(self.names)
        scores = [self.ridges_[part].scores(features[:, at])[:, 0] for part, at in parts]
        return self.bias_ + np.sum(scores, axis=0)


def fit_ridge(part: str, X: Array, labels: NDArray[np.int64], penalties: Sequence[float]) -> Ridge:
    tfidf = TfidfTransformer(sublinear_tf=True) if part == WORDS else None
    values = tfidf.fit_transform(X).toarray() if tfidf else X
    scaler = StandardScaler(with_std=tfidf is None, copy=False)
    standard = scaler.fit_transform(np.array(values, dtype=np.float64))
    alphas = np.multiply(penalties, np.vdot(standard, standard) / len(X) or 1)
    targets = np.tile((labels - labels.mean())[:, None], len(penalties))
    weights = ridge_regression(standard, targets, alphas, solver="cholesky")
    weights = weights.reshape(len(penalties), -1) / (1 if tfidf else scaler.scale_)
    return Ridge(tfidf, scaler.mean_, weights)


def _weigh(scores: Array, labels: NDArray[np.int64]) -> tuple[Array, float]:
    """L2 logistic regression with weights of 0 or more."""

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        weights, logits = parameters[1:], parameters[0] + scores @ parameters[1:]
        loss = np.sum(np.logaddexp(0, logits) - labels * logits)
        errors = expit(logits) - labels
        gradient = np.append(errors.sum(), errors @ scores + STACK_PENALTY * weights)
        return float(loss + STACK_PENALTY * weights @ weights / 2), gradient

    bounds = [(None, None)] + [(0, None)] * scores.shape[1]
    options = {"ftol": 1e-14, "gtol": 1e-8}
    start = np.zeros(len(bounds))
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options).x
    return found[1:], float(found[0])
