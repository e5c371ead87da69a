"""A probe that learns which tokens to look at."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.utils.validation import check_is_fitted, validate_data

from agent_confidence.errors import InputError
from agent_confidence.evaluation.probe import LogOddsClassifier
from agent_confidence.evaluation.projection import Array

_NEGLIGIBLE = 1e-25  # A product near float32's least number takes several times as long.


class AttentionProbe(LogOddsClassifier):
    """Logistic regression on a weighted mean of the tokens' states, with softmax weights.

    A row of X is an episode's token states, one after another. A token of all zeros is padding.
    X may also have the shape (episodes, tokens, width).

    Parameters
    ----------
    width : of one token's state; by default the last axis of X.
    C : the inverse strength of the L2 penalty, on both vectors.
    max_iter : of L-BFGS, which starts from mean pooling.

    Attributes
    ----------
    query_, weights_ : (width,) A standardised token's attention logit, and its log-odds.
    """

    def __init__(self, width: int | None = None, C: float = 0.1, max_iter: int = 100) -> None:
        self.width = width
        self.C = C
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        tokens, present = self._tokens(X, reset=True)
        labels, width = self._encode(y), tokens.shape[2]
        real = tokens[present]
        self.mean_, self.scale_ = real.mean(axis=0), real.std(axis=0)
        self.scale_[self.scale_ == 0] = 1
        tokens = (tokens - self.mean_) / self.scale_

        def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
            vectors, bias = parameters[:-1].reshape(2, width), parameters[-1]
            attention, scores = _attend(tokens, present, vectors)
            pooled = (attention * scores).sum(axis=1)
            shares = (expit(pooled + bias) - labels)[:, None] * attention
            by_token = np.stack([shares * (scores - pooled[:, None]), shares], axis=1)
            by_token[abs(by_token) < _NEGLIGIBLE] = 0
            gradient = (by_token.astype(tokens.dtype) @ tokens).sum(axis=0) + vectors / self.C
            loss = np.sum(np.logaddexp(0, pooled + bias) - labels * (pooled + bias))
            return loss + np.vdot(vectors, vectors) / (2 * self.C), np.append(
                gradient, shares.sum()
            )

        options = {"maxiter": self.max_iter}
        start = np.zeros(2 * width + 1)
        found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
        self.query_, self.weights_ = found.x[:-1].reshape(2, width)
        self.bias_, self.n_iter_ = float(found.x[-1]), max(found.nit, 1)
        return self

    def attention(self, X: ArrayLike) -> Array:
        """(episodes, tokens) weights. Each row sums to 1."""
        return self._attend(X)[0]

    def decision_function(self, X: ArrayLike) -> Array:
        attention, scores = self._attend(X)
        return (attention * scores).sum(axis=1) + self.bias_

    def _attend(self, X: ArrayLike) -> tuple[Array, Array]:
        check_is_fitted(self)
        tokens, present = self._tokens(X, reset=False)
        vectors = np.stack([self.query_, self.weights_])
        return _attend((tokens - self.mean_) / self.scale_, present, vectors)

    def _tokens(self, X: ArrayLike, reset: bool) -> tuple[Array, NDArray[np.bool_]]:
        values = validate_data(self, X, dtype=(np.float64, np.float32), allow_nd=True, reset=reset)
        width = self.width or values.shape[-1]
        if values[0].size % width:
            raise InputError(f"a row of {values[0].size} values is no set of states of {width}")
        tokens = values.reshape(len(values), -1, width)
        present = tokens.any(axis=2)
        return tokens, present | ~present.any(axis=1, keepdims=True)


def _attend(tokens: Array, present: NDArray[np.bool_], vectors: Array) -> tuple[Array, Array]:
    """Each token's weight, and its score: both (episodes, tokens)."""
    both = (tokens @ vectors.T.astype(tokens.dtype)).astype(np.float64)
    return softmax(np.where(present, both[..., 0], -np.inf), axis=1), both[..., 1]
