"""Whether a population has enough of both outcomes for its metrics to mean anything."""

import numpy as np
from numpy.typing import ArrayLike

from agent_confidence.errors import InputError
from agent_confidence.evaluation.arrays import as_codes, as_labels

MIN_EPISODES = 10
MIN_GROUPS = 5


class NotEstimable(InputError):
    """There are too few successes or failures. The message gives the counts."""


def why_not_estimable(y: ArrayLike, groups: ArrayLike | None = None) -> str | None:
    """The reason, with the counts, why these labels support no estimate; None if they do."""
    labels = as_labels(y)
    successes, failures = int(labels.sum()), int((1 - labels).sum())
    counts = (
        f"{successes} {'success' if successes == 1 else 'successes'} and "
        f"{failures} {'failure' if failures == 1 else 'failures'}"
    )
    if min(successes, failures) < MIN_EPISODES:
        return f"{counts}; at least {MIN_EPISODES} of each are needed"
    if groups is not None:
        codes = as_codes("groups", groups, len(labels))
        succeeding, failing = (len(np.unique(codes[labels == label])) for label in (1, 0))
        if min(succeeding, failing) < MIN_GROUPS:
            return (
                f"{counts}, in {succeeding} and {failing} groups; "
                f"at least {MIN_GROUPS} groups with each are needed"
            )
    return None


def require_estimable(y: ArrayLike, groups: ArrayLike | None = None) -> None:
    if reason := why_not_estimable(y, groups):
        raise NotEstimable(f"not estimable: {reason}")
