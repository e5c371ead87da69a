"""Fusion: two views of the upper layers and two of the tokens' probabilities, in one stack.

Its design is frozen: docs/method.md says on which episodes it was chosen.
"""

from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_confidence.episode import Boundary, Episode, States, Turn
from agent_confidence.features import htc
from agent_confidence.features.base import Computed, Features, Method, in_parts, numbered
from agent_confidence.features.prefix import joined, over_turns, summed
from agent_confidence.features.summaries import EPSILON


def state_parts(episode: Episode, states: States) -> dict[str, Computed]:
    last_action = episode.n_scored_turns - 1
    ends, means = states.residuals[:, Boundary.ACTION], states.action_means
    reasoned = episode.turns[-1].boundaries.reasoning is not None
    latest = states.residuals[-1]
    observation = latest[Boundary.OBSERVATION] if states.answer is None else states.answer
    context = {
        "observation": observation,
        "reasoning": latest[Boundary.REASONING] if reasoned else observation,
    }
    actions = {
        "mean_end": over_turns(episode, "ends", ends.__getitem__, summed) / len(ends),
        "mean_tokens": over_turns(episode, "means", means.__getitem__, summed) / len(means),
        "last_end": ends[last_action],
        "last_tokens": means[last_action],
    }
    return {"context": across_layers(context, states), "actions": across_layers(actions, states)}


def probability_parts(episode: Episode, states: States) -> dict[str, Computed]:
    series = over_turns(episode, "sureness", lambda i: _sureness(episode.turns[i]), joined)
    views: dict[str, Any] = {"first": itemgetter(0), "last": itemgetter(episode.n_scored_turns - 1)}
    views["mean"] = np.mean
    sureness = {f"{view}_{name}": of(x) for view, of in views.items() for name, x in series.items()}
    return {"trajectory": htc.trajectory_confidence(episode, states), "sureness": sureness}


def across_layers(views: dict[str, NDArray[np.float32]], states: States) -> Features:
    """Each (layers, width) view as the sum of the upper layers' directions.

    The stream grows with depth, so without norming the last layer would drown the others.
    """
    upper = 2 * np.array(states.layers) >= states.layers[-1]
    values = np.stack(list(views.values()))[:, upper]
    names = sum((numbered(view, values.shape[-1]) for view in views), ())
    return Features(names, directions(values).sum(axis=1).ravel())


def directions(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + EPSILON)


def _sureness(turn: Turn) -> dict[str, float]:
    """How sure the model was of the action's own tokens."""
    span = turn.boundaries.action_span()
    action = slice(max(span.start - turn.start, 0), max(span.stop - turn.start, 1))
    logprobs, top = np.array(turn.logprobs[action]), np.exp(turn.top_logprobs[action])
    return {
        "logprob": logprobs.mean(),
        "least_logprob": logprobs.min(),
        "log_surprise": np.log1p(-logprobs.sum()),
        "probability": np.exp(logprobs).mean(),
        "margin": (top[:, 0] - top[:, 1]).mean(),
        "entropy": -(top * np.log(top + EPSILON)).sum(axis=1).mean(),
        "reply_logprob": float(np.mean(turn.logprobs)),
        "log_tokens": np.log(len(logprobs)),
    }


METHOD = Method(
    "fusion",
    "Fusion",
    lambda e, states: in_parts(state_parts(e, states) | probability_parts(e, states)),
    probe="stack",
    reads_submit=True,
    shipped=False,
    live=True,
    reads_drift=False,
)
