"""`cross_validate` against the same protocol written with scikit-learn's `GridSearchCV`."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from agent_confidence.evaluation import auroc, cross_validate, make_folds
from harness import report, timed

COMPONENTS = 64


def grid_search_rendering(
    X: NDArray, y: NDArray, folds: NDArray, n_components: int | None, svd_solver: str = "auto"
) -> NDArray:
    """The protocol as a researcher would write it. It shares no code with the library."""
    confidence = np.empty(len(y))
    for fold in np.unique(folds):
        train = folds != fold
        pca = [PCA(n_components, svd_solver=svd_solver, random_state=0)] if n_components else []
        search = GridSearchCV(
            make_pipeline(StandardScaler(), *pca, LogisticRegression(max_iter=2000)),
            {"logisticregression__C": np.logspace(-4, 4, 9)},
            scoring="neg_brier_score",
            cv=StratifiedKFold(4, shuffle=True, random_state=0),
        ).fit(X[train], y[train])
        inner = cross_val_predict(
            search.best_estimator_, X[train], y[train], cv=search.cv, method="decision_function"
        )
        platt = LogisticRegression(C=np.inf, tol=1e-8).fit(inner[:, None], y[train])
        if platt.coef_.item() > 0:
            logits = search.decision_function(X[~train])
            confidence[~train] = platt.predict_proba(logits[:, None])[:, 1]
        else:
            confidence[~train] = y[train].mean()
    return confidence


def planted_states(rows: int, width: int) -> tuple[NDArray, NDArray]:
    """Float32 values like pooled states, and labels that depend on twelve of their factors.

    200 factors of falling strength correlate the columns, whose scales and means vary widely.
    """
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(rows, 200))
    loadings = rng.normal(size=(200, width)) / np.arange(1, 201)[:, None] ** 0.5
    X = factors @ loadings + 1.5 * rng.normal(size=(rows, width))
    X = (X + rng.normal(scale=3, size=width)) * rng.lognormal(size=width)
    y = rng.random(rows) < expit(1.2 + 0.55 * factors[:, 2:38:3].sum(axis=1))
    return X.astype(np.float32), y.astype(int)


def compare(name: str, rows: int, width: int) -> None:
    X, y = planted_states(rows, width)
    folds = make_folds(y)
    seconds, ours = timed(lambda: cross_validate(X, y, folds, COMPONENTS))
    baseline_seconds, plain = timed(lambda: grid_search_rendering(X, y, folds, COMPONENTS))
    report(
        name,
        seconds,
        baseline_seconds,
        rows=rows,
        width=width,
        mean_confidence_difference=round(float(np.abs(ours - plain).mean()), 5),
        auroc=round(auroc(y, ours), 4),
        baseline_auroc=round(auroc(y, plain), 4),
    )


def main() -> None:
    compare("cross_validate", 1014, 5120)
    compare("cross_validate_10000", 10_000, 960)


if __name__ == "__main__":
    main()
